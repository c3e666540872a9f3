"""The Gaussian error linear unit."""

import unified_ops as uo
from unified_ops.typing import Array, Namespace, Sampler, Samples, TensorSpec

from .._ascend import ACLNN_FLOATS
from .._checks import check_alike, check_floating
from ._gelu import gelu_slope, gelu_value


def _check_approximate(approximate: str) -> None:
    uo.check(
        approximate in ("none", "tanh"),
        f"'approximate' is {approximate!r}, but must be 'none' or 'tanh'.",
    )


@uo.op(
    'gelu(Tensor x, str approximate="none") -> Tensor',
    cpu=uo.Prebuilt("gelu"),
    ascend=uo.Aclnn(
        "aclnnGeluV2",
        lambda x, approximate, out: (x, int(approximate == "tanh"), out),
        dtypes=ACLNN_FLOATS,
    ),
    elementwise=True,
)
def gelu(x: TensorSpec, approximate: str) -> TensorSpec:
    """Apply the Gaussian error linear unit (GELU) to each element.

    Formula:
        "none": out = x * (1 + erf(x / sqrt(2))) / 2
        "tanh": out = x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2

    Args:
        x: Any shape, floating-point.
        approximate: `"none"` for the exact function, or `"tanh"` for the approximation.

    Returns:
        The shape and dtype of `x`.

    Example:
        >>> uo.numpy.gelu(np.float32([-1, 0, 1]))
        array([-0.1587,  0.    ,  0.8413], dtype=float32)
    """
    check_floating(x=x)
    _check_approximate(approximate)
    return x


@gelu.reference
def _(xp: Namespace, x: Array, approximate: str) -> Array:
    return gelu_value(xp, x, approximate)


@gelu.backward
def _(xp: Namespace, grad_out: Array, x: Array, approximate: str) -> Array:
    return xp.ops.gelu_backward(grad_out, x, approximate)


@gelu.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    for approximate in ("none", "tanh"):
        yield s.call(s.tensor(rows, width), approximate)
        yield s.call(s.array([-200, -6, -2.7, 0, 2.7, 200]), approximate)
    yield s.call(s.tensor(2), "fast").fails("approximate")
    yield s.call(s.tensor(2, dtype="int32")).fails("x")


@uo.op(
    "gelu_backward(Tensor grad_out, Tensor x, str approximate) -> Tensor grad_x",
    cpu=uo.Prebuilt("gelu_backward"),
    ascend=uo.Aclnn("aclnnGeluBackwardV2", dtypes=ACLNN_FLOATS),
    elementwise=True,
    private=True,
)
def gelu_backward(grad_out: TensorSpec, x: TensorSpec, approximate: str) -> TensorSpec:
    """The gradient of `gelu`."""
    check_alike(x=x, grad_out=grad_out)
    _check_approximate(approximate)
    return x


@gelu_backward.reference
def _(xp: Namespace, grad_out: Array, x: Array, approximate: str) -> Array:
    return grad_out * gelu_slope(xp, x, approximate)
