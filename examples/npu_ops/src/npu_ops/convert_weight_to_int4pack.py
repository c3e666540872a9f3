"""Pack int4 weights. torch_npu does it on the host, with no operator, so this is a reference."""

import unified_ops as uo
from unified_ops.typing import Array, Namespace, TensorSpec

from ._checks import covers, covers_format, has_dtype, has_rank


@uo.op("npu_ops::npu_convert_weight_to_int4pack(Tensor weight, int inner_k_tiles=0) -> Tensor")
def npu_convert_weight_to_int4pack(weight: TensorSpec, inner_k_tiles: int) -> TensorSpec:
    """The low four bits of eight neighbours in one int32, with the first in the lowest bits."""
    covers([0, 1], inner_k_tiles=inner_k_tiles)  # In torch_npu too, it changes nothing.
    covers_format([], weight=weight)
    has_dtype(["int32"], weight=weight)
    has_rank([2], weight=weight)
    rows, width = weight.shape
    uo.check(width % 8 == 0, f"'weight' is {weight}, but its rows must be a multiple of 8 long")
    return uo.TensorSpec((rows, width // 8), "int32")


@npu_convert_weight_to_int4pack.reference
def _(xp: Namespace, weight: Array) -> Array:
    digits = xp.reshape(weight & 15, (weight.shape[0], weight.shape[1] // 8, 8))
    # The last digit carries the sign, so no step overflows.
    packed = (digits[..., 7] ^ 8) - 8
    for place in reversed(range(7)):
        packed = packed * 16 + digits[..., place]
    return packed


OPS = [npu_convert_weight_to_int4pack]
