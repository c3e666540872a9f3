"""Quantise to a microscaling format: each block of numbers shares a power of two."""

from typing import Any

import unified_ops as uo
from unified_ops.typing import Parameters, TensorSpec

from ._checks import FLOATS, covers, has_dtype, has_rank
from ._dtypes import ACL_NUMBERS, FLOAT4, FLOAT8, named, relabelled


def _target(dst_type: int) -> str:
    return named([*FLOAT8, *FLOAT4], "", dst_type=dst_type)


def _kernel(function: str, *bounds: float) -> uo.Aclnn:
    def parameters(dst_type: int, scale_alg: int | None, **given: Any) -> Parameters:
        return (
            *(given["input"], given["axis"], given["round_mode"], ACL_NUMBERS[_target(dst_type)]),
            *(given["block_size"], scale_alg or 0, *bounds),
            relabelled(given["out0"], dst_type),
            uo.Aclnn.relabel(given["out1"], "float8_e8m0"),
        )

    return uo.Aclnn(function, parameters)


@uo.op(
    'npu_ops::npu_dynamic_mx_quant(Tensor input, *, int axis=-1, str round_mode="rint", '
    "int dst_type=296, int block_size=32, int? scale_alg=0, float dst_type_max=0.0, "
    "float max_low_bound=0.0) -> (Tensor, Tensor)",
    ascend=[
        _kernel("aclnnDynamicMxQuantV3", 0.0, 0.0),
        _kernel("aclnnDynamicMxQuantV2", 0.0),
        _kernel("aclnnDynamicMxQuant"),
    ],
)
def npu_dynamic_mx_quant(
    input: TensorSpec,
    axis: int,
    round_mode: str,
    dst_type: int,
    block_size: int,
    scale_alg: int | None,
    dst_type_max: float,
    max_low_bound: float,
) -> tuple[TensorSpec, TensorSpec]:
    """The numbers, and their blocks' exponents in pairs. Two float4 numbers share a byte."""
    covers([0.0], dst_type_max=dst_type_max, max_low_bound=max_low_bound)
    has_dtype(FLOATS, input=input)
    has_rank(range(1, 8), input=input)
    uo.check(-input.ndim <= axis < input.ndim, f"'axis' is {axis}, but 'input' is {input}")
    uo.check(
        block_size in range(32, 1025, 32),
        f"'block_size' is {block_size}, but must be a multiple of 32, up to 1024",
    )
    dtype, (*rows, width) = _target(dst_type), input.shape
    covers(["rint", "round", "floor"] if dtype in FLOAT4 else ["rint"], round_mode=round_mode)
    covers([0, None] if dtype in FLOAT4 else [0, 1, None], scale_alg=scale_alg)
    if dtype in FLOAT4:
        uo.check(width % 2 == 0, f"'input' is {input}, but {dtype} needs rows of an even length")
        dtype, width = "uint8", width // 2
    pairs = list(input.shape)
    pairs[axis] = (pairs[axis] + 2 * block_size - 1) // (2 * block_size)
    return uo.TensorSpec((*rows, width), dtype), uo.TensorSpec((*pairs, 2), "uint8")


OPS = [npu_dynamic_mx_quant]
