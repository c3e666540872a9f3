"""`x[index]`, in terms of slices with a positive step, flips and `take`."""

from __future__ import annotations

import math
import numbers
from typing import Any

from unified_ops.core.errors import OpIndexError, OpNotImplementedError, describe
from unified_ops.core.shapes.dims import is_known
from unified_ops.core.xp import shapes


def indexed(xp: Any, x: Any, index: Any) -> Any:
    parts = [_part(xp, each) for each in (index if isinstance(index, tuple) else (index,))]
    has_arrays = any(hasattr(each, "shape") for each in parts)
    axis, picked, dims = 0, {}, []
    for part in _without_ellipsis(parts, x.ndim):
        if part is None:
            dims.append(1)
            continue
        size = x.shape[axis]
        if type(part) is slice:
            x = _sliced(xp, x, axis, part)
        elif is_known(part) and is_known(size) and not -size <= part < size:
            raise OpIndexError(f"the index {part} is out of range for a dimension of {size}")
        elif has_arrays:
            picked[len(dims)] = xp.asarray(part)
        elif is_known(part) and is_known(size):
            x = _sliced(xp, x, axis, slice(part % size, part % size + 1))
        else:
            x = xp.take(x, xp.reshape(xp.asarray(part), (1,)), axis=axis)
        if type(part) is slice or has_arrays:
            dims.append(x.shape[axis])
        axis += 1
    x = xp.reshape(x, dims)
    if not picked:
        return x
    places = [at for at, each in enumerate(parts) if not _is_basic(each)]
    return _picked(xp, x, picked, together=places[-1] - places[0] < len(places))


def _is_basic(part: Any) -> bool:
    return part is None or part is ... or type(part) is slice


def _part(xp: Any, part: Any) -> Any:
    if _is_basic(part) or isinstance(part, xp._primitives.symbols):
        return part
    if isinstance(part, numbers.Integral) and not isinstance(part, bool):
        return int(part)
    array = xp.asarray(part)
    if array.kind == "bool":
        raise OpNotImplementedError("xp takes no mask as an index. Use xp.where")
    if not array.kind.is_integer:
        raise OpIndexError(f"an index must hold integers, got {describe(part)} of {array.kind}")
    return array


def _without_ellipsis(parts: list[Any], ndim: int) -> list[Any]:
    ellipses = [at for at, each in enumerate(parts) if each is ...]
    missing = ndim - sum(each is not None and each is not ... for each in parts)
    if missing < 0 or len(ellipses) > 1:
        raise OpIndexError(f"the index {tuple(parts)} does not fit an array of {ndim} dimensions")
    at = ellipses[0] if ellipses else len(parts)
    return [*parts[:at], *[slice(None)] * missing, *parts[at + 1 :]]


def _sliced(xp: Any, x: Any, axis: int, part: slice) -> Any:
    start, stop = (
        each if each is None or isinstance(each, xp._primitives.symbols) else each.__index__()
        for each in (part.start, part.stop)
    )
    step = 1 if part.step is None else part.step.__index__()
    if step == 0:
        raise OpIndexError("the step of a slice cannot be 0")
    if step < 0:
        start, stop = (None if each is None else -1 - each for each in (start, stop))
        x, step = xp.flip(x, axis=axis), -step
    size, length = x.shape[axis], None
    if start is None and stop is None and step == 1:
        return x
    if is_known(size) and all(each is None or is_known(each) for each in (start, stop)):
        start, stop, _ = slice(start, stop, step).indices(size)
        length = len(range(start, stop, step))
        if length == size:
            return x
    shape = shapes.replaced(x.shape, axis, length)
    if x.ndim > xp._primitives.most_sliced:
        rows = _sliced(xp, xp.reshape(x, shapes.around(x.shape, axis)), 1, slice(start, stop, step))
        return xp.reshape(rows, shapes.replaced(shape, axis, rows.shape[1]))
    return xp._moved(xp._primitives.slice, x, shape, x.shape, axis, slice(start, stop, step))


def _picked(xp: Any, x: Any, indices: dict[int, Any], together: bool) -> Any:
    """Index `x` with arrays.

    As in NumPy, their shape comes first unless they are adjacent (`together`).
    """
    axes = tuple(indices)
    if len(axes) == 1:
        return xp.take(x, indices[axes[0]], axis=axes[0])
    total = math.prod(x.shape[axis] for axis in axes)
    flat, inside = 0, True
    for axis, index in indices.items():
        positions = xp._positions(index, x.shape[axis])
        flat = positions + flat * x.shape[axis]
        inside = (positions < x.shape[axis]) & inside
    front = xp.moveaxis(x, axes, tuple(range(len(axes))))
    rows = xp.reshape(front, (total, *front.shape[len(axes) :]))
    # An index beyond its own dimension must stay out of range, so that `take` refuses it.
    chosen = xp.where(inside, flat, total)
    found, new = xp.take(rows, chosen, axis=0), range(chosen.ndim)
    return xp.moveaxis(found, tuple(new), tuple(axes[0] + i for i in new)) if together else found
