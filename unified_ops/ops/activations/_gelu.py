"""The formulas of GELU, exact ("none") or approximate ("tanh"), and of its derivative."""

import math

from unified_ops.typing import Array, Namespace

from ._logistic import logistic

# (1 + tanh(u)) / 2 is the logistic function of 2u, and 2u is x * (_LINEAR + _CUBIC * x^2).
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = _LINEAR * 0.044715
_ROOT_HALF = math.sqrt(0.5)
_PEAK_DENSITY = 1 / math.sqrt(2 * math.pi)


def _normal_cdf(xp: Namespace, x: Array, approximate: str) -> Array:
    if approximate == "tanh":
        return logistic(xp, x * (_LINEAR + _CUBIC * x * x))
    return 0.5 * (1 + xp.erf(x * _ROOT_HALF))


def gelu_value(xp: Namespace, x: Array, approximate: str) -> Array:
    return x * _normal_cdf(xp, x, approximate)


def gelu_slope(xp: Namespace, x: Array, approximate: str) -> Array:
    cdf = _normal_cdf(xp, x, approximate)
    if approximate == "tanh":
        density = cdf * _normal_cdf(xp, -x, approximate) * (_LINEAR + 3 * _CUBIC * x * x)
    else:
        density = xp.exp(-0.5 * x * x) * _PEAK_DENSITY
    return cdf + x * density
