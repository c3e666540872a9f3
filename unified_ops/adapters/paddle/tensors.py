"""Paddle's tensors and dtypes."""

from typing import TypeAlias

import paddle

from unified_ops.adapters.common.call_values import Tensors
from unified_ops.adapters.paddle import internals
from unified_ops.core.dtypes import DTYPES

Tensor: TypeAlias = paddle.Tensor

_DTYPES = {
    dtype: getattr(paddle, dtype)
    for dtype in DTYPES.values()
    if isinstance(getattr(paddle, dtype, None), paddle.dtype)
}
TENSORS = Tensors("Paddle", (Tensor,), _DTYPES)
with internals.trying(internals.GRAPHS):
    TENSORS.classes += (internals.VALUE_CLASS,)
