"""Symmetric int8 quantisation, with a scale for each row."""

import unified_ops as uo
from unified_ops.typing import Array, Calls, Cuts, Namespace, Operand, Sampler, Samples, TensorSpec

from .._ascend import a2_or_later
from .._checks import check_floating, check_same_dtype
from .._layout import check_shape


def _aclnn_calls(x: Operand, smooth: Operand, y: Operand, scale: Operand) -> Calls:
    if x.ndim == 1:
        x, y, scale = (uo.Aclnn.view(each, (1, *each.shape)) for each in (x, y, scale))
    yield "aclnnDynamicQuant", (x, smooth, y, scale)
    # ACLNN divides by a row's maximum even where that is zero.
    zero = uo.Aclnn.scratch(scale.shape, "bool")
    yield "aclnnEqScalar", (scale, uo.Aclnn.scalar(0.0), zero)
    rows = uo.Aclnn.view(zero, (*zero.shape, 1))
    yield "aclnnInplaceMaskedFillScalar", (y, rows, uo.Aclnn.scalar(0))


@uo.op(
    "dynamic_quant(Tensor x, Tensor? smooth=None) -> (Tensor y, Tensor scale)",
    cpu=uo.Prebuilt("dynamic_quant"),
    ascend=uo.Aclnn.sequence(
        ("aclnnDynamicQuant", "aclnnEqScalar", "aclnnInplaceMaskedFillScalar"),
        _aclnn_calls,
        dtypes=("float16", "bfloat16"),
        when=a2_or_later,
        empty="skip",
    ),
    nondifferentiable=("y", "scale"),
)
def dynamic_quant(x: TensorSpec, smooth: TensorSpec | None) -> tuple[TensorSpec, TensorSpec]:
    """For each row of x * smooth: scale = max(abs(row)) / 127, and y = round(row / scale).

    `y` is int8, with ties rounded to even. `scale` is float32, and has the shape of `x` without its
    last dimension. A row of zeros gives zeros. So does a row with a NaN or an infinity, which shows
    in its scale.
    """
    check_floating(x=x)
    uo.check(x.ndim >= 1, "'x' has shape (), but must have a last dimension to quantise over.")
    if smooth is not None:
        check_same_dtype(x=x, smooth=smooth)
        check_shape("smooth", smooth, x.shape[-1:], "with one factor for each column of 'x'")
    return TensorSpec(x.shape, "int8"), TensorSpec(x.shape[:-1], "float32")


@dynamic_quant.reference
def _(xp: Namespace, x: Array, smooth: Array) -> tuple[Array, Array]:
    if smooth is not None:
        x = x * smooth
    # The extra column gives an empty row a maximum, and carries NaN where `max` would drop it.
    extra = xp.sum(xp.where(xp.isnan(x), x, xp.zeros_like(x)), axis=-1, keepdims=True)
    peak = xp.max(xp.concat([xp.abs(x), extra], axis=-1), axis=-1, keepdims=True)
    scale = xp.astype((peak + extra) / 127, xp.float32)
    ratio = x / xp.astype(scale, x.dtype)
    ratio = xp.where(xp.isfinite(ratio), ratio, xp.zeros_like(ratio))
    return xp.astype(xp.clip(xp.round(ratio), -127, 127), xp.int8), xp.squeeze(scale, axis=-1)


@dynamic_quant.independent
def _(x: TensorSpec) -> Cuts:
    return [{"x": dim, "y": dim, "scale": dim} for dim in range(x.ndim - 1)]


@dynamic_quant.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    # Where a quotient is nearly a tie, its last bit decides which way it is rounded.
    yield s.call(s.tensor(rows, width)).within(y=1)
    yield s.call(s.tensor(2, rows, width), s.tensor(width, low=0.5, high=2)).within(y=1)
    yield s.call(s.array([[127, 0.5, 1.5, -2.5], [0, 0, 0, 0]]))
    yield s.call(s.array([-254, 3, 100]))
    yield s.call(s.tensor()).fails("x")
    yield s.call(s.tensor(3, 8), s.tensor(7)).fails("smooth")
