"""Quantise each row with a scale of its own."""

import unified_ops as uo
from unified_ops.typing import Operand, Parameters, TensorSpec

from ._checks import HALVES, covers, has_dtype, has_rank, has_shape, not_covered
from ._dtypes import ACL_NUMBERS, FLOAT8, named


def _parameters(
    input: Operand, smooth_scales: Operand | None, out0: Operand, out1: Operand
) -> Parameters:
    return input, smooth_scales, None, ACL_NUMBERS[out0.dtype], out0, out1, None


@uo.op(
    "npu_ops::npu_dynamic_quant(Tensor input, *, Tensor? smooth_scales=None, "
    'Tensor? group_index=None, int? dst_type=None, str quant_mode="pertoken", '
    "float dst_type_max=0.0) -> (Tensor, Tensor)",
    ascend=uo.Aclnn("aclnnDynamicQuantV2", _parameters),
)
def npu_dynamic_quant(
    input: TensorSpec,
    smooth_scales: TensorSpec | None,
    group_index: TensorSpec | None,
    dst_type: int | None,
    quant_mode: str,
    dst_type_max: float,
) -> tuple[TensorSpec, TensorSpec]:
    """The rows divided by their scales, and the scales.

    With torch.quint4x2, or its number 16, eight int4 numbers share an int32.
    """
    not_covered(group_index=group_index)
    covers(["pertoken"], quant_mode=quant_mode)
    covers([0.0], dst_type_max=dst_type_max)
    has_dtype(HALVES, input=input)
    has_dtype([input.dtype], smooth_scales=smooth_scales)
    has_rank(range(2, 9), input=input)
    *rows, width = input.shape
    has_shape([width], smooth_scales=smooth_scales)
    dtype = named(["int8", "quint4x2", *FLOAT8], "int8", dst_type=dst_type)
    if dtype == "quint4x2":
        uo.check(width % 8 == 0, f"'input' is {input}, but int4 needs rows of a multiple of 8")
        dtype, width = "int32", width // 8
    return uo.TensorSpec((*rows, width), dtype), uo.TensorSpec(rows, "float32")


OPS = [npu_dynamic_quant]
