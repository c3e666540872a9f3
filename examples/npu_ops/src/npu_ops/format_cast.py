"""Copy a tensor into FRACTAL_NZ tiles, or out of them."""

import unified_ops as uo
from unified_ops.typing import Operand, Parameters, TensorSpec

from ._checks import FRACTAL_NZ, covers, covers_format, has_rank, is_950, not_covered

_ND = 2
_TILES = {"input": "FRACTAL_NZ"}


def _parameters(input: Operand, out: Operand) -> Parameters:
    return input, out


@uo.op(
    "npu_ops::npu_format_cast(Tensor input, int acl_format, *, int? customize_dtype=None, "
    "int? input_dtype=None) -> Tensor",
    ascend=[
        uo.Aclnn(
            "aclnnInplaceCopy",
            lambda input, out: (out, input),
            when=lambda input, acl_format: acl_format == _ND and not input.format,
        ),
        uo.Aclnn("aclnnNpuFormatCast", _parameters, dense=_TILES, formats=_TILES, when=is_950),
        uo.Aclnn("aclnnNpuFormatCast", _parameters, dense=_TILES, formats=_TILES, cann="9.1.0"),
        uo.AclOp("Identity", lambda input, out: ({"x": input}, {}, {"y": out}), formats=_TILES),
    ],
)
def npu_format_cast(
    input: TensorSpec, acl_format: int, customize_dtype: int | None, input_dtype: int | None
) -> TensorSpec:
    """A copy of `input` in the format ND (2) or FRACTAL_NZ (29)."""
    not_covered(customize_dtype=customize_dtype, input_dtype=input_dtype)
    covers([_ND, FRACTAL_NZ], acl_format=acl_format)
    covers_format([FRACTAL_NZ], input=input)
    if acl_format == _ND:
        return uo.TensorSpec(input.shape, input.dtype)
    has_rank(range(2, 7), input=input)
    return uo.TensorSpec(input.shape, input.dtype, format=FRACTAL_NZ)


OPS = [npu_format_cast]
