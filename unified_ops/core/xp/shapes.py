"""The shape of a result. Nothing here branches on a symbolic dimension, so no graph gains a guard.

None stands for a dimension that is to be read from the result.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from unified_ops.core.errors import OpValueError
from unified_ops.core.shapes.dims import is_known, is_one
from unified_ops.core.xp.primitives import Shape


def as_shape(shape: object) -> Shape:
    dims = shape if isinstance(shape, tuple | list) else (shape,)
    return tuple(int(dim) if isinstance(dim, numbers.Integral) else dim for dim in dims)


def is_empty(shape: Shape) -> bool:
    return 0 in [dim for dim in shape if type(dim) is int]


def same(first: Shape, second: Shape) -> bool:
    """Whether the two are known to be equal."""
    return len(first) == len(second) and all(
        a is b or (is_known(a) and is_known(b) and a == b)
        for a, b in zip(first, second, strict=True)
    )


def differ(first: object, second: object) -> bool:
    """Whether two dimensions are known to differ."""
    return is_known(first) and is_known(second) and first != second


def axes_of(axis: int | Sequence[int] | None, ndim: int) -> tuple[int, ...]:
    """`axis` as positions from the front. None is every axis."""
    given = range(ndim) if axis is None else as_shape(axis)
    if not all(-ndim <= each < ndim for each in given):
        raise OpValueError(f"the axis {axis} is out of range for {ndim} dimensions")
    axes = tuple(each % ndim for each in given)
    if len(set(axes)) != len(axes):
        raise OpValueError(f"the axes {axis} name one dimension twice")
    return axes


def axis_of(axis: int | Sequence[int] | None, ndim: int) -> int:
    """One axis, which may be None only for a vector."""
    axes = axes_of(axis, ndim)
    if len(axes) != 1:
        raise OpValueError(f"an array of {ndim} dimensions needs one axis here, got {axis}")
    return axes[0]


def replaced(shape: Shape, axis: int, *dims: Any) -> Shape:
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def around(shape: Shape, axis: int) -> Shape:
    """Collapse `shape` to three dimensions: all before `axis`, `axis`, and all after it."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def reduced(shape: Shape, axes: Sequence[int], keepdims: bool) -> Shape:
    return tuple(1 if i in axes else n for i, n in enumerate(shape) if keepdims or i not in axes)


def broadcast(shapes: Sequence[Shape], joined: Callable[[Any, Any], Any]) -> Shape:
    """`joined` gives the common dimension of two symbols."""
    if len(shapes) == 1:
        return shapes[0]
    result: list[Any] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, dim in enumerate(shape, len(result) - len(shape)):
            other = result[axis]
            if dim is other or is_one(dim):
                continue
            if is_one(other):
                result[axis] = dim
            elif differ(dim, other):
                raise OpValueError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast")
            elif is_known(dim):
                result[axis] = dim
            elif other is not None and not is_known(other):
                result[axis] = joined(other, dim)
    return tuple(result)


def reshaped(old: Shape, new: Shape) -> Shape:
    """`new`, with any -1 replaced by the size that it stands for."""
    free = [axis for axis, dim in enumerate(new) if is_known(dim) and dim < 0]
    fits = len(free) < 2 and all(new[axis] == -1 and not is_empty(new) for axis in free)
    if fits and all(map(is_known, (*old, *new))):
        result = replaced(new, free[0], math.prod(old) // -math.prod(new)) if free else new
        if math.prod(result) == math.prod(old):
            return result
    elif fits:
        return replaced(new, free[0], 0 if is_empty(old) else None) if free else new
    raise OpValueError(f"an array of shape {old} cannot take the shape {new}")
