"""Reading and writing elements by their indices. An index out of range fails the test."""

from __future__ import annotations

import numpy as np

from unified_ops.testing.simulator.declaration import require
from unified_ops.testing.simulator.operators._rules import (
    F3,
    INDICES,
    NUMBERS,
    REAL,
    Value,
    are_like,
    axis_of,
    composite,
    converted,
    has_dtype,
    has_rank,
    has_shape,
    resized,
)

LIBRARY = "libopapi_nn.so"


def _in_range(index: Value, size: int, negative: bool = False) -> Value:
    least = -size if negative else 0
    require(((index >= least) & (index < size)).all(), "an index is out of range")
    return index


def _take(x: Value, dim: int, index: Value, out: Value) -> None:
    x = np.atleast_1d(x)
    out[...] = np.take(x, _in_range(index, x.shape[dim], negative=True), dim).reshape(out.shape)


index_select = composite("aclnnIndexSelect", "CT self, int64_t dim, CT index, T out!")(_take)
take = composite("aclnnGatherV2", "CT self, int64_t dim, CT index, T out!")(_take)


def _check_take(x: Value, dim: int, index: Value, out: Value, sizes: tuple[int, ...]) -> None:
    has_dtype(NUMBERS, self=x)
    has_dtype(INDICES, index=index)
    has_dtype(x.dtype, out=out)
    if x.ndim:
        has_shape(resized(x, dim, *sizes), out=out)


index_select.limits(lambda x, dim, index, out: _check_take(x, dim, index, out, (index.numel,)))
take.limits(lambda x, dim, index, out: _check_take(x, dim, index, out, index.shape))


@composite("aclnnEmbedding", "CT weight, CT indices, CT out!")
def embedding(weight: Value, indices: Value, out: Value) -> None:
    out[...] = weight[_in_range(indices, len(weight))]


embedding.limits(lambda weight, indices, out: _check_take(weight, 0, indices, out, indices.shape))


@composite(
    "aclnnEmbeddingDenseBackward",
    "CT grad, CT indices, uint64_t numWeights, uint64_t paddingIdx, bool scaleGradByFreq, CT out!",
)
def embedding_backward(
    grad: Value, indices: Value, count: int, padding: int, by_frequency: bool, out: Value
) -> None:
    rows = _in_range(indices, count).ravel()
    out[...] = 0
    np.add.at(out, rows, grad.reshape(len(rows), out.shape[1]))
    if by_frequency:
        out /= np.maximum(np.bincount(rows, minlength=count), 1)[:, None]
    if 0 <= padding < count:
        out[padding] = 0


@embedding_backward.limits
def _(
    grad: Value, indices: Value, count: int, padding: int, by_frequency: bool, out: Value
) -> None:
    has_dtype(F3, grad=grad, out=out)
    has_dtype(INDICES, indices=indices)
    has_shape((count, grad.shape[-1]), out=out)
    require(indices.numel * grad.shape[-1] == grad.numel, "grad must have one row for each index")


def _along(x: Value, dim: int, index: Value) -> tuple[Value, ...]:
    """The places in `x` that `index` names along `dim`."""
    index = np.atleast_1d(index)
    places = list(np.indices(index.shape, sparse=True))
    places[dim] = _in_range(index, np.atleast_1d(x).shape[dim])
    return tuple(places)


def _check_along(x: Value, dim: int, index: Value) -> None:
    has_dtype(REAL, self=x)
    has_dtype(INDICES, index=index)
    axis = axis_of(dim, x)
    if index.numel and max(x.ndim, index.ndim) > 1:
        has_rank(x.ndim, x.ndim, index=index)
        fits = all(i == axis or size <= x.shape[i] for i, size in enumerate(index.shape))
        require(fits, f"index has shape {index.shape}, which exceeds that of self, {x.shape}")


@composite("aclnnGather", "CT self, const int64_t dim, CT index, T out!")
def gather(x: Value, dim: int, index: Value, out: Value) -> None:
    if index.size:
        out[...] = np.atleast_1d(x)[_along(x, dim, index)].reshape(out.shape)


@gather.limits
def _(x: Value, dim: int, index: Value, out: Value) -> None:
    _check_along(x, dim, index)
    has_dtype(x.dtype, out=out)
    has_shape(index.shape, out=out)


def _scatter(
    x: Value, dim: int, index: Value, source: Value, reduce: int, out: Value = None
) -> None:
    """`reduce` is 0 to replace, 1 to add and 2 to multiply. With no `out`, `x` is written."""
    if out is not None:
        out[...] = x
    target, source = np.atleast_1d(x if out is None else out), converted(source, x.dtype)
    if not index.size:
        return
    if source.ndim:
        source = source[tuple(map(slice, index.shape))]
    if reduce:
        (np.add if reduce == 1 else np.multiply).at(target, _along(x, dim, index), source)
    else:
        target[_along(x, dim, index)] = source


def _check_scatter(
    x: Value, dim: int, index: Value, source: Value, reduce: int, out: Value = None
) -> None:
    _check_along(x, dim, index)
    are_like(x, out=out)
    require(reduce in (0, 1, 2), f"reduce is {reduce}, but must be 0, 1 or 2")
    if not np.isscalar(source):
        has_dtype(x.dtype, src=source)
        fits = all(have >= want for have, want in zip(source.shape, index.shape, strict=False))
        require(fits, f"src has shape {source.shape}, but index has the larger {index.shape}")


_WHERE = "int64_t dim, CT index"
scatters = [
    composite(name, text, aliases=True, check=_check_scatter)(_scatter)
    for name, text in (
        ("aclnnScatter", f"CT self, {_WHERE}, CT src, int64_t reduce, T out!"),
        ("aclnnScatterValue", f"CT self, {_WHERE}, CS value, int64_t reduce, T out!"),
        ("aclnnInplaceScatter", f"T selfRef!, {_WHERE}, CT src, int64_t reduce"),
        ("aclnnInplaceScatterValue", f"T selfRef!, {_WHERE}, CS value, int64_t reduce"),
    )
]


@composite("aclnnScatterAdd", f"CT self, {_WHERE}, CT src, T out!", aliases=True)
def scatter_add(x: Value, dim: int, index: Value, source: Value, out: Value) -> None:
    _scatter(x, dim, index, source, 1, out)


scatter_add.limits(lambda x, dim, index, src, out: _check_scatter(x, dim, index, src, 1, out))


@composite("aclnnIndexAdd", f"CT self, const {_WHERE}, CT source, CS alpha, T out!", aliases=True)
def index_add(x: Value, dim: int, index: Value, source: Value, alpha: Value, out: Value) -> None:
    out[...] = x
    target, rows = (np.moveaxis(np.atleast_1d(each), dim, 0) for each in (out, source))
    np.add.at(target, _in_range(index, len(target)).ravel(), converted(alpha * rows, out.dtype))


@index_add.limits
def _(x: Value, dim: int, index: Value, source: Value, alpha: Value, out: Value) -> None:
    _check_rows(x, dim, index, source)
    are_like(x, out=out)


@composite("aclnnInplaceIndexCopy", f"T selfRef!, {_WHERE}, CT source")
def index_copy(x: Value, dim: int, index: Value, source: Value) -> None:
    target, rows = (np.moveaxis(np.atleast_1d(each), dim, 0) for each in (x, source))
    target[_in_range(index, len(target)).ravel()] = rows


@index_copy.limits
def _check_rows(x: Value, dim: int, index: Value, source: Value) -> None:
    has_dtype(REAL, self=x)
    has_dtype(INDICES, index=index)
    has_dtype(x.dtype, source=source)
    if x.ndim:
        has_shape(resized(x, dim, index.numel), source=source)


def _fill_rows(x: Value, dim: int, index: Value, value: Value, out: Value = None) -> None:
    if out is not None:
        out[...] = x
    target = np.moveaxis(np.atleast_1d(x if out is None else out), dim, 0)
    target[_in_range(index, len(target), negative=True).ravel()] = converted(value, x.dtype)


def _check_fill(x: Value, dim: int, index: Value, value: Value, out: Value = None) -> None:
    has_dtype(REAL, self=x)
    has_dtype(INDICES, index=index)
    are_like(x, out=out)
    axis_of(dim, x)


index_fills = [
    composite(name, text, check=_check_fill)(_fill_rows)
    for name, text in (
        ("aclnnIndexFill", f"CT self, {_WHERE}, CS value, T out!"),
        ("aclnnInplaceIndexFill", f"T selfRef!, {_WHERE}, CS value"),
    )
]


def _subscript(x: Value, indices: list[Value]) -> tuple[Value, ...]:
    """Convert `indices` to a NumPy subscript. An empty vector selects a whole dimension."""
    parts: list[Value] = []
    axis = 0
    for index in indices:
        if index.dtype == bool and index.shape != (0,):
            parts.append(index)
            axis += index.ndim
        else:
            whole = index.shape == (0,)
            parts.append(slice(None) if whole else _in_range(index, x.shape[axis], negative=True))
            axis += 1
    return tuple(parts)


def _check_subscript(x: Value, indices: list[Value], **values: Value) -> None:
    has_dtype(REAL, self=x)
    has_dtype(x.dtype, **values)
    require(len(indices) <= x.ndim, f"{len(indices)} indices are too many for rank {x.ndim}")
    for index in indices:
        if index.numel:
            has_dtype((*INDICES, "bool"), indices=index)


@composite("aclnnIndex", "CT self, CL indices, T out!")
def read_at(x: Value, indices: list[Value], out: Value) -> None:
    if out.size:
        found = x[_subscript(x, indices)]
        require(found.shape == out.shape, f"out has shape {out.shape}, not {found.shape}")
        out[...] = found


read_at.limits(lambda x, indices, out: _check_subscript(x, indices, out=out))


@composite(
    "aclnnIndexPutImpl",
    "T selfRef!, CL indices, CT values, const bool accumulate, const bool unsafe",
)
def write_at(x: Value, indices: list[Value], values: Value, accumulate: bool, _: bool) -> None:
    if not any(index.size for index in indices):
        return
    if accumulate:
        np.add.at(x, _subscript(x, indices), values)
    else:
        x[_subscript(x, indices)] = values


write_at.limits(lambda x, indices, values, *flags: _check_subscript(x, indices, values=values))


def _coordinates(x: Value, indices: Value, negative: bool) -> tuple[Value, ...]:
    columns = np.moveaxis(indices, -1, 0)
    return tuple(_in_range(each, x.shape[axis], negative) for axis, each in enumerate(columns))


def _check_coordinates(x: Value, indices: Value, **parts: Value) -> None:
    has_dtype(INDICES, indices=indices)
    has_rank(1, 8, indices=indices)
    has_dtype(x.dtype, **parts)
    has_shape(indices.shape[:-1] + x.shape[indices.shape[-1] :], **parts)


@composite("aclnnGatherNd", "CT self, CT indices, bool negativeIndexSupport, T out!")
def gather_nd(x: Value, indices: Value, negative: bool, out: Value) -> None:
    out[...] = x[_coordinates(x, indices, negative)]


@composite("aclnnScatterNd", "CT data, CT indices, CT updates, T out!", aliases=True)
def scatter_nd(x: Value, indices: Value, updates: Value, out: Value) -> None:
    out[...] = x
    out[_coordinates(x, indices, negative=False)] = updates


@composite("aclnnScatterNdUpdate", "T varRef!, CT indices, CT updates")
def update_nd(x: Value, indices: Value, updates: Value) -> None:
    x[_coordinates(x, indices, negative=False)] = updates


gather_nd.limits(lambda x, indices, negative, out: _check_coordinates(x, indices, out=out))
update_nd.limits(lambda x, indices, updates: _check_coordinates(x, indices, updates=updates))


@scatter_nd.limits
def _(x: Value, indices: Value, updates: Value, out: Value) -> None:
    _check_coordinates(x, indices, updates=updates)
    are_like(x, out=out)


@composite("aclnnOneHot", "CT self, int numClasses, CT onValue, CT offValue, int64_t axis, T out!")
def one_hot(x: Value, classes: int, on: Value, off: Value, axis: int, out: Value) -> None:
    hot = np.moveaxis(x[..., None] == np.arange(classes), -1, axis)
    out[...] = np.where(hot, on.item(), off.item())


@one_hot.limits
def _(x: Value, classes: int, on: Value, off: Value, axis: int, out: Value) -> None:
    has_dtype(INDICES, self=x)
    place = axis_of(axis, out)
    has_shape((*x.shape[:place], classes, *x.shape[place:]), out=out)
