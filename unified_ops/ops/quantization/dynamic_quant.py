"""Symmetric int8 quantisation, with a scale for each row."""

import unified_ops as uo
from unified_ops.typing import Array, Cuts, Namespace, Sampler, Samples, TensorSpec

from .._ascend import a2_or_later
from ._rows import QUANTIZING, quantized, quantized_like, quantizing_calls


@uo.op(
    "dynamic_quant(Tensor x, Tensor? smooth=None) -> (Tensor y, Tensor scale)",
    cpu=uo.Prebuilt("dynamic_quant"),
    ascend=uo.Aclnn.sequence(
        QUANTIZING,
        quantizing_calls,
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
    return quantized_like(x, smooth)


@dynamic_quant.reference
def _(xp: Namespace, x: Array, smooth: Array) -> tuple[Array, Array]:
    return quantized(xp, x, smooth)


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
