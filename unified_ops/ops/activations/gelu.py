"""The Gaussian error linear unit."""

import math

import unified_ops as uo
from unified_ops.typing import Array, Namespace, Sampler, Samples, TensorSpec

from .._ascend import ACLNN_FLOATS
from .._checks import check_alike, check_floating
from ._logistic import logistic

# (1 + tanh(u)) / 2 is the logistic function of 2u, and 2u is x * (_LINEAR + _CUBIC * x^2).
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = _LINEAR * 0.044715
_ROOT_HALF = math.sqrt(0.5)
_PEAK_DENSITY = 1 / math.sqrt(2 * math.pi)


def _check_approximate(approximate: str) -> None:
    uo.check(
        approximate in ("none", "tanh"),
        f"'approximate' is {approximate!r}, but must be 'none' or 'tanh'.",
    )


def _gate(xp: Namespace, x: Array, approximate: str) -> Array:
    if approximate == "tanh":
        return logistic(xp, x * (_LINEAR + _CUBIC * x * x))
    return 0.5 * (1 + xp.erf(x * _ROOT_HALF))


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
    """x times the normal distribution's CDF at x: exactly, or with `approximate="tanh"`."""
    check_floating(x=x)
    _check_approximate(approximate)
    return x


@gelu.reference
def _(xp: Namespace, x: Array, approximate: str) -> Array:
    return x * _gate(xp, x, approximate)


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
    gate = _gate(xp, x, approximate)
    if approximate == "tanh":
        slope = gate * _gate(xp, -x, approximate) * (_LINEAR + 3 * _CUBIC * x * x)
    else:
        slope = xp.exp(-0.5 * x * x) * _PEAK_DENSITY
    return grad_out * (gate + x * slope)
