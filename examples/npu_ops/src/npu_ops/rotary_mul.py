"""Rotary position embedding."""

import unified_ops as uo
from unified_ops.typing import Calls, Operand, TensorSpec

from ._checks import FLOATS, covers, has_dtype, has_rank, has_shape, not_covered

_MODES = ("half", "interleave")


def _kernel(function: str, *no_matrix: None) -> uo.Aclnn:
    def calls(input: Operand, r1: Operand, r2: Operand, rotary_mode: str, out: Operand) -> Calls:
        tables = [r1, r2]
        for index, table in enumerate(tables):
            if table.dtype != input.dtype:
                tables[index] = uo.Aclnn.scratch(table.shape, input.dtype)
                yield "aclnnInplaceCopy", (tables[index], table)
        yield function, (input, *tables, _MODES.index(rotary_mode), *no_matrix, out)

    return uo.Aclnn.sequence([function, "aclnnInplaceCopy"], calls)


@uo.op(
    "npu_ops::npu_rotary_mul(Tensor input, Tensor r1, Tensor r2, str rotary_mode='half', "
    "Tensor? rotate=None) -> Tensor",
    ascend=[
        _kernel("aclnnRotaryPositionEmbeddingV2", None),
        _kernel("aclnnRotaryPositionEmbedding"),
    ],
)
def npu_rotary_mul(
    input: TensorSpec, r1: TensorSpec, r2: TensorSpec, rotary_mode: str, rotate: TensorSpec | None
) -> TensorSpec:
    """input * r1 + rotated(input) * r2, where `r1` holds cosines and `r2` sines."""
    not_covered(rotate=rotate)
    covers(_MODES, rotary_mode=rotary_mode)
    has_dtype(FLOATS, input=input, r1=r1, r2=r2)
    has_rank([3, 4], input=input)
    uo.check(input.shape[-1] % 2 == 0, f"'input' is {input}, but its rows must have an even length")
    has_rank([input.ndim], r1=r1)
    has_shape((*r1.shape[:-1], input.shape[-1]), r1=r1, r2=r2)
    for size, wanted in zip(r1.shape, input.shape, strict=True):
        uo.check(size in (1, wanted), f"'r1' is {r1}, which does not broadcast to 'input', {input}")
    return uo.TensorSpec(input.shape, input.dtype)


OPS = [npu_rotary_mul]
