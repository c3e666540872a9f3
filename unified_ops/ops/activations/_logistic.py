"""The logistic function, in a form whose values and derivatives are finite everywhere."""

from unified_ops.typing import Array, Namespace


def logistic(xp: Namespace, x: Array) -> Array:
    negative = x < 0
    small = xp.exp(xp.where(negative, x, -x))
    return xp.where(negative, small, xp.ones_like(x)) / (1 + small)


def silu_slope(xp: Namespace, x: Array) -> Array:
    return logistic(xp, x) * (1 + x * logistic(xp, -x))
