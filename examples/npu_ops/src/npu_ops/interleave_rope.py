"""Rotary position embedding that reads interleaved pairs, and writes them as two halves."""

import unified_ops as uo
from unified_ops.typing import TensorSpec

from ._checks import HALVES, has_dtype, has_rank, has_shape


def check_tables(x: TensorSpec, width: int, cos: TensorSpec, sin: TensorSpec) -> None:
    """All heads of `x`, which is [batch, heads, tokens, ...], share the tables."""
    has_dtype([x.dtype], cos=cos, sin=sin)
    has_rank([4], cos=cos)
    tokens = 1 if cos.shape[2] == 1 else x.shape[2]
    has_shape((x.shape[0], 1, tokens, width), cos=cos, sin=sin)
    uo.check(width % 2 == 0, f"'cos' is {cos}, but its rows must have an even length")


@uo.op(
    "npu_ops::npu_interleave_rope(Tensor x, Tensor cos, Tensor sin) -> Tensor",
    ascend=uo.Aclnn("aclnnInterleaveRope"),
)
def npu_interleave_rope(x: TensorSpec, cos: TensorSpec, sin: TensorSpec) -> TensorSpec:
    """[even, odd] * cos + [-odd, even] * sin, of the even and odd elements of each row."""
    has_dtype(HALVES, x=x)
    has_rank([4], x=x)
    check_tables(x, x.shape[3], cos, sin)
    return uo.TensorSpec(x.shape, x.dtype)


OPS = [npu_interleave_rope]
