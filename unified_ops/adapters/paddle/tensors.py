"""Paddle's tensors and dtypes."""

import paddle

from unified_ops.adapters.common.bridges import require_version
from unified_ops.adapters.common.call_values import Tensors
from unified_ops.core.dtypes import DTYPES

require_version("PaddlePaddle", paddle.__version__, "3.2")

_DTYPES = {
    dtype: getattr(paddle, dtype)
    for dtype in DTYPES.values()
    if isinstance(getattr(paddle, dtype, None), paddle.dtype)
}
TENSORS = Tensors("Paddle", (paddle.Tensor, paddle.pir.Value), _DTYPES)
OUR_DTYPES = TENSORS.our_dtypes
