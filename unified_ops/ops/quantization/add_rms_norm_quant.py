"""A residual connection and its normalization, quantized for the product that follows them."""

import unified_ops as uo
from unified_ops.typing import Array, Calls, Cuts, Namespace, Operand, Sampler, Samples, TensorSpec

from .._ascend import a2_or_later
from .._checks import check_alike, check_dtype_or_float32
from .._layout import check_shape, cuts_beside
from ..norms._normalization import rms_normalized
from ._rows import (
    QUANTIZING,
    clear_rows_of_zeros,
    quantized,
    quantized_like,
    quantizing_calls,
    with_rows,
)


def _aclnn_calls(
    x: Operand,
    residual: Operand,
    gamma: Operand,
    smooth: Operand | None,
    eps: float,
    y: Operand,
    scale: Operand,
    total: Operand,
) -> Calls:
    x, residual, y, scale, total = with_rows(x, residual, y, scale, total)
    if gamma.dtype != x.dtype:  # The fused function needs one dtype for all inputs.
        normalized = uo.Aclnn.scratch(x.shape, x.dtype)
        rstd = uo.Aclnn.scratch((*scale.shape, 1), "float32")
        yield "aclnnAdd", (x, residual, uo.Aclnn.scalar(1), total)
        yield "aclnnRmsNorm", (total, gamma, eps, normalized, rstd)
        yield from quantizing_calls(normalized, smooth, y, scale)
        return
    # The ACLNN function has a second, optional `y` and `scale`. It needs tensors for them anyway.
    results = y, uo.Aclnn.scratch((1,), "int8"), total, scale, uo.Aclnn.scratch((1,), "float32")
    yield "aclnnAddRmsNormDynamicQuant", (x, residual, gamma, smooth, None, eps, *results)
    yield from clear_rows_of_zeros(y, scale)


@uo.op(
    "add_rms_norm_quant(Tensor x, Tensor residual, Tensor gamma, Tensor? smooth=None, "
    "float eps=1e-6) -> (Tensor y, Tensor scale, Tensor total)",
    cpu=uo.Prebuilt("add_rms_norm_quant"),
    ascend=uo.Aclnn.sequence(
        ("aclnnAddRmsNormDynamicQuant", "aclnnAdd", "aclnnRmsNorm", *QUANTIZING),
        _aclnn_calls,
        dtypes=("float16", "bfloat16"),
        when=a2_or_later,
        dense=("x", "residual", "gamma", "smooth"),
        empty="zero",
    ),
    nondifferentiable=("y", "scale", "total"),
)
def add_rms_norm_quant(
    x: TensorSpec, residual: TensorSpec, gamma: TensorSpec, smooth: TensorSpec | None
) -> tuple[TensorSpec, TensorSpec, TensorSpec]:
    """Add a residual to `x`, apply `rms_norm`, and quantize each row to int8.

    Formula:
        total = x + residual
        normalized = total / sqrt(mean(total^2) + eps) * gamma
        y, scale = dynamic_quant(normalized, smooth)

    `normalized` is not rounded to the dtype of `x`. So an element of `y` may differ by one from
    what the separate ops give. The op is for serving: no result has a gradient, not even `total`.

    Args:
        x: `[..., H]`, floating-point.
        residual: The shape and dtype of `x`.
        gamma: `[H]`, the dtype of `x` or float32.
        smooth: `[H]`, the dtype of `x`. A factor for each column, applied before quantizing.
        eps: Added to the mean square.

    Returns:
        y: The shape of `x`, int8.
        scale: `[...]`, float32.
        total: The shape and dtype of `x`.

    Example:
        >>> x, residual = np.float32([[0, -4]]), np.float32([[1, -3]])
        >>> y, scale, total = uo.numpy.add_rms_norm_quant(x, residual, np.float32([1, 2]))
        >>> y
        array([[   9, -127]], dtype=int8)
        >>> y * scale  # Before quantizing, these were 0.2 and -2.8.
        array([[ 0.1984, -2.8   ]], dtype=float32)
    """
    check_alike(x=x, residual=residual)
    y, scale = quantized_like(x, smooth)
    check_dtype_or_float32(x=x, gamma=gamma)
    check_shape("gamma", gamma, x.shape[-1:], "with one factor for each column of 'x'")
    return y, scale, x


@add_rms_norm_quant.reference
def _(
    xp: Namespace, x: Array, residual: Array, gamma: Array, smooth: Array | None, eps: float
) -> tuple[Array, Array, Array]:
    total = x + residual
    normalized, _ = rms_normalized(xp, total, gamma, eps)
    return *quantized(xp, normalized, smooth), total


@add_rms_norm_quant.independent
def _(x: TensorSpec) -> Cuts:
    return cuts_beside(x, -1, "x", "residual", "y", "scale", "total")


@add_rms_norm_quant.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    # A quotient near a half may round either way, so `y` may differ by one.
    yield s.call(s.tensor(rows, width), s.tensor(rows, width), s.tensor(width)).within(y=1)
    factors = s.tensor(width, dtype="float32"), s.tensor(width, low=0.5, high=2)
    yield s.call(s.tensor(2, rows, width), s.tensor(2, rows, width), *factors, 0.1).within(y=1)
    yield s.call(s.array([1, -2, 3]), s.array([-1, 2, -3]), s.tensor(3), s.tensor(3))
    x = s.tensor(3, 8)
    yield s.call(x, s.tensor(8), s.tensor(8)).fails("residual")
    yield s.call(x, x, x).fails("gamma")
    yield s.call(x, x, s.tensor(8), s.tensor(7)).fails("smooth")
