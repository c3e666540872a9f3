"""Symmetric int8 quantization, with a scale for each row."""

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
    """Quantize each row to int8, with a scale of its own.

    Formula:
        row = x * smooth
        scale = max(|row|) / 127
        y = round(row / scale)    # Ties round to even.

    A row of zeros gives zeros. A row with a NaN or an infinity also gives zeros in `y`, and its
    scale is then NaN or infinite.

    Args:
        x: `[..., H]`, floating-point.
        smooth: `[H]`, the dtype of `x`. A factor for each column, as in SmoothQuant.

    Returns:
        y: The shape of `x`, int8.
        scale: `[...]`, float32.

    Example:
        >>> y, scale = uo.numpy.dynamic_quant(np.float32([[254, -100, 5]]))
        >>> y
        array([[127, -50,   2]], dtype=int8)
        >>> scale
        array([2.], dtype=float32)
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
    # A quotient near a half may round either way, so `y` may differ by one.
    yield s.call(s.tensor(rows, width)).within(y=1)
    yield s.call(s.tensor(2, rows, width), s.tensor(width, low=0.5, high=2)).within(y=1)
    yield s.call(s.array([[127, 0.5, 1.5, -2.5], [0, 0, 0, 0]]))
    yield s.call(s.array([-254, 3, 100]))
    yield s.call(s.tensor()).fails("x")
    yield s.call(s.tensor(3, 8), s.tensor(7)).fails("smooth")
