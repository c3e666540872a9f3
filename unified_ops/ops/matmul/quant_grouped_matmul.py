"""A grouped product of int8 by int8."""

import unified_ops as uo
from unified_ops.typing import Array, Cuts, Namespace, Sampler, Samples, TensorSpec

from .._layout import check_shape
from . import _on_ascend
from ._weights import (
    check_dtype,
    check_groups,
    check_result_dtype,
    k_by_n,
    membership,
    sample_offsets,
)


@uo.op(
    "quant_grouped_matmul(Tensor x, Tensor weight, Tensor offsets, Tensor x_scale,"
    " Tensor weight_scale, ScalarType dtype, bool transpose=False) -> Tensor",
    cpu=uo.Prebuilt("quant_grouped_matmul", when=lambda dtype: dtype != "float64"),
    ascend=_on_ascend.QUANTIZED_GROUPED,
    nondifferentiable=("out",),
)
def quant_grouped_matmul(
    x: TensorSpec,
    weight: TensorSpec,
    offsets: TensorSpec,
    x_scale: TensorSpec,
    weight_scale: TensorSpec,
    dtype: str,
    transpose: bool,
) -> TensorSpec:
    """Multiply each group of int8 rows by its own int8 weight, and scale the result.

    Formula:
        rows = offsets[e - 1] : offsets[e]    # The first group starts at 0.
        out[rows] = (x[rows] @ weight[e]) * x_scale[rows, None] * weight_scale[e]

    This is `quant_matmul` with the groups of `grouped_matmul`. The rows after the last group give
    zeros.

    Args:
        x: `[M, K]`, int8.
        weight: `[E, K, N]`, or `[E, N, K]` with `transpose`, int8.
        offsets: `[E]`, int32 or int64. The end of each group, as `moe_group` returns it.
        x_scale: `[M]`, float32.
        weight_scale: `[E, N]`, float32.
        dtype: The floating-point dtype of the result.
        transpose: Whether each weight is stored as `[N, K]`.

    Returns:
        `[M, N]`, in `dtype`.

    Raises:
        ValueError: If `offsets` decreases. Only the CPU kernel checks this.
        IndexError: If an offset is negative or above `M`. Only the CPU kernel checks this.

    Example:
        >>> x, weight = np.int8([[1], [2], [3]]), np.int8([[[10]], [[100]]])
        >>> scales = np.float32([1, 1, 1]), np.float32([[0.5], [2]])
        >>> uo.numpy.quant_grouped_matmul(x, weight, np.int64([2, 3]), *scales, "float32").ravel()
        array([  5.,  10., 600.], dtype=float32)
    """
    check_dtype("x", x, "int8")
    check_dtype("weight", weight, "int8")
    check_dtype("x_scale", x_scale, "float32")
    check_dtype("weight_scale", weight_scale, "float32")
    check_result_dtype(dtype)
    columns = check_groups(x, weight, offsets, transpose)
    check_shape("x_scale", x_scale, x.shape[:1], "with one scale for each row of 'x'")
    reason = "with one scale for each expert and each column of the result"
    check_shape("weight_scale", weight_scale, (weight.shape[0], columns), reason)
    return TensorSpec((x.shape[0], columns), dtype)


@quant_grouped_matmul.reference
def _(
    xp: Namespace,
    x: Array,
    weight: Array,
    offsets: Array,
    x_scale: Array,
    weight_scale: Array,
    transpose: bool,
) -> Array:
    sums = xp.astype(x, xp.int32) @ k_by_n(xp, xp.astype(weight, xp.int32), transpose)
    scaled = xp.astype(sums, x_scale.dtype) * xp.expand_dims(x_scale, axis=1)
    scaled = scaled * xp.expand_dims(weight_scale, axis=1)
    return xp.sum(xp.where(membership(xp, offsets, x.shape[0]), scaled, 0.0), axis=0)


@quant_grouped_matmul.independent
def _(transpose: bool) -> Cuts:
    return [{"weight": 1 if transpose else 2, "weight_scale": 1, "out": 1}]


@quant_grouped_matmul.samples
def _(s: Sampler) -> Samples:
    rows, width, columns, experts = s.sizes(rows=6, width=8, columns=4, experts=3)
    x = s.tensor(rows, width, dtype="int8", low=-128, high=128)
    x_scale, weight_scale = (
        s.tensor(*shape, dtype="float32", low=0.002, high=0.02)
        for shape in ((rows,), (experts, columns))
    )
    for transpose in (False, True):
        shape = (columns, width) if transpose else (width, columns)
        weight = s.tensor(experts, *shape, dtype="int8", low=-128, high=128)
        offsets = sample_offsets(s, experts, rows + transpose)
        yield s.call(x, weight, offsets, x_scale, weight_scale, s.dtype, transpose)
    yield s.call(x, weight, offsets, x_scale, x_scale, s.dtype, True).fails("weight_scale")
    beyond = s.array([rows + 1] * experts, "int64")
    yield s.call(x, weight, beyond, x_scale, weight_scale, s.dtype, True).fails(
        "offsets", in_kernel=True
    )
