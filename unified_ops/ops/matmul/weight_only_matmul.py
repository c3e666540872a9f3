"""A product with a quantized weight, which is converted to floats as it is read."""

import unified_ops as uo
from unified_ops.typing import (
    Array,
    Cuts,
    Gradients,
    Namespace,
    Sampler,
    Samples,
    SampleTensor,
    TensorSpec,
)

from .._checks import check_floating, check_same_dtype
from .._layout import check_shape
from . import _on_ascend
from ._weights import (
    check_bias,
    check_dtype,
    check_rows,
    for_each_row,
    k_by_n,
    scale_shape,
    sizes_of,
    unpacked,
)


def _check_weight(
    weight: TensorSpec,
    scale: TensorSpec,
    offset: TensorSpec | None,
    group_size: int,
    transpose: bool,
) -> tuple[int, int]:
    check_dtype("weight", weight, "int8", "int32")
    inner, columns = sizes_of(weight, transpose)
    reason = f"for 'weight' of shape {weight.shape} with group_size={group_size}"
    check_shape("scale", scale, scale_shape(inner, columns, group_size, transpose), reason)
    if offset is not None:
        check_same_dtype(scale=scale, offset=offset)
        check_shape("offset", offset, scale.shape, "like 'scale'")
    return inner, columns


def _widened(
    xp: Namespace, weight: Array, scale: Array, offset: Array | None, size: int, transpose: bool
) -> Array:
    values = k_by_n(xp, xp.astype(unpacked(xp, weight), scale.dtype), transpose)
    if offset is not None:
        values = values + for_each_row(xp, offset, values.shape[0], size, transpose)
    return values * for_each_row(xp, scale, values.shape[0], size, transpose)


def _sample_weight(
    s: Sampler, inner: int, columns: int, bits: int, group_size: int, transpose: bool
) -> tuple[SampleTensor, SampleTensor]:
    rows, width = (columns, inner) if transpose else (inner, columns)
    if bits == 8:
        weight = s.tensor(rows, width, dtype="int8", low=-128, high=128)
    else:
        weight = s.tensor(rows, width // 8, dtype="int32", low=-(2**31), high=2**31)
    shape = scale_shape(inner, columns, group_size, transpose)
    return weight, s.tensor(*shape, low=2.0**-bits, high=2.0 ** (2 - bits))


@uo.op(
    "weight_only_matmul(Tensor x, Tensor weight, Tensor scale, Tensor? offset=None,"
    " Tensor? bias=None, int group_size=0, bool transpose=False) -> Tensor",
    cpu=uo.Prebuilt("weight_only_matmul"),
    ascend=_on_ascend.WEIGHT_ONLY,
    autocast="low",
)
def weight_only_matmul(
    x: TensorSpec,
    weight: TensorSpec,
    scale: TensorSpec,
    offset: TensorSpec | None,
    bias: TensorSpec | None,
    group_size: int,
    transpose: bool,
) -> TensorSpec:
    """Multiply floating-point activations by an int8 or int4 weight.

    Formula:
        out = x @ ((weight + offset) * scale) + bias

    Only `x` and `bias` get gradients.

    Args:
        x: `[..., K]`, floating-point.
        weight: `[K, N]`, or `[N, K]` with `transpose`, int8. Or int32, with eight 4-bit values in
            each element of its last dimension. `quantize_weight` returns both kinds.
        scale: The dtype of `x`. It is `[N]` if `group_size` is 0. Otherwise it is `[G, N]`, or
            `[N, G]` with `transpose`, where `G = ceil(K / group_size)`.
        offset: The shape and dtype of `scale`. It is minus the zero point.
        bias: `[N]`, the dtype of `x`.
        group_size: How many values along `K` share one scale, or 0 for all.
        transpose: Whether `weight` is stored as `[N, K]`.

    Returns:
        `[..., N]`, the dtype of `x`.

    Example:
        >>> packed, scale = uo.numpy.quantize_weight(np.float32([[254, 1], [-100, -127]]))
        >>> uo.numpy.weight_only_matmul(np.float32([[1, 1]]), packed, scale)
        array([[ 154., -126.]], dtype=float32)
    """
    check_floating(x=x)
    check_same_dtype(x=x, scale=scale)
    check_dtype("weight", weight, "int8", "int32")
    check_rows(x, weight, sizes_of(weight, transpose)[0], transpose)
    _, columns = _check_weight(weight, scale, offset, group_size, transpose)
    check_bias(bias, columns, x.dtype)
    return TensorSpec((*x.shape[:-1], columns), x.dtype)


@weight_only_matmul.reference
def _(
    xp: Namespace,
    x: Array,
    weight: Array,
    scale: Array,
    offset: Array | None,
    bias: Array | None,
    group_size: int,
    transpose: bool,
) -> Array:
    product = x @ _widened(xp, weight, scale, offset, group_size, transpose)
    return product if bias is None else product + bias


@weight_only_matmul.backward
def _(
    xp: Namespace,
    grad_out: Array,
    weight: Array,
    scale: Array,
    offset: Array | None,
    group_size: int,
    transpose: bool,
) -> Gradients:
    grad_x = xp.ops.weight_only_matmul_backward(
        grad_out, weight, scale, offset, group_size, transpose
    )
    return grad_x, None, None, None, grad_out


@weight_only_matmul.independent
def _(x: TensorSpec, group_size: int, transpose: bool) -> Cuts:
    dim = 0 if transpose else 1
    along = dim if group_size else 0
    by_row = [{"x": each, "out": each} for each in range(x.ndim - 1)]
    return [*by_row, {"weight": dim, "scale": along, "offset": along, "bias": 0, "out": -1}]


@weight_only_matmul.samples
def _(s: Sampler) -> Samples:
    rows, width, columns = s.sizes(rows=4, width=8, columns=6)
    fixed = ("scale", "offset")
    weight, scale = _sample_weight(s, width, columns, 8, 0, True)
    yield s.call(s.tensor(rows, width), weight, scale, None, None, 0, True).without_gradient(*fixed)
    weight, scale = _sample_weight(s, 64, columns, 4, 32, True)
    yield s.call(s.tensor(rows, 64), weight, scale, None, None, 32, True).without_gradient(*fixed)
    weight, scale = _sample_weight(s, 40, 8, 4, 32, False)
    others = s.tensor(*scale.shape), s.tensor(8), 32
    yield s.call(s.tensor(2, rows, 40), weight, scale, *others).without_gradient(*fixed)
    weight, scale = _sample_weight(s, width, columns, 8, 3, False)
    yield s.call(s.tensor(width), weight, scale, group_size=3).without_gradient(*fixed)
    weight, scale = _sample_weight(s, 16, 8, 4, 8, False)
    yield s.call(s.tensor(2, 16), weight, scale).fails("scale")
    yield s.call(s.tensor(2, 2), weight, scale, group_size=8).fails("weight")
    yield s.call(s.tensor(2, 16), s.tensor(16, 8), scale, group_size=8).fails("weight")
    yield s.call(s.tensor(2, 16), weight, scale, s.tensor(8), group_size=8).fails("offset")


@uo.op(
    "weight_only_matmul_backward(Tensor grad_out, Tensor weight, Tensor scale, Tensor? offset,"
    " int group_size, bool transpose) -> Tensor grad_x",
    cpu=uo.Prebuilt(
        "weight_only_matmul_backward",
        # The kernel handles each group separately, so a group must start at a whole int32.
        when=lambda weight, group_size: weight.dtype == "int8" or group_size % 8 == 0,
    ),
    ascend=_on_ascend.WEIGHT_ONLY_BACKWARD,
    private=True,
)
def weight_only_matmul_backward(
    grad_out: TensorSpec,
    weight: TensorSpec,
    scale: TensorSpec,
    offset: TensorSpec | None,
    group_size: int,
    transpose: bool,
) -> TensorSpec:
    """The gradient of `weight_only_matmul` for `x`."""
    check_floating(grad_out=grad_out)
    check_same_dtype(grad_out=grad_out, scale=scale)
    inner, columns = _check_weight(weight, scale, offset, group_size, transpose)
    check_shape("grad_out", grad_out, (*grad_out.shape[:-1], columns), "like the product")
    return TensorSpec((*grad_out.shape[:-1], inner), grad_out.dtype)


@weight_only_matmul_backward.reference
def _(
    xp: Namespace,
    grad_out: Array,
    weight: Array,
    scale: Array,
    offset: Array | None,
    group_size: int,
    transpose: bool,
) -> Array:
    return grad_out @ xp.matrix_transpose(
        _widened(xp, weight, scale, offset, group_size, transpose)
    )


@weight_only_matmul_backward.backward
def _(
    xp: Namespace,
    grad_grad_x: Array,
    weight: Array,
    scale: Array,
    offset: Array | None,
    group_size: int,
    transpose: bool,
) -> Gradients:
    found = xp.ops.weight_only_matmul(
        grad_grad_x, weight, scale, offset, None, group_size, transpose
    )
    return found, None, None, None


@weight_only_matmul_backward.independent
def _(grad_out: TensorSpec) -> Cuts:
    return [{"grad_out": dim, "grad_x": dim} for dim in range(grad_out.ndim - 1)]


@weight_only_matmul_backward.samples
def _(s: Sampler) -> Samples:
    rows, columns = s.sizes(rows=4, columns=6)
    for bits, size, transpose in ((8, 0, True), (4, 32, True), (8, 3, False)):
        weight, scale = _sample_weight(s, 40, columns, bits, size, transpose)
        call = s.call(
            s.tensor(rows, columns), weight, scale, s.tensor(*scale.shape), size, transpose
        )
        yield call.without_gradient("scale", "offset")
    yield s.call(s.tensor(2, columns + 1), weight, scale, None, size, transpose).fails("grad_out")
