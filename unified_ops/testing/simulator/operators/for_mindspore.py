"""Operators that only MindSpore's own ops call: one ACLNN function, and some legacy operators."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from unified_ops.testing.simulator.declaration import Operator, require
from unified_ops.testing.simulator.legacy import AnyCall
from unified_ops.testing.simulator.operators._rules import (
    F3,
    INDICES,
    Value,
    composite,
    has_dtype,
    has_shape,
)


def _places(x: Value, indices: Value) -> tuple[Value, ...]:
    """The last dimension of `indices` holds the leading coordinates of a part of `x`."""
    inside = (indices >= 0) & (indices < x.shape[: indices.shape[-1]])
    require(inside.all(), f"an index is out of range for the shape {x.shape}")
    return tuple(np.moveaxis(indices, -1, 0))


@composite("aclnnTfScatterAdd", "T varRef!, CT indices, CT updates")
def scatter_add(x: Value, indices: Value, updates: Value) -> None:
    np.add.at(x, _places(x, indices), updates)


@scatter_add.limits
def _(x: Value, indices: Value, updates: Value) -> None:
    has_dtype((*F3, "int32", "int8", "uint8"), varRef=x)
    has_dtype(INDICES, indices=indices)
    has_dtype(x.dtype, updates=updates)
    require(indices.ndim >= 2, "only coordinates, in indices of rank 2 or more, are simulated")
    has_shape((*indices.shape[:-1], *x.shape[indices.shape[-1] :]), updates=updates)


def _legacy(name: str, formula: Callable[..., Value], written: int = 0) -> Operator:
    """Declare a legacy operator. `formula` gets the inputs, and the integer attributes by keyword.

    It returns a result, or a tuple of results. The first `written` outputs must be the same memory
    as the first inputs.
    """

    def maths(inputs: list[Value], attributes: dict[str, Value], outputs: list[Value]) -> None:
        results = formula(*inputs, **{k: v for k, v in attributes.items() if isinstance(v, int)})
        for out, y in zip(outputs, results if type(results) is tuple else [results], strict=True):
            # MindSpore may describe one number as a vector.
            fits = np.shape(y) == out.shape or np.size(y) == out.size == 1
            require(fits, f"an output has shape {out.shape}, but must have {np.shape(y)}")
            out[...] = np.reshape(y, out.shape)

    operator = AnyCall(name, maths)

    @operator.limits
    def _(inputs: list[Value], attributes: dict[str, Value], outputs: list[Value]) -> None:
        for x, out in zip(inputs[:written], outputs[:written], strict=True):
            require(x.address == out.address, "an output must be the input that is written")

    return operator


def _reduction(function: Callable[..., Value]) -> Callable[..., Value]:
    def reduce(x: Value, axes: Value, keep_dims: int = 0, noop_with_empty_axes: int = 1) -> Value:
        require(axes.size or not x.ndim, "empty axes are not simulated")
        return function(x, tuple(axes.ravel()) if x.ndim else (), keepdims=bool(keep_dims))

    return reduce


def _parts(begin: Value, end: Value, steps: Value, **masks: int) -> tuple[Value, ...]:
    """Bit i of each mask is about entry i of the bounds."""
    parts: list[Value] = []
    for i, (start, stop, step) in enumerate(zip(begin, end, steps, strict=True)):
        chosen = {name.removesuffix("_mask") for name, mask in masks.items() if mask >> i & 1}
        if chosen & {"ellipsis", "new_axis"}:
            parts.append(... if "ellipsis" in chosen else None)
        elif "shrink_axis" in chosen:
            parts.append(start)
        else:
            first, last = None if "begin" in chosen else start, None if "end" in chosen else stop
            parts.append(slice(first, last, step))
    return tuple(parts)


def _unsliced(
    shape: Value, begin: Value, end: Value, steps: Value, y: Value, **masks: int
) -> Value:
    x = np.zeros(shape, y.dtype)
    x[_parts(begin, end, steps, **masks)] = y
    return x


def _updated(x: Value, indices: Value, updates: Value) -> Value:
    result = x.copy()
    result[_places(x, indices)] = updates
    return result


def _scattered(indices: Value, updates: Value, shape: Value) -> Value:
    result = np.zeros(shape, updates.dtype)
    np.add.at(result, _places(result, indices), updates)
    return result


def _segment_sums(x: Value, segments: Value, count: Value, **_: int) -> Value:
    return _scattered(segments[..., None], x, (count.item(), *x.shape[segments.ndim :]))


def _gathered(x: Value, indices: Value, axis: Value, batch_dims: int = 0, **_: int) -> Value:
    require(batch_dims == 0, "batch_dims is not simulated")
    return np.take(x, indices, axis.item())


def _sorted(x: Value, axis: int = -1, descending: int = 0, stable: int = 0) -> Value:
    order = np.argsort(-x if descending else x, axis, kind="stable")
    return np.take_along_axis(x, order, axis), order


def _adam(x: Value, m: Value, v: Value, *rest: Value, use_nesterov: int = 0, **_: int) -> Value:
    require(not use_nesterov, "use_nesterov is not simulated")
    beta1_power, beta2_power, rate, beta1, beta2, epsilon, grad = rest
    m, v = beta1 * m + (1 - beta1) * grad, beta2 * v + (1 - beta2) * grad * grad
    step = rate * np.sqrt(1 - beta2_power) / (1 - beta1_power)
    return x - step * m / (np.sqrt(v) + epsilon), m, v


legacy = [
    _legacy("TensorMove", np.copy),
    _legacy("ZerosLike", np.zeros_like),
    _legacy("OnesLike", np.ones_like),
    _legacy("Sub", np.subtract),
    _legacy("RealDiv", np.divide),
    _legacy("AddN", lambda *terms, **_: sum(terms)),
    _legacy("SqrtGrad", lambda y, grad: grad / (2 * y)),
    _legacy("ReduceSum", _reduction(np.sum)),
    _legacy("ReduceMean", _reduction(np.mean)),
    _legacy("Slice", lambda x, starts, sizes: x[tuple(map(slice, starts, starts + sizes))]),
    _legacy("StridedSlice", lambda x, *bounds, **masks: x[_parts(*bounds, **masks)]),
    _legacy("StridedSliceGrad", _unsliced),
    _legacy("Pack", lambda *parts, axis=0, **_: np.stack(parts, axis)),
    _legacy("Unpack", lambda x, axis=0, **_: tuple(np.moveaxis(x, axis, 0))),
    _legacy("GatherV2", _gathered),
    _legacy("GatherNd", lambda x, indices, **_: x[_places(x, indices)]),
    _legacy("ScatterNd", _scattered),
    _legacy("TensorScatterUpdate", _updated),
    _legacy("UnsortedSegmentSum", _segment_sums),
    _legacy("Sort", _sorted),
    _legacy("Assign", lambda x, value, **_: value, written=1),
    _legacy("AssignAdd", lambda x, value, **_: x + value, written=1),
    _legacy("ApplyAdamD", _adam, written=3),
]
