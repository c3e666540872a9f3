"""The gated unit of a feed-forward layer, quantized for the product that follows it."""

import unified_ops as uo
from unified_ops.typing import Array, Calls, Cuts, Namespace, Operand, Sampler, Samples, TensorSpec

from .._ascend import a2_or_later, cast
from .._layout import cuts_beside
from ..activations._halves import gated, halved
from ._rows import (
    QUANTIZING,
    clear_rows_of_zeros,
    quantized,
    quantized_like,
    quantizing_calls,
    with_rows,
)


def _aclnn_calls(x: Operand, smooth: Operand | None, y: Operand, scale: Operand) -> Calls:
    x, y, scale = with_rows(x, y, scale)
    if y.shape[-1] % 64 or y.shape[-1] > 10496:  # The fused function refuses these widths.
        product = uo.Aclnn.scratch(y.shape, x.dtype)
        yield "aclnnSwiGlu", (x, -1, product)
        yield from quantizing_calls(product, smooth, y, scale)
        return
    if smooth is not None:
        smooth = yield from cast(smooth, "float32")
    inputs = x, None, None, None, smooth, None, None
    yield "aclnnDequantSwigluQuant", (*inputs, True, "dynamic", y, scale)  # The left half gates.
    yield from clear_rows_of_zeros(y, scale)


@uo.op(
    "swiglu_quant(Tensor x, Tensor? smooth=None) -> (Tensor y, Tensor scale)",
    cpu=uo.Prebuilt("swiglu_quant"),
    ascend=uo.Aclnn.sequence(
        ("aclnnDequantSwigluQuant", "aclnnCast", "aclnnSwiGlu", *QUANTIZING),
        _aclnn_calls,
        dtypes=("float16", "bfloat16"),
        when=a2_or_later,
        dense="x",
        empty="zero",
    ),
    nondifferentiable=("y", "scale"),
)
def swiglu_quant(x: TensorSpec, smooth: TensorSpec | None) -> tuple[TensorSpec, TensorSpec]:
    """Apply `swiglu`, and quantize each row of its result to int8.

    Formula:
        y, scale = dynamic_quant(swiglu(x), smooth)

    The result of `swiglu` is not rounded to the dtype of `x`. So an element of `y` may differ by
    one from what the two separate ops give.

    Args:
        x: `[..., 2 * H]`, floating-point.
        smooth: `[H]`, the dtype of `x`. A factor for each column, applied before quantizing.

    Returns:
        y: `[..., H]`, int8.
        scale: `[...]`, float32.

    Example:
        >>> x = np.float32([[20, 20, 12.7, -5]])  # silu(20) is 20, so swiglu gives 254 and -100.
        >>> y, scale = uo.numpy.swiglu_quant(x)
        >>> y
        array([[127, -50]], dtype=int8)
        >>> scale
        array([2.], dtype=float32)
    """
    return quantized_like(halved(x, -1), smooth)


@swiglu_quant.reference
def _(xp: Namespace, x: Array, smooth: Array | None) -> tuple[Array, Array]:
    return quantized(xp, gated(xp, x, -1), smooth)


@swiglu_quant.independent
def _(x: TensorSpec) -> Cuts:
    return cuts_beside(x, -1, "x", "y", "scale")


@swiglu_quant.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=16)
    # A quotient near a half may round either way, so `y` may differ by one.
    yield s.call(s.tensor(rows, 8 * width)).within(y=1)
    yield s.call(s.tensor(rows, 128), s.tensor(64, low=0.5, high=2)).within(y=1)
    yield s.call(s.tensor(2, rows, 2 * width), s.tensor(width, low=0.5, high=2)).within(y=1)
    yield s.call(s.array([[64, 64, 127, -3], [0, 0, 0, 0]]))
    yield s.call(s.array([0] * 128))
    yield s.call(s.tensor(3, 7)).fails("x")
    yield s.call(s.tensor(3, 8), s.tensor(8)).fails("smooth")
