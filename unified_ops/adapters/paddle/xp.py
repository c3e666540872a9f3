"""The `xp` of references and backwards, in Paddle's eager ops."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import paddle
from paddle import _C_ops

from unified_ops.adapters import facade
from unified_ops.adapters.paddle import array
from unified_ops.adapters.paddle.array import Array, apply, ask, cast, filled, unwrap, wrap
from unified_ops.adapters.paddle.tensors import OUR_DTYPES
from unified_ops.core import namespace
from unified_ops.core.errors import OpValueError


class _Operators:
    """`xp.ops`, or a name under it: the facade, taking and giving arrays."""

    def __init__(self, target: Any) -> None:
        self.__target = target

    def __getattr__(self, name: str) -> _Operators:
        return _Operators(getattr(self.__target, name))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        named = {name: unwrap(value) for name, value in kwargs.items()}
        return wrap(self.__target(*unwrap(args), **named))


def _elementwise(function: Callable[..., Any], floating: bool = False) -> Any:
    return staticmethod(functools.partial(apply, function, floating=floating))


def _question(function: Callable[..., Any]) -> Any:
    return staticmethod(functools.partial(ask, function))


def _rounding(function: Callable[..., Any]) -> Any:
    def rounded(x: Any) -> Array:
        return apply(function, x) if OUR_DTYPES[x.dtype].is_floating else wrap(x)

    return staticmethod(rounded)


def _axes(axis: Any, ndim: int) -> list[int]:
    axes = range(ndim) if axis is None else [axis] if isinstance(axis, int) else axis
    if not all(-ndim <= each < ndim for each in axes):
        raise OpValueError(f"the axis {axis} is out of range for {ndim} dimensions")
    return [each % ndim for each in axes]


def _reduce(function: Callable[..., Any], x: Any, axis: Any, keepdims: bool, unit: Any) -> Any:
    """`unit` is the result for no elements."""
    axes = _axes(axis, x.ndim)
    if not axes:  # To Paddle, no axes are all axes.
        return x
    if 0 not in x.shape:
        return function(x, axis=axes, keepdim=keepdims)
    shape = [1 if i in axes else dim for i, dim in enumerate(x.shape) if keepdims or i not in axes]
    if unit is None and 0 not in shape:
        raise OpValueError(f"an array of shape {tuple(x.shape)} has no extreme along {axis}")
    return filled(shape, unit or 0, x.dtype, x.place)


def _reduction(function: Callable[..., Any], unit: Any = None) -> Any:
    def reduce(x: Any, *, axis: Any = None, keepdims: bool = False) -> Array:
        return apply(lambda x: _reduce(function, x, axis, keepdims, unit), x)

    return staticmethod(reduce)


def _truth_reduction(function: Callable[..., Any], unit: bool) -> Any:
    def reduce(x: Any, *, axis: Any = None, keepdims: bool = False) -> Array:
        return Array(_reduce(function, cast(unwrap(x), paddle.bool), axis, keepdims, unit))

    return staticmethod(reduce)


def _summand(x: Any, dtype: Any) -> Any:
    ours = OUR_DTYPES[x.dtype]
    if dtype is None and (ours.is_integer or ours == "bool"):
        dtype = paddle.int64
    return x if dtype is None else cast(unwrap(x), dtype)


def _positions(indices: Any, size: int) -> Any:
    indices = cast(unwrap(indices), paddle.int64)
    return paddle.where(indices < 0, indices + size, indices)


class Namespace:
    """The functions of `xp`. Those that create an array do so on `place`."""

    bool, uint8, int8, int16 = paddle.bool, paddle.uint8, paddle.int8, paddle.int16
    int32, int64, float16, bfloat16 = paddle.int32, paddle.int64, paddle.float16, paddle.bfloat16
    float32, float64 = paddle.float32, paddle.float64
    complex64, complex128 = paddle.complex64, paddle.complex128
    e, inf, nan, pi = math.e, math.inf, math.nan, math.pi

    def __init__(self, place: Any) -> None:
        self._place = place

    def placed(self, tensor: Any) -> Any:
        """`tensor` on this place. An op with no kernel for the device may leave it on the host."""
        return tensor if tensor.place._equals(self._place) else tensor._copy_to(self._place, True)

    @property
    def ops(self) -> Any:
        return _Operators(facade.operators("paddle"))

    def asarray(self, obj: Any, *, dtype: Any = None, copy: Any = None) -> Array:
        if isinstance(obj, Array | paddle.Tensor):
            return self.astype(obj, obj.dtype if dtype is None else dtype)
        data = np.asarray(obj)
        if dtype is None and data.dtype == np.float64:
            dtype = paddle.float32
        tensor = paddle.to_tensor(data, place=self._place)
        return Array(tensor if dtype is None else cast(tensor, dtype))

    def arange(self, start: Any, stop: Any = None, step: Any = 1, *, dtype: Any = None) -> Array:
        return self.asarray(np.arange(start, stop, step), dtype=dtype)

    def full(self, shape: Any, fill_value: Any, *, dtype: Any = None) -> Array:
        dtype = array.scalar_dtype(fill_value) if dtype is None else dtype
        dims = (shape,) if isinstance(shape, int) else shape
        return Array(self.placed(filled(dims, fill_value, dtype, self._place)))

    def zeros(self, shape: Any, *, dtype: Any = None) -> Array:
        return self.full(shape, 0.0, dtype=dtype)

    def ones(self, shape: Any, *, dtype: Any = None) -> Array:
        return self.full(shape, 1.0, dtype=dtype)

    def full_like(self, x: Any, fill_value: Any, *, dtype: Any = None) -> Array:
        return self.full(x.shape, fill_value, dtype=x.dtype if dtype is None else dtype)

    def zeros_like(self, x: Any, *, dtype: Any = None) -> Array:
        return self.full_like(x, 0, dtype=dtype)

    def ones_like(self, x: Any, *, dtype: Any = None) -> Array:
        return self.full_like(x, 1, dtype=dtype)

    def tril(self, x: Any, *, k: int = 0) -> Array:
        return apply(lambda x: paddle.tril(x, k), x)

    def triu(self, x: Any, *, k: int = 0) -> Array:
        return apply(lambda x: paddle.triu(x, k), x)

    def astype(self, x: Any, dtype: Any, *, copy: Any = True) -> Array:
        return Array(cast(unwrap(x), dtype))

    def finfo(self, kind: Any) -> Any:
        return paddle.finfo(getattr(kind, "dtype", kind))

    def iinfo(self, kind: Any) -> Any:
        return paddle.iinfo(getattr(kind, "dtype", kind))

    def isdtype(self, dtype: Any, kind: Any) -> builtins.bool:
        return namespace.is_kind(OUR_DTYPES, dtype, kind)

    abs, sign, square = map(_elementwise, (paddle.abs, paddle.sign, paddle.square))
    maximum, minimum = map(_elementwise, (paddle.maximum, paddle.minimum))
    exp, expm1, log, log1p, sqrt, sin, cos, tanh, erf = (
        _elementwise(getattr(paddle, name), floating=True)
        for name in ("exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tanh", "erf")
    )
    floor, ceil, round = map(_rounding, (paddle.floor, paddle.ceil, paddle.round))
    isnan, isinf, isfinite = map(_question, (paddle.isnan, paddle.isinf, paddle.isfinite))
    logical_and, logical_or = map(_question, (paddle.logical_and, paddle.logical_or))
    logical_not = _question(paddle.logical_not)
    pow, matmul = staticmethod(array.power), staticmethod(array.matmul)

    def clip(self, x: Any, min: Any = None, max: Any = None) -> Array:
        x = wrap(x) if min is None else self.where(wrap(x) < min, min, x)
        return x if max is None else self.where(x > max, max, x)

    def where(self, condition: Any, x1: Any, x2: Any) -> Array:
        if not any(isinstance(x, Array | paddle.Tensor) for x in (x1, x2)):
            x1 = self.full((), x1)
        shape = np.broadcast_shapes(*(tuple(getattr(x, "shape", ())) for x in (condition, x1, x2)))

        def select(*tensors: Any) -> Any:
            spread = (self.broadcast_to(x, shape).tensor for x in (condition, *tensors))
            return _C_ops.where(*spread)

        return apply(select, x1, x2)

    max, min = map(_reduction, (paddle.amax, paddle.amin))
    mean = _reduction(paddle.mean, math.nan)
    any, all = _truth_reduction(paddle.any, False), _truth_reduction(paddle.all, True)

    def sum(
        self, x: Any, *, axis: Any = None, dtype: Any = None, keepdims: builtins.bool = False
    ) -> Array:
        return apply(
            lambda x: self.placed(_reduce(paddle.sum, x, axis, keepdims, 0)), _summand(x, dtype)
        )

    def argmax(self, x: Any, *, axis: int | None = None, keepdims: builtins.bool = False) -> Array:
        return ask(lambda x: paddle.argmax(x, axis=axis, keepdim=keepdims), x)

    def cumulative_sum(
        self,
        x: Any,
        *,
        axis: int | None = None,
        dtype: Any = None,
        include_initial: builtins.bool = False,
    ) -> Array:
        (axis,) = _axes(axis or 0, x.ndim)
        sums = apply(lambda x: paddle.cumsum(x, axis=axis), _summand(x, dtype))
        if not include_initial:
            return sums
        initial = self.zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :]), dtype=sums.dtype)
        return self.concat([initial, sums], axis=axis)

    def reshape(self, x: Any, shape: Sequence[int], *, copy: Any = None) -> Array:
        if 0 in x.shape:  # To Paddle, a 0 in `shape` means "as before".
            empty = np.empty(x.shape, np.int8).reshape(shape)
            return self.zeros(empty.shape, dtype=x.dtype)
        return Array(_C_ops.reshape(unwrap(x), list(shape)))

    def permute_dims(self, x: Any, axes: Sequence[int]) -> Array:
        return Array(paddle.transpose(unwrap(x), _axes(axes, x.ndim)))

    def moveaxis(self, x: Any, source: Any, destination: Any) -> Array:
        moved = dict(zip(_axes(destination, x.ndim), _axes(source, x.ndim), strict=True))
        rest = (axis for axis in range(x.ndim) if axis not in moved.values())
        return self.permute_dims(x, [moved[i] if i in moved else next(rest) for i in range(x.ndim)])

    def matrix_transpose(self, x: Any) -> Array:
        return self.moveaxis(x, -1, -2)

    def expand_dims(self, x: Any, axis: int = 0) -> Array:
        (axis,) = _axes(axis, x.ndim + 1)
        return self.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))

    def squeeze(self, x: Any, axis: Any) -> Array:
        axes = _axes(axis, x.ndim)
        return self.reshape(x, [dim for i, dim in enumerate(x.shape) if i not in axes])

    def broadcast_to(self, x: Any, shape: Sequence[int]) -> Array:
        if tuple(x.shape) == tuple(shape):
            return wrap(x)
        if 0 in shape:
            return self.zeros(shape, dtype=x.dtype)
        return apply(lambda x: paddle.expand(x, list(shape)), x)

    def concat(self, arrays: Sequence[Any], *, axis: int | None = 0) -> Array:
        if axis is None:
            arrays, axis = [self.reshape(x, (-1,)) for x in arrays], 0
        if arrays[0].ndim > array.MOST_SLICED:  # The gradient slices.
            (axis,) = _axes(axis, arrays[0].ndim)
            shape = np.concatenate([np.empty(x.shape, "V0") for x in arrays], axis).shape
            flat = [self.reshape(x, array.around(x.shape, axis)) for x in arrays]
            return self.reshape(self.concat(flat, axis=1), shape)
        dtype = functools.reduce(array.promote, (x.dtype for x in arrays))
        return Array(paddle.concat([cast(unwrap(x), dtype) for x in arrays], axis=axis))

    def stack(self, arrays: Sequence[Any], *, axis: int = 0) -> Array:
        return self.concat([self.expand_dims(x, axis) for x in arrays], axis=axis)

    def repeat(self, x: Any, repeats: int, *, axis: int | None = None) -> Array:
        if axis is None:
            x, axis = self.reshape(x, (-1,)), 0
        (axis,) = _axes(axis, x.ndim)
        before, size, after = array.around(x.shape, axis)
        rows = self.reshape(x, (before, size, 1, after))
        copies = self.broadcast_to(rows, (before, size, repeats, after))
        return self.reshape(copies, (*x.shape[:axis], size * repeats, *x.shape[axis + 1 :]))

    def flip(self, x: Any, *, axis: Any = None) -> Array:
        return apply(lambda x: paddle.flip(x, _axes(axis, x.ndim)), x)

    def argsort(
        self, x: Any, *, axis: int = -1, descending: builtins.bool = False, stable: Any = True
    ) -> Array:
        return ask(lambda x: paddle.argsort(x, axis=axis, descending=descending, stable=True), x)

    def sort(
        self, x: Any, *, axis: int = -1, descending: builtins.bool = False, stable: Any = True
    ) -> Array:
        return self.take_along_axis(x, self.argsort(x, axis=axis, descending=descending), axis=axis)

    def take(self, x: Any, indices: Any, *, axis: int | None = None) -> Array:
        (axis,) = _axes(axis or 0, x.ndim)
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        if 0 in shape:
            return self.zeros(shape, dtype=x.dtype)
        positions = _positions(self.reshape(indices, (-1,)), x.shape[axis])
        return self.reshape(apply(lambda x: paddle.index_select(x, positions, axis), x), shape)

    def take_along_axis(self, x: Any, indices: Any, *, axis: int = -1) -> Array:
        (axis,) = _axes(axis, x.ndim)
        if 0 in indices.shape:
            return self.zeros(indices.shape, dtype=x.dtype)
        positions = _positions(indices, x.shape[axis])
        return apply(lambda x: paddle.take_along_axis(x, positions, axis), x)

    def scatter(
        self, x: Any, indices: Any, values: Any, *, axis: int = 0, accumulate: builtins.bool = False
    ) -> Array:
        (axis,) = _axes(axis, x.ndim)
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        if 0 in shape:
            return wrap(x)
        positions = _positions(indices, x.shape[axis])

        def put(target: Any, rows: Any) -> Any:
            if accumulate:
                return paddle.scatter_nd_add(target, positions.unsqueeze(1), rows)
            return paddle.scatter(target, positions, rows)

        rows = self.broadcast_to(self.asarray(values, dtype=x.dtype), shape)
        result = apply(put, self.moveaxis(x, axis, 0), self.moveaxis(rows, axis, 0))
        return self.moveaxis(result, 0, axis)
