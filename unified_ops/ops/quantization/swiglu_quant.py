"""The gated unit of a feed-forward layer, quantised for the product that follows it."""

import unified_ops as uo
from unified_ops.typing import Array, Calls, Cuts, Namespace, Operand, Sampler, Samples, TensorSpec

from .._layout import cuts_beside
from ..activations._halves import gated, halved
from ._rows import quantized, quantized_like


@uo.op(
    "swiglu_quant(Tensor x, Tensor? smooth=None) -> (Tensor y, Tensor scale)",
    cpu=uo.Prebuilt("swiglu_quant"),
    nondifferentiable=("y", "scale"),
)
def swiglu_quant(x: TensorSpec, smooth: TensorSpec | None) -> tuple[TensorSpec, TensorSpec]:
    """`swiglu` along the last dimension, then `dynamic_quant`, with no rounding between them."""
    return quantized_like(halved(x, -1), smooth)


@swiglu_quant.reference
def _(xp: Namespace, x: Array, smooth: Array | None) -> tuple[Array, Array]:
    return quantized(xp, gated(xp, x, -1), smooth)


@swiglu_quant.independent
def _(x: TensorSpec) -> Cuts:
    return cuts_beside(x, -1, "x", "y", "scale")


@swiglu_quant.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=64)
    # Where a quotient is nearly a tie, its last bit decides which way it is rounded.
    yield s.call(s.tensor(rows, 2 * width)).within(y=1)
    yield s.call(s.tensor(2, rows, 2 * width), s.tensor(width, low=0.5, high=2)).within(y=1)
    yield s.call(s.array([[64, 64, 127, -3], [0, 0, 0, 0]]))
    yield s.call(s.array([0] * 128))
    yield s.call(s.tensor(3, 7)).fails("x")
    yield s.call(s.tensor(3, 8), s.tensor(8)).fails("smooth")
