"""Replacements for a framework's primitives that do not follow the array API standard.

Each formula takes an `xp` and the arrays that the primitive would get, and is built from simpler
primitives. A framework may differentiate a formula. So correction terms are detached, and the
unselected branch of a `where` must not overflow.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.shapes.dims import is_known
from unified_ops.core.xp import shapes
from unified_ops.core.xp.array import Array
from unified_ops.core.xp.functions import Namespace
from unified_ops.core.xp.primitives import Formula, Shape


def in_float64(name: str) -> Formula:
    """For a primitive that loses digits in float32."""
    return lambda xp, *arrays: xp._apply(name, *(xp.astype(x, xp.float64) for x in arrays))


def sign(xp: Namespace, x: Array) -> Array:
    """For a primitive that gives 0 for NaN."""
    return xp.where(xp.isnan(x), math.nan, xp._native("sign", xp._detach(x)))


def extreme(name: str) -> Formula:
    """For a `maximum` or `minimum` that drops a NaN."""
    return lambda xp, a, b: xp.where(xp.isnan(a) | xp.isnan(b), math.nan, xp._native(name, a, b))


def reduced_extreme(name: str) -> Formula:
    """For a `max` or `min` that drops a NaN."""

    def reduce(xp: Namespace, x: Array, axes: tuple[int, ...]) -> Array:
        return xp.where(xp.any(xp.isnan(x), axis=axes), math.nan, xp._reduction(name, x, axes))

    return reduce


def argmax(xp: Namespace, x: Array, axis: int) -> Array:
    """An `argmax` that returns the position of the first NaN, if there is one."""
    x = xp._detach(x)
    missing = xp.isnan(x)
    found = xp._native_along("argmax", x, axis)
    return xp.where(xp.any(missing, axis=axis), xp.argmax(missing, axis=axis), found)


def argsort(xp: Namespace, x: Array, axis: int) -> Array:
    """An `argsort` that puts NaN last. The primitive never sees a NaN, which would confuse it."""
    x = xp._detach(x)
    missing = xp.isnan(x)
    order = xp._native_along("argsort", xp.where(missing, math.inf, x), axis)
    last = xp.argsort(xp.take_along_axis(missing, order, axis=axis), axis=axis)
    return xp.take_along_axis(order, last, axis=axis)


def equal(xp: Namespace, a: Array, b: Array) -> Array:
    """For a primitive that treats nearly equal floats as equal."""
    return (a <= b) & (a >= b)


def not_equal(xp: Namespace, a: Array, b: Array) -> Array:
    return ~equal(xp, a, b)


def expm1(xp: Namespace, x: Array) -> Array:
    """For a primitive that subtracts 1 from `exp`."""
    is_small = xp.abs(x) < 0.5
    tangent = xp.tanh(xp.where(is_small, x, 0) * 0.5)
    return xp.where(is_small, xp._native("divide", tangent + tangent, 1 - tangent), xp.exp(x) - 1)


def log1p(xp: Namespace, x: Array) -> Array:
    """For a primitive that computes `log(1 + x)`. The rounding error of that sum is added back."""
    total = 1 + x
    lost = xp._detach(xp._native("divide", x - (total - 1), total))
    # Subtracting from the negated logarithm keeps the sign of a zero.
    return -(-xp.log(total) - xp.where(xp.abs(x) < 1, lost, 0))


def divide(xp: Namespace, a: Array, b: Array) -> Array:
    """For a primitive that treats a divisor of -0 as +0, and gives an infinity for NaN / 0."""
    side = xp._native("sign", xp._detach(b) ** -1)
    return xp._native("divide", a, b) * xp.where(b == 0, xp.where(xp.isnan(a), math.nan, side), 1)


def _halves(xp: Namespace, x: Array) -> tuple[Array, Array]:
    """Split `x` into two float64s of 26 bits each that add up to it (Veltkamp's splitting)."""
    is_huge = xp.abs(x) > 2.0**900
    small = xp.where(is_huge, x * 2.0**-100, x)
    spread = small * (2.0**27 + 1)
    high = spread - (spread - small)
    high = xp.where(is_huge, high * 2.0**100, high)
    return high, x - high


def _float_divmod(xp: Namespace, a: Array, b: Array) -> tuple[Array, Array]:
    """Python's `divmod` of float64s with no gradient. It is exact for quotients below 2**52."""
    quotient = xp.floor(a / b)
    product, (q1, q2), (b1, b2) = quotient * b, _halves(xp, quotient), _halves(xp, b)
    # The rounding error of `product`, by Dekker's method.
    error = q1 * b1 - product + q1 * b2 + q2 * b1 + q2 * b2
    rest = xp.where(quotient == 0, a, a - product - error)
    is_over = (rest != 0) & ((rest < 0) != (b < 0)) & (b != 0) & xp.isfinite(rest)
    quotient = xp.where(is_over, quotient - 1, quotient)
    return xp.where(xp.isinf(a) & (b != 0), math.nan, quotient), xp.where(is_over, rest + b, rest)


def _plain_float64(xp: Namespace, *arrays: Array) -> list[Array]:
    return [xp.astype(xp._detach(x), xp.float64) for x in arrays]


def float_floor_divide(xp: Namespace, a: Array, b: Array) -> Array:
    """For a primitive that rounds the quotient before it takes the floor."""
    return _float_divmod(xp, *_plain_float64(xp, a, b))[0]


def float_remainder(xp: Namespace, a: Array, b: Array) -> Array:
    """For a primitive that subtracts a rounded product."""
    wide = _plain_float64(xp, a, b)
    quotient, rest = _float_divmod(xp, *wide)
    if xp.any((xp.abs(quotient) >= 2.0**52) & (wide[1] != 0)):
        raise OpNotImplementedError(
            "this framework has no exact a % b of floats where a / b is beyond 2**52"
        )
    # `da` and `db` are zero. They are there only to carry the gradients of `a` and `b`.
    da, db = (xp.where(xp.isfinite(x), x - xp._detach(x), 0) for x in (a, b))
    return _signed_like(xp, rest + (da - db * xp.where(xp.isfinite(quotient), quotient, 0)), b)


def signed_remainder(xp: Namespace, a: Array, b: Array) -> Array:
    """For a primitive that gives a zero remainder the sign of the dividend, not the divisor."""
    return _signed_like(xp, xp._native("remainder", a, b), b)


def _signed_like(xp: Namespace, rest: Array, divisor: Array) -> Array:
    """Give a zero in `rest` the sign of `divisor`.

    Adding 0 turns -0 into +0 and changes nothing else.
    """
    return xp.where(divisor < 0, -(-rest + 0), rest + 0)


def integer_floor_divide(
    xp: Namespace, a: Array, b: Array, *, through_floats: bool = False
) -> Array:
    """Keep the divisors 0 and -1 from the primitive, which may trap. As in NumPy, `a // 0` is 0."""
    is_special = (b == 0) | (b == -1)
    divisor = xp.where(is_special, 1, b)
    quotient = xp._native("floor_divide", a, divisor)
    if through_floats:  # Only 53 bits of the quotient are right, so divide the remainder again.
        quotient = quotient + xp._native("floor_divide", a - quotient * divisor, divisor)
        rest = a - quotient * divisor
        is_over = (rest != 0) & ((rest < 0) != (divisor < 0))
        is_under = xp.where(divisor < 0, rest <= divisor, rest >= divisor)
        quotient = quotient - xp.astype(is_over, a.dtype) + xp.astype(is_under, a.dtype)
    return xp.where(is_special, a * b, quotient)


def integer_remainder(xp: Namespace, a: Array, b: Array) -> Array:
    return xp.where(b == 0, 0, a - (a // b) * b)


def integer_pow(xp: Namespace, base: Array, exponent: Array) -> Array:
    """Power by squaring, for a primitive that uses floats. A negative power is truncated."""
    vanishes = (exponent < 0) & (base != 1) & (base != -1)
    # For an exponent above 63, only the bases -1, 0 and 1 do not overflow. Their powers depend only
    # on whether the exponent is odd.
    exponent = xp.where((exponent < 0) | (exponent > 63), 62 + (exponent & 1), exponent)
    power = xp.where((exponent & 1) != 0, base, 1)
    for bit in range(1, 6):
        base = base * base
        power = xp.where((exponent & 1 << bit) != 0, power * base, power)
    return xp.where(vanishes, 0, power)


def integer_sum(xp: Namespace, x: Array, axes: tuple[int, ...]) -> Array:
    """For a primitive that adds up in floats."""
    for axis in reversed(axes):
        sums = xp.cumulative_sum(x, axis=axis, dtype=x.dtype, include_initial=True)
        x = sums[(*[slice(None)] * axis, -1)]
    return x


def integer_matmul(xp: Namespace, a: Array, b: Array) -> Array:
    """For a framework that multiplies only matrices of floats."""
    products = xp.expand_dims(a, axis=-1) * xp.expand_dims(b, axis=-3)
    return xp.sum(products, axis=-2, dtype=a.dtype)


def _padded(xp: Namespace, x: Array, axes: Iterable[int]) -> Array:
    for axis in axes:
        zeros = xp.zeros(shapes.replaced(x.shape, axis, 1), dtype=x.dtype)
        x = xp.concat([x, zeros], axis=axis)
    return x


def _trimmed(y: Array, shape: Shape) -> Array:
    pairs = zip(y.shape, shape, strict=True)
    return y[tuple(slice(None if shapes.same((a,), (b,)) else b) for a, b in pairs)]


def _unknown_axes(x: Array) -> list[int]:
    return [axis for axis, dim in enumerate(x.shape) if not is_known(dim)]


def padded_matmul(xp: Namespace, a: Array, b: Array) -> Array:
    """For a `matmul` that crashes when an unknown dimension turns out to be 0."""
    left, right = _unknown_axes(a), _unknown_axes(b)
    if not (is_known(a.shape[-1]) and is_known(b.shape[-2])):
        left, right = sorted({*left, a.ndim - 1}), sorted({*right, b.ndim - 2})
    product = xp._product(_padded(xp, a, left), _padded(xp, b, right))
    return _trimmed(product, (*a.shape[:-1], b.shape[-1]))


def padded_along(name: str, formula: Formula | None) -> Formula:
    """For an `argmax` or `cumulative_sum` that fails when an unknown dimension is 0 at run time."""

    def along(xp: Namespace, x: Array, axis: int) -> Array:
        axes = [each for each in _unknown_axes(x) if each != axis or name != "argmax"]
        padded = _padded(xp, x, axes)
        found = formula(xp, padded, axis) if formula else xp._native_along(name, padded, axis)
        return _trimmed(found, xp._form_along(name, x, axis)[0])

    return along


def bitwise_invert(xp: Namespace, x: Array) -> Array:
    return -1 - x


def _power_of_two(xp: Namespace, exponent: Array, most: int) -> Array:
    powers = xp.asarray([1 << bit for bit in range(most + 1)], dtype=exponent.dtype)
    return xp.take(powers, xp.clip(exponent, 0, most))


def bitwise_left_shift(xp: Namespace, x: Array, count: Array) -> Array:
    most = x.kind.bits - 2
    return xp.where(count > most + 1, 0, x * _power_of_two(xp, count, most)) * xp.where(
        count > most, xp.asarray(2, dtype=x.dtype), 1
    )


def bitwise_right_shift(xp: Namespace, x: Array, count: Array) -> Array:
    most = x.kind.bits - 2
    return xp.where(count > most, -xp.astype(x < 0, x.dtype), x // _power_of_two(xp, count, most))
