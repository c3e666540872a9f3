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
    """Quantize a weight to 8 or 4 bits, for `weight_only_matmul`.

    Formula:
        scale = max(|group|) / 127    # Divided by 7 for 4 bits.
        packed = round(group / scale)

    A group is `group_size` consecutive values along `K`, or all `K` of them if `group_size` is 0.
    There are `G = ceil(K / group_size)` groups. A group with a NaN or an infinity gives zeros in
    `packed`, and its scale is then NaN or infinite.

    Args:
        weight: `[K, N]`, or `[N, K]` with `transpose`, floating-point. For 4 bits, its last
            dimension must be a multiple of 8.
        bits: 8 or 4.
        group_size: How many values along `K` share one scale, or 0 for all.
        transpose: Whether `weight` is stored as `[N, K]`.

    Returns:
        packed: For 8 bits, int8 in the shape of `weight`. For 4 bits, int32 with a last dimension
            that is 8 times shorter. Each int32 holds eight signed values, lowest bits first.
        scale: The dtype of `weight`. It is `[N]` if `group_size` is 0. Otherwise it is `[G, N]`, or
            `[N, G]` with `transpose`.

    Example:
        >>> packed, scale = uo.numpy.quantize_weight(np.float32([[254, 1], [-100, -127]]))
        >>> packed
        array([[ 127,    1],
               [ -50, -127]], dtype=int8)
        >>> scale
        array([2., 1.], dtype=float32)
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
    # With no groups, add one row of zeros, so that the maximum exists even if K is 0.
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
    # The last value is not masked, because its sign is the sign of the whole int32.
    nibbles = xp.concat([eights[..., :7] & 15, eights[..., 7:]], axis=-1)
    places = xp.asarray([16**place for place in range(8)], dtype=xp.int64)
    return xp.sum(xp.astype(nibbles, xp.int64) * places, axis=-1), scale


@quantize_weight.independent
def _(group_size: int, transpose: bool, bits: int) -> Cuts:
    if bits == 4 and not transpose:
        return []  # A cut could split the eight values of one int32.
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
