"""The derivative of each `xp` function, itself written with `xp`.

`RULES[name][i](xp, g, y, *arguments)` returns the gradient of argument i. `y` is the function's
result and `g` is the gradient of `y`. The tape sums the returned value over any broadcast
dimensions. The result of a function with no rule is treated as a constant.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from unified_ops.core.xp.array import Array
from unified_ops.core.xp.functions import Axes, Namespace

Rule = Callable[..., Array | list[Array]]

# Maps each of Python's operators to its name in `RULES`.
OPERATORS = {name: name for name in ("add", "sub", "mul", "truediv", "pow", "matmul", "mod")}
OPERATORS.update({name: name for name in ("neg", "pos", "abs", "floordiv", "invert")})
OPERATORS.update({name: name for name in ("lt", "le", "gt", "ge", "eq", "ne", "and", "or", "xor")})
OPERATORS.update({name: name for name in ("lshift", "rshift")})


def _same(xp: Namespace, g: Array, *_: object, **__: object) -> Array:
    return g


def _only(xp: Namespace, condition: Array, g: Array) -> Array:
    return xp.where(condition, g, xp.zeros_like(g))


def _axes(x: Array, axis: Axes) -> list[int]:
    axes = range(x.ndim) if axis is None else [axis] if isinstance(axis, int) else axis
    return [each % x.ndim for each in axes]


def _kept(xp: Namespace, reduced: Array, x: Array, axis: Axes) -> Array:
    axes = _axes(x, axis)
    return xp.reshape(reduced, [1 if i in axes else dim for i, dim in enumerate(x.shape)])


def _sum(xp: Namespace, g: Array, y: Array, x: Array, *, axis: Axes = None, **_: object) -> Array:
    return xp.broadcast_to(_kept(xp, g, x, axis), tuple(x.shape))


def _mean(xp: Namespace, g: Array, y: Array, x: Array, *, axis: Axes = None, **_: object) -> Array:
    return _sum(xp, g, y, x, axis=axis) / math.prod(x.shape[i] for i in _axes(x, axis))


def _extreme(
    xp: Namespace, g: Array, y: Array, x: Array, *, axis: Axes = None, **_: object
) -> Array:
    chosen = xp.astype(x == _kept(xp, y, x, axis), x.dtype)
    return chosen * _kept(xp, g, x, axis) / xp.sum(chosen, axis=axis, keepdims=True)


def _winner(xp: Namespace, g: Array, y: Array, own: Array, other: Array) -> Array:
    return _only(xp, y == own, xp.where(y == other, g * 0.5, g))


def _cumulative_sum(
    xp: Namespace,
    g: Array,
    y: Array,
    x: Array,
    *,
    axis: int | None = None,
    include_initial: bool = False,
    **_: object,
) -> Array:
    axis = (axis or 0) % x.ndim
    sums = xp.flip(xp.cumulative_sum(xp.flip(g, axis=axis), axis=axis), axis=axis)
    return sums[(*[slice(None)] * axis, slice(1, None))] if include_initial else sums


def _base(xp: Namespace, g: Array, y: Array, base: Array, exponent: Array) -> Array:
    if isinstance(exponent, int | float):
        return g * exponent * base ** (exponent - 1) if exponent else xp.zeros_like(g)
    return g * exponent * base ** xp.where(exponent == 0, xp.ones_like(exponent), exponent - 1)


def _exponent(xp: Namespace, g: Array, y: Array, base: Array, exponent: Array) -> Array:
    base = base + xp.zeros_like(y)
    return g * y * xp.log(xp.where(base == 0, xp.ones_like(y), base))


def _as_matrices(xp: Namespace, g: Array, a: Array, b: Array) -> tuple[Array, Array, Array]:
    if b.ndim == 1:
        g, b = xp.expand_dims(g, axis=-1), xp.expand_dims(b, axis=-1)
    if a.ndim == 1:
        g, a = xp.expand_dims(g, axis=-2), xp.expand_dims(a, axis=0)
    return g, a, b


def _left_factor(xp: Namespace, g: Array, y: Array, a: Array, b: Array) -> Array:
    g, _, b = _as_matrices(xp, g, a, b)
    return xp.matmul(g, xp.matrix_transpose(b))


def _right_factor(xp: Namespace, g: Array, y: Array, a: Array, b: Array) -> Array:
    g, a, _ = _as_matrices(xp, g, a, b)
    share = xp.matmul(xp.matrix_transpose(a), g)
    return xp.squeeze(share, axis=-1) if b.ndim == 1 else share


def _reshaped(xp: Namespace, g: Array, y: Array, x: Array, *_: object, **__: object) -> Array:
    return xp.reshape(g, tuple(x.shape))


def _permuted(xp: Namespace, g: Array, y: Array, x: Array, axes: Sequence[int]) -> Array:
    return xp.permute_dims(g, tuple(sorted(range(x.ndim), key=lambda i: axes[i] % x.ndim)))


def _concatenated(
    xp: Namespace, g: Array, y: Array, parts: Sequence[Array], *, axis: int | None = 0
) -> list[Array]:
    sizes = [math.prod(x.shape) if axis is None else x.shape[axis] for x in parts]
    before = [slice(None)] * ((axis or 0) % g.ndim)
    return [
        xp.reshape(g[(*before, slice(end - size, end))], tuple(x.shape))
        for x, size, end in zip(parts, sizes, itertools.accumulate(sizes), strict=True)
    ]


def _stacked(
    xp: Namespace, g: Array, y: Array, parts: Sequence[Array], *, axis: int = 0
) -> list[Array]:
    return [g[(*[slice(None)] * (axis % g.ndim), index)] for index in range(len(parts))]


def _gathered(select: Callable[..., Any]) -> Rule:
    """Make the rule for a function that only selects elements, such as `take`.

    The rule runs the function on the elements' positions, to learn where each gradient belongs.
    """

    def rule(xp: Namespace, g: Array, y: Array, x: Array, *args: Any, **kwargs: Any) -> Array:
        size, count = math.prod(x.shape), math.prod(g.shape)
        positions = select(xp, xp.reshape(xp.arange(size), tuple(x.shape)), *args, **kwargs)
        flat = (xp.reshape(each, (count,)) for each in (positions, g))
        sums = xp.scatter(xp.zeros((size,), dtype=g.dtype), *flat, accumulate=True)
        return xp.reshape(sums, tuple(x.shape))

    return rule


def _picking(name: str) -> Rule:
    return _gathered(lambda xp, *args, **kwargs: getattr(xp, name)(*args, **kwargs))


def _sorted(
    xp: Namespace, g: Array, y: Array, x: Array, *, axis: int = -1, **options: Any
) -> Array:
    places = xp.argsort(xp.argsort(x, axis=axis, **options), axis=axis)
    return xp.take_along_axis(g, places, axis=axis)


def _scattered_into(
    xp: Namespace,
    g: Array,
    y: Array,
    x: Array,
    indices: Array,
    _: object,
    *,
    axis: int = 0,
    accumulate: bool = False,
) -> Array:
    return g if accumulate else xp.scatter(g, indices, xp.zeros((), dtype=g.dtype), axis=axis)


def _scattered(
    xp: Namespace, g: Array, y: Array, x: Array, indices: Array, _: object, **options: Any
) -> Array:
    return xp.take(g, indices, axis=options.get("axis", 0))


RULES: dict[str, tuple[Rule | None, ...]] = {
    "add": (_same, _same),
    "sub": (_same, lambda xp, g, *_: -g),
    "mul": (lambda xp, g, y, a, b: g * b, lambda xp, g, y, a, b: g * a),
    "truediv": (lambda xp, g, y, a, b: g / b, lambda xp, g, y, a, b: -g * y / b),
    "mod": (_same, lambda xp, g, y, a, b: -g * (a // b)),
    "pow": (_base, _exponent),
    "matmul": (_left_factor, _right_factor),
    "neg": (lambda xp, g, *_: -g,),
    "abs": (lambda xp, g, y, x: g * xp.sign(x),),
    "cos": (lambda xp, g, y, x: -g * xp.sin(x),),
    "sin": (lambda xp, g, y, x: g * xp.cos(x),),
    "tanh": (lambda xp, g, y, x: g * (1 - y * y),),
    "erf": (lambda xp, g, y, x: g * xp.exp(-x * x) * (2 / math.sqrt(math.pi)),),
    "exp": (lambda xp, g, y, x: g * y,),
    "expm1": (lambda xp, g, y, x: g * (y + 1),),
    "log": (lambda xp, g, y, x: g / x,),
    "log1p": (lambda xp, g, y, x: g / (1 + x),),
    "sqrt": (lambda xp, g, y, x: g / (y + y),),
    "square": (lambda xp, g, y, x: g * (x + x),),
    "clip": (
        lambda xp, g, y, x, low, high: _only(xp, y == x, g),
        lambda xp, g, y, x, low, high: _only(xp, x < low, g),
        lambda xp, g, y, x, low, high: _only(xp, x > high, g),
    ),
    "where": (
        None,
        lambda xp, g, y, condition, *_: _only(xp, condition, g),
        lambda xp, g, y, condition, *_: _only(xp, xp.logical_not(condition), g),
    ),
    **dict.fromkeys(
        ("maximum", "minimum"), (_winner, lambda xp, g, y, a, b: _winner(xp, g, y, b, a))
    ),
    "sum": (_sum,),
    "mean": (_mean,),
    "max": (_extreme,),
    "min": (_extreme,),
    "cumulative_sum": (_cumulative_sum,),
    **dict.fromkeys(("pos", "astype", "asarray", "broadcast_to"), (_same,)),
    **dict.fromkeys(("reshape", "expand_dims", "squeeze"), (_reshaped,)),
    "tril": (lambda xp, g, y, x, **options: xp.tril(g, **options),),
    "triu": (lambda xp, g, y, x, **options: xp.triu(g, **options),),
    "flip": (lambda xp, g, y, x, **options: xp.flip(g, **options),),
    "matrix_transpose": (lambda xp, g, *_: xp.matrix_transpose(g),),
    "moveaxis": (lambda xp, g, y, x, source, destination: xp.moveaxis(g, destination, source),),
    "permute_dims": (_permuted,),
    "concat": (_concatenated,),
    "stack": (_stacked,),
    "getitem": (_gathered(lambda xp, positions, index: positions[index]),),
    **{name: (_picking(name),) for name in ("repeat", "take", "take_along_axis")},
    "sort": (_sorted,),
    "scatter": (_scattered_into, None, _scattered),
}
