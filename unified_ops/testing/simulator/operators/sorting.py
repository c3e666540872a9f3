"""Sorting, and the largest or smallest elements with their positions."""

from __future__ import annotations

import numpy as np

from unified_ops.testing.simulator.declaration import require
from unified_ops.testing.simulator.operators._rules import (
    F3,
    FLOATS,
    INDICES,
    INTEGERS,
    Value,
    axis_of,
    composite,
    has_dtype,
    has_shape,
    reduced_shape,
    resized,
)


def _order(x: Value, dim: int, descending: bool) -> np.ndarray:
    """Equal elements keep their order, and NaN is the largest."""
    if not descending:
        return np.argsort(x, dim, kind="stable")
    return x.shape[dim] - 1 - np.flip(np.argsort(np.flip(x, dim), dim, kind="stable"), dim)


def _first(
    x: Value, count: int | None, dim: int, descending: bool, values: Value, indices: Value
) -> None:
    x = np.atleast_1d(x)
    order = _order(x, dim, descending).swapaxes(0, dim)[:count].swapaxes(0, dim)
    values[...] = np.take_along_axis(x, order, dim).reshape(values.shape)
    indices[...] = order.reshape(indices.shape)


@composite(
    "aclnnSort", "CT self, bool stable, int64_t dim, bool descending, T valuesOut!, T indicesOut!"
)
def sort(x: Value, stable: bool, dim: int, descending: bool, values: Value, indices: Value) -> None:
    _first(x, None, dim, descending, values, indices)


@sort.limits
def _(x: Value, stable: bool, dim: int, descending: bool, values: Value, indices: Value) -> None:
    has_dtype((*F3, *INTEGERS, "bool"), self=x)
    has_dtype("int64", indicesOut=indices)
    has_shape(x.shape, valuesOut=values, indicesOut=indices)
    axis_of(dim, x)


@composite("aclnnArgsort", "CT self, int64_t dim, bool descending, T out!")
def argsort(x: Value, dim: int, descending: bool, out: Value) -> None:
    _first(x, None, dim, descending, np.empty_like(x), out)


@argsort.limits
def _(x: Value, dim: int, descending: bool, out: Value) -> None:
    has_dtype((*F3, *INTEGERS), self=x)
    has_dtype("int64", out=out)
    has_shape(x.shape, out=out)
    axis_of(dim, x)


@composite(
    "aclnnTopk",
    "CT self, int64_t k, int64_t dim, bool largest, bool sorted, T valuesOut!, T indicesOut!",
)
def top_k(
    x: Value, k: int, dim: int, largest: bool, _: bool, values: Value, indices: Value
) -> None:
    _first(x, k, dim, largest, values, indices)


@top_k.limits
def _(x: Value, k: int, dim: int, largest: bool, _: bool, values: Value, indices: Value) -> None:
    has_dtype((*FLOATS, *INTEGERS), self=x)
    has_dtype(x.dtype, valuesOut=values)
    has_dtype("int64", indicesOut=indices)
    size = (x.shape or (1,))[axis_of(dim, x)]
    require(0 <= k <= size, f"k is {k}, but dim {dim} has the size {size}")
    has_shape(resized(x, dim, k) if x.ndim else (), valuesOut=values, indicesOut=indices)


@composite("aclnnMaxDim", "CT self, int64_t dim, bool keepdim, T out!, T indices!")
def largest(x: Value, dim: int, keep: bool, out: Value, indices: Value) -> None:
    _first(x, 1, dim, True, out, indices)


@composite("aclnnMinDim", "CT self, int64_t dim, bool keepdim, T out!, T indices!")
def smallest(x: Value, dim: int, keep: bool, out: Value, indices: Value) -> None:
    # Do not use `_first`, because sorting would put NaN last.
    x = np.atleast_1d(x)
    out[...] = x.min(dim).reshape(out.shape)
    indices[...] = x.argmin(dim).reshape(out.shape)


@largest.limits
@smallest.limits
def _(x: Value, dim: int, keep: bool, out: Value, indices: Value) -> None:
    has_dtype((*F3, "int64", "bool"), self=x)
    has_dtype(x.dtype, out=out)
    has_dtype(INDICES, indices=indices)
    has_shape(reduced_shape(x, [dim], keep), out=out, indices=indices)
