"""Helpers of the ops whose last step quantizes each row to int8."""

import unified_ops as uo
from unified_ops.typing import Array, Calls, Namespace, Operand, TensorSpec

from .._checks import check_floating, check_same_dtype
from .._layout import check_shape

QUANTIZING = ("aclnnDynamicQuant", "aclnnEqScalar", "aclnnInplaceMaskedFillScalar")


def quantized_like(x: TensorSpec, smooth: TensorSpec | None) -> tuple[TensorSpec, TensorSpec]:
    """Check `x` and `smooth`, and return the specs of `y` and `scale`."""
    check_floating(x=x)
    uo.check(x.ndim >= 1, "'x' has shape (), but must have at least one dimension.")
    if smooth is not None:
        check_same_dtype(x=x, smooth=smooth)
        check_shape("smooth", smooth, x.shape[-1:], "with one factor for each column to quantize")
    return TensorSpec(x.shape, "int8"), TensorSpec(x.shape[:-1], "float32")


def quantized(xp: Namespace, x: Array, smooth: Array | None) -> tuple[Array, Array]:
    if smooth is not None:
        x = x * smooth
    # `extra` is NaN for a row with a NaN, which `max` might ignore, and 0 otherwise. As one more
    # column, it also makes the maximum of an empty row 0.
    extra = xp.sum(xp.where(xp.isnan(x), x, xp.zeros_like(x)), axis=-1, keepdims=True)
    peak = xp.max(xp.concat([xp.abs(x), extra], axis=-1), axis=-1, keepdims=True)
    scale = xp.astype((peak + extra) / 127, xp.float32)
    ratio = x / xp.astype(scale, x.dtype)
    ratio = xp.where(xp.isfinite(ratio), ratio, xp.zeros_like(ratio))
    return xp.astype(xp.clip(xp.round(ratio), -127, 127), xp.int8), xp.squeeze(scale, axis=-1)


def clear_rows_of_zeros(y: Operand, scale: Operand) -> Calls:
    """Yield the calls that set `y` to zero in each row whose scale is zero.

    ACLNN divides by a row's maximum even where that is zero.
    """
    zero = uo.Aclnn.scratch(scale.shape, "bool")
    yield "aclnnEqScalar", (scale, uo.Aclnn.scalar(0.0), zero)
    rows = uo.Aclnn.view(zero, (*zero.shape, 1))
    yield "aclnnInplaceMaskedFillScalar", (y, rows, uo.Aclnn.scalar(0))


def with_rows(x: Operand, *others: Operand) -> list[Operand]:
    """If `x` is a vector, give every tensor a leading dimension of 1, because ACLNN needs two."""
    return [uo.Aclnn.view(each, (1,) * (x.ndim == 1) + each.shape) for each in (x, *others)]


def quantizing_calls(x: Operand, smooth: Operand | None, y: Operand, scale: Operand) -> Calls:
    x, y, scale = with_rows(x, y, scale)
    yield "aclnnDynamicQuant", (x, smooth, y, scale)
    yield from clear_rows_of_zeros(y, scale)
