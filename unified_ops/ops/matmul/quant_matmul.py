"""A product of int8 by int8."""

import unified_ops as uo
from unified_ops.typing import Array, Cuts, Namespace, Sampler, Samples, TensorSpec

from .._layout import check_shape
from . import _on_ascend
from ._weights import check_bias, check_dtype, check_result_dtype, check_rows, k_by_n, sizes_of


@uo.op(
    "quant_matmul(Tensor x, Tensor weight, Tensor x_scale, Tensor weight_scale, ScalarType dtype,"
    " Tensor? bias=None, bool transpose=False) -> Tensor",
    cpu=uo.Prebuilt("quant_matmul", when=lambda dtype: dtype != "float64"),
    ascend=_on_ascend.QUANTIZED,
    nondifferentiable=("out",),
)
def quant_matmul(
    x: TensorSpec,
    weight: TensorSpec,
    x_scale: TensorSpec,
    weight_scale: TensorSpec,
    dtype: str,
    bias: TensorSpec | None,
    transpose: bool,
) -> TensorSpec:
    """Multiply int8 activations by an int8 weight, and scale the result.

    Formula:
        out = (x @ weight) * x_scale[..., None] * weight_scale + bias

    The products are summed exactly, in int32.

    Args:
        x: `[..., K]`, int8, as `dynamic_quant` returns it.
        weight: `[K, N]`, or `[N, K]` with `transpose`, int8, as `quantize_weight` returns it.
        x_scale: `[...]`, float32. One scale for each row of `x`.
        weight_scale: `[N]`, float32. One scale for each column of the result.
        dtype: The floating-point dtype of the result.
        bias: `[N]`, float32 or `dtype`.
        transpose: Whether `weight` is stored as `[N, K]`.

    Returns:
        `[..., N]`, in `dtype`.

    Example:
        >>> x, weight = np.int8([[1, 2]]), np.int8([[10, 1], [20, 1]])
        >>> uo.numpy.quant_matmul(x, weight, np.float32([0.5]), np.float32([1, 2]), "float32")
        array([[25.,  3.]], dtype=float32)
    """
    check_dtype("x", x, "int8")
    check_dtype("weight", weight, "int8")
    check_dtype("x_scale", x_scale, "float32")
    check_dtype("weight_scale", weight_scale, "float32")
    check_result_dtype(dtype)
    inner, columns = sizes_of(weight, transpose)
    check_rows(x, weight, inner, transpose)
    check_shape("x_scale", x_scale, x.shape[:-1], "with one scale for each row of 'x'")
    check_shape(
        "weight_scale", weight_scale, (columns,), "with one scale for each column of the result"
    )
    check_bias(bias, columns, "float32", dtype)
    return TensorSpec((*x.shape[:-1], columns), dtype)


@quant_matmul.reference
def _(
    xp: Namespace,
    x: Array,
    weight: Array,
    x_scale: Array,
    weight_scale: Array,
    bias: Array | None,
    transpose: bool,
) -> Array:
    sums = xp.astype(x, xp.int32) @ k_by_n(xp, xp.astype(weight, xp.int32), transpose)
    scaled = xp.astype(sums, x_scale.dtype) * xp.expand_dims(x_scale, axis=-1) * weight_scale
    return scaled if bias is None else scaled + bias


@quant_matmul.independent
def _(x: TensorSpec, transpose: bool) -> Cuts:
    by_row = [{"x": dim, "x_scale": dim, "out": dim} for dim in range(x.ndim - 1)]
    return [*by_row, {"weight": 0 if transpose else 1, "weight_scale": 0, "bias": 0, "out": -1}]


@quant_matmul.samples
def _(s: Sampler) -> Samples:
    rows, width, columns = s.sizes(rows=4, width=8, columns=6)

    def bytes_of(*shape: int) -> object:
        return s.tensor(*shape, dtype="int8", low=-128, high=128)

    def scales(*shape: int) -> object:
        return s.tensor(*shape, dtype="float32", low=0.002, high=0.02)

    yield s.call(
        bytes_of(rows, width),
        bytes_of(columns, width),
        scales(rows),
        scales(columns),
        s.dtype,
        None,
        True,
    )
    x, weight = bytes_of(2, rows, width), bytes_of(width, columns)
    yield s.call(x, weight, scales(2, rows), scales(columns), s.dtype, s.tensor(columns))
    lowest = s.array([-128] * 4, "int8"), s.array([[-128, 127]] * 4, "int8")
    yield s.call(*lowest, scales(), scales(2), s.dtype, s.tensor(2, dtype="float32"))
    x, weight = bytes_of(2, 3), bytes_of(3, 4)
    yield s.call(x, weight, scales(3), scales(4), s.dtype).fails("x_scale")
    yield s.call(x, weight, scales(2), scales(3), s.dtype).fails("weight_scale")
    yield s.call(x, weight, scales(2), scales(4), "int32").fails("dtype")
    yield s.call(s.tensor(2, 3), weight, scales(2), scales(4), s.dtype).fails("x")
