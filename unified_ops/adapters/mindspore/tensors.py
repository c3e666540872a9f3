"""MindSpore's tensors and dtypes."""

import mindspore

from unified_ops.adapters.common.call_values import Tensors
from unified_ops.core.dtypes import DTYPES

_NAMES = {dtype: "bool_" if dtype == "bool" else dtype.name for dtype in DTYPES.values()}

TENSORS = Tensors(
    "MindSpore",
    (mindspore.Tensor,),
    {dtype: getattr(mindspore, name) for dtype, name in _NAMES.items() if hasattr(mindspore, name)},
)
