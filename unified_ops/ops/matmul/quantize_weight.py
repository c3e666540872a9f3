"""Symmetric quantisation of a weight, to 8 or 4 bits."""

import unified_ops as uo
from unified_ops.typing import Array, Cuts, Namespace, Sampler, Samples, TensorSpec

from .._checks import check_floating
from ._weights import for_each_row, k_by_n, scale_shape, sizes_of


@uo.op(
    "quantize_weight(Tensor weight, int bits=8, int group_size=0, bool transpose=False)"
    " -> (Tensor packed, Tensor scale)",
    cpu=uo.Prebuilt("quantize_weight"),
    nondifferentiable=("packed", "scale"),
)
def quantize_weight(
    weight: TensorSpec, bits: int, group_size: int, transpose: bool
) -> tuple[TensorSpec, TensorSpec]:
    """The weight and the scales that `weight_only_matmul` takes.

    `weight` is [K, N], or [N, K] with `transpose`. `scale` is max(abs) / 127, or / 7 for 4 bits, in
    the weight's dtype. It is [N], or has an entry for each `group_size` values along K and lies as
    the weight does. 8 bits give int8. 4 bits give int32 with eight signed values along the last
    dimension, lowest bits first. A group with a NaN or an infinity gives zeros, and shows in its
    scale.
    """
    check_floating(weight=weight)
    uo.check(bits in (4, 8), f"'bits' is {bits}, but must be 8 or 4.")
    scale = TensorSpec(
        scale_shape(*sizes_of(weight, transpose), group_size, transpose), weight.dtype
    )
    if bits == 8:
        return TensorSpec(weight.shape, "int8"), scale
    rows, columns = weight.shape
    uo.check(
        columns % 8 == 0,
        f"'weight' has shape {weight.shape}, but for 4 bits its last dimension must be a "
        "multiple of 8.",
    )
    return TensorSpec((rows, columns // 8), "int32"), scale


@quantize_weight.reference
def _(
    xp: Namespace, weight: Array, bits: int, group_size: int, transpose: bool
) -> tuple[Array, Array]:
    most, values = 2 ** (bits - 1) - 1, k_by_n(xp, weight, transpose)
    inner, columns = values.shape
    # With no groups, the row of padding gives an empty column a maximum.
    size = group_size or inner + 1
    groups = (inner + size - 1) // size if group_size else 1
    padding = xp.zeros((groups * size - inner, columns), dtype=values.dtype)
    sizes = xp.reshape(xp.concat([xp.abs(values), padding]), (groups, size, columns))
    scale = xp.max(sizes, axis=1) / most
    scale = k_by_n(xp, scale, transpose) if group_size else xp.squeeze(scale, axis=0)
    ratio = values / for_each_row(xp, scale, inner, group_size, transpose)
    ratio = xp.where(xp.isfinite(ratio), ratio, 0.0)
    whole = k_by_n(xp, xp.astype(xp.clip(xp.round(ratio), -most, most), xp.int32), transpose)
    if bits == 8:
        return whole, scale
    eights = xp.reshape(whole, (whole.shape[0], whole.shape[1] // 8, 8))
    # The last value keeps its sign, which is that of the word.
    nibbles = xp.concat([eights[..., :7] & 15, eights[..., 7:]], axis=-1)
    places = xp.asarray([16**place for place in range(8)], dtype=xp.int64)
    return xp.sum(xp.astype(nibbles, xp.int64) * places, axis=-1), scale


@quantize_weight.independent
def _(group_size: int, transpose: bool, bits: int) -> Cuts:
    if bits == 4 and not transpose:
        return []  # A cut might fall inside a word.
    dim = 0 if transpose else 1
    return [{"weight": dim, "packed": dim, "scale": dim if group_size else 0}]


@quantize_weight.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=4, width=8)
    # Where a quotient is nearly a tie, the rounding of the scale decides.
    yield s.call(s.tensor(rows, width), 8, 0, True).within(packed=1)
    yield s.call(s.tensor(rows, width), 8, 3).within(packed=1)
    # These are whole multiples of a scale that every dtype holds.
    steps = s.rng.integers(-7, 8, (rows, 16))
    steps[:, ::4] = -7
    yield s.call(s.array(steps / 4), 4, 4, True)
    steps = s.rng.integers(-7, 8, (3, 8))
    steps[1] = 7
    yield s.call(s.array(steps * 2), 4)
    yield s.call(s.array([[0, 0], [127, -63.5]]), 8, 0, True)
    yield s.call(s.tensor(4, 6), 4).fails("weight")
    yield s.call(s.tensor(4, 8), 2).fails("bits")
    yield s.call(s.tensor(4, 8), 8, -1).fails("group_size")
