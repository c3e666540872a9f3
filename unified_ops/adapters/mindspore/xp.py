"""The `xp` of references and backwards, in MindSpore's own ops.

Graph mode compiles this source, so it is a module of plain functions, in plain Python.
"""

import builtins
import math
from typing import Any

import mindspore
import numpy as np
from mindspore import ops as _ops

from unified_ops.adapters import facade
from unified_ops.adapters.mindspore.tensors import TENSORS
from unified_ops.core import namespace

ops = facade.operators("mindspore")
e, inf, nan, pi = math.e, math.inf, math.nan, math.pi
bool, uint8, int8, int16 = mindspore.bool_, mindspore.uint8, mindspore.int8, mindspore.int16
int32, int64, float16 = mindspore.int32, mindspore.int64, mindspore.float16
bfloat16, float32, float64 = mindspore.bfloat16, mindspore.float32, mindspore.float64
complex64, complex128 = mindspore.complex64, mindspore.complex128

logical_and, logical_not, logical_or = _ops.logical_and, _ops.logical_not, _ops.logical_or


def _widened(x: Any) -> Any:
    """The CPU has few kernels for bfloat16."""
    return _ops.cast(x, float32) if isinstance(x, mindspore.Tensor) and x.dtype == bfloat16 else x


def _unary(function: Any) -> Any:
    def apply(x: Any) -> Any:
        y = function(_widened(x))
        return y if y.dtype == bool else astype(y, x.dtype)

    return apply


def _binary(function: Any) -> Any:
    def apply(x1: Any, x2: Any) -> Any:
        like = x1 if isinstance(x1, mindspore.Tensor) else x2
        y = function(_widened(x1), _widened(x2))
        return astype(y, bfloat16) if like.dtype == bfloat16 else y

    return apply


abs, cos, erf, exp, expm1 = map(_unary, (_ops.abs, _ops.cos, _ops.erf, _ops.exp, _ops.expm1))
log, log1p, sin, sqrt = map(_unary, (_ops.log, _ops.log1p, _ops.sin, _ops.sqrt))
isfinite, isinf, isnan = map(_unary, (_ops.isfinite, _ops.isinf, _ops.isnan))
maximum, minimum, pow = map(_binary, (_ops.maximum, _ops.minimum, _ops.pow))


def _tanh(x: Any) -> Any:
    """On the CPU, MindSpore's own is right to four digits only."""
    negative = x < 0
    small = expm1(where(negative, x, -x) * 2)
    return where(negative, small, -small) / (small + 2)


tanh = _unary(_tanh)


@_ops.constexpr
def isdtype(dtype: Any, kind: Any) -> builtins.bool:
    return namespace.is_kind(TENSORS.our_dtypes, dtype, kind)


@_ops.constexpr
def _axes(axis: Any, ndim: int) -> tuple[int, ...]:
    axes = range(ndim) if axis is None else [axis] if isinstance(axis, int) else axis
    return tuple(each % ndim for each in axes)


@_ops.constexpr
def _moved(source: Any, destination: Any, ndim: int) -> tuple[int, ...]:
    return np.moveaxis(np.empty(range(ndim)), source, destination).shape


@_ops.constexpr
def _reduced(shape: Any, axis: Any, keepdims: builtins.bool) -> tuple[int, ...]:
    axes = _axes(axis, len(shape))
    return tuple(1 if i in axes else n for i, n in enumerate(shape) if keepdims or i not in axes)


@mindspore.jit_class
class _Limits:
    def __init__(self, bits: int, max: Any, min: Any, eps: float = 0, tiny: float = 0) -> None:
        self.bits, self.max, self.min, self.eps, self.smallest_normal = bits, max, min, eps, tiny


@_ops.constexpr
def _limits(dtype: Any) -> _Limits:
    ours = TENSORS.our_dtypes[dtype]
    if ours == "bfloat16":
        return _Limits(16, (2 - 2**-7) * 2.0**127, (2**-7 - 2) * 2.0**127, 2**-7, 2**-126)
    if ours.is_integer:
        return _Limits(ours.bits, np.iinfo(ours.name).max, np.iinfo(ours.name).min)
    found = np.finfo(ours.name)
    return _Limits(ours.bits, *map(float, (found.max, found.min, found.eps, found.tiny)))


def finfo(kind: Any) -> Any:
    return _limits(kind.dtype if isinstance(kind, mindspore.Tensor) else kind)


iinfo = finfo


def astype(x: Any, dtype: Any, *, copy: Any = True) -> Any:
    return x if x.dtype == dtype else _ops.cast(x, dtype)


def _scalar_dtype(value: Any) -> Any:
    if isinstance(value, builtins.bool):
        return bool
    return int64 if isinstance(value, int) else float32


def asarray(obj: Any, *, dtype: Any = None, copy: Any = None) -> Any:
    if isinstance(obj, mindspore.Tensor):
        return obj if dtype is None else astype(obj, dtype)
    if isinstance(obj, (int, float)):  # Graph mode has no union of types.
        return _ops.scalar_to_tensor(obj, _scalar_dtype(obj) if dtype is None else dtype)
    return mindspore.Tensor(obj, dtype=dtype)


def arange(start: Any, stop: Any = None, step: Any = 1, *, dtype: Any = None) -> Any:
    if stop is None:
        start, stop = 0, start
    if isinstance(start + stop + step, float):
        start, stop, step = start * 1.0, stop * 1.0, step * 1.0
    values = _ops.range(start, stop, step, 2**31 - 1)
    return values if dtype is None else astype(values, dtype)


def full(shape: Any, fill_value: Any, *, dtype: Any = None) -> Any:
    dims = (shape,) if isinstance(shape, int) else tuple(shape)
    dtype = _scalar_dtype(fill_value) if dtype is None else dtype
    wide = float32 if dtype == bfloat16 else dtype
    return astype(_ops.zeros(dims, wide) + asarray(fill_value, dtype=wide), dtype)


def zeros(shape: Any, *, dtype: Any = None) -> Any:
    return full(shape, 0.0, dtype=dtype)


def ones(shape: Any, *, dtype: Any = None) -> Any:
    return full(shape, 1.0, dtype=dtype)


def full_like(x: Any, fill_value: Any, *, dtype: Any = None) -> Any:
    return full(x.shape, fill_value, dtype=x.dtype if dtype is None else dtype)


def zeros_like(x: Any, *, dtype: Any = None) -> Any:
    return _ops.zeros_like(x) if dtype is None else full_like(x, 0, dtype=dtype)


def ones_like(x: Any, *, dtype: Any = None) -> Any:
    return full_like(x, 1, dtype=dtype)


def tril(x: Any, *, k: int = 0) -> Any:
    return _ops.tril(x, k)


def triu(x: Any, *, k: int = 0) -> Any:
    return _ops.triu(x, k)


def where(condition: Any, x1: Any, x2: Any) -> Any:
    if not isinstance(x1, mindspore.Tensor):
        x1 = asarray(x1, dtype=x2.dtype if isinstance(x2, mindspore.Tensor) else None)
    x2 = asarray(x2, dtype=x1.dtype)
    wide = float32 if x1.dtype == bfloat16 else x1.dtype
    # The CPU's Select does not broadcast.
    nothing = _ops.zeros_like(x1).astype(wide) + _ops.zeros_like(x2).astype(wide)
    nothing = nothing + _ops.zeros_like(condition.astype(wide))
    spread = (condition.astype(wide) + nothing).astype(bool)
    return astype(
        _ops.select(spread, x1.astype(wide) + nothing, x2.astype(wide) + nothing), x1.dtype
    )


def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    if min is not None:
        x = where(_widened(x) < _widened(min), min, x)
    return x if max is None else where(_widened(x) > _widened(max), max, x)


def square(x: Any) -> Any:
    return x * x


def _sign(x: Any) -> Any:
    return astype(x > 0, int32) - astype(x < 0, int32)


def _floor(x: Any) -> Any:
    return _ops.floor(x) if isdtype(x.dtype, "real floating") else x


def _ceil(x: Any) -> Any:
    return -_floor(-x)


def _round(x: Any) -> Any:
    return _ops.Rint()(_ops.stop_gradient(x)) if isdtype(x.dtype, "real floating") else x


sign, floor, ceil, round = map(_unary, (_sign, _floor, _ceil, _round))


def _is_empty(x: Any) -> builtins.bool:
    """Many CPU kernels fail on an empty input, or leave their result unwritten."""
    return _ops.isconstant(x.shape) and 0 in x.shape


def _reduce(primitive: Any, x: Any, axis: Any) -> Any:
    axes = _axes(axis, x.ndim)
    return primitive(x, axes) if len(axes) > 0 else x  # To MindSpore, no axes are all axes.


def _summand(x: Any, dtype: Any) -> Any:
    if dtype is not None:
        return astype(x, dtype)
    return astype(x, int64) if isdtype(x.dtype, ("bool", "integral")) else x


def sum(x: Any, *, axis: Any = None, dtype: Any = None, keepdims: builtins.bool = False) -> Any:
    x = _summand(x, dtype)
    if _is_empty(x):
        return zeros(_reduced(x.shape, axis, keepdims), dtype=x.dtype)
    wide = astype(x, float32) if x.dtype in (float16, bfloat16) else x
    return astype(_reduce(_ops.ReduceSum(keepdims), wide, axis), x.dtype)


def mean(x: Any, *, axis: Any = None, keepdims: builtins.bool = False) -> Any:
    count = 1
    for each in _axes(axis, x.ndim):
        count = count * x.shape[each]
    return sum(x, axis=axis, keepdims=keepdims) / asarray(count, dtype=x.dtype)


def max(x: Any, *, axis: Any = None, keepdims: builtins.bool = False) -> Any:
    return _reduce(_ops.ReduceMax(keepdims), x, axis)


def min(x: Any, *, axis: Any = None, keepdims: builtins.bool = False) -> Any:
    return _reduce(_ops.ReduceMin(keepdims), x, axis)


def all(x: Any, *, axis: Any = None, keepdims: builtins.bool = False) -> Any:
    return _reduce(_ops.ReduceAll(keepdims), astype(x, bool), axis)


def any(x: Any, *, axis: Any = None, keepdims: builtins.bool = False) -> Any:
    return _reduce(_ops.ReduceAny(keepdims), astype(x, bool), axis)


def argmax(x: Any, *, axis: Any = None, keepdims: builtins.bool = False) -> Any:
    return astype(_ops.argmax(x, axis, keepdims), int64)


def cumulative_sum(
    x: Any, *, axis: Any = None, dtype: Any = None, include_initial: builtins.bool = False
) -> Any:
    axis = _axes(0 if axis is None else axis, x.ndim)[0]
    sums = _ops.cumsum(_summand(x, dtype), axis)
    if not include_initial:
        return sums
    initial = zeros(x.shape[:axis] + (1,) + x.shape[axis + 1 :], dtype=sums.dtype)
    return concat([initial, sums], axis=axis)


def matmul(x1: Any, x2: Any) -> Any:
    if (_is_empty(x1) or _is_empty(x2)) and x1.ndim > 1 and x2.ndim > 1:
        return sum(x1, axis=-1, keepdims=True) * sum(x2, axis=-2, keepdims=True)
    return astype(_ops.matmul(_widened(x1), _widened(x2)), x1.dtype)


def reshape(x: Any, shape: Any, *, copy: Any = None) -> Any:
    return _ops.reshape(x, tuple(shape))


def permute_dims(x: Any, axes: Any) -> Any:
    return _ops.transpose(x, _axes(axes, x.ndim)) if x.ndim > 1 else x


def moveaxis(x: Any, source: Any, destination: Any) -> Any:
    return permute_dims(x, _moved(source, destination, x.ndim))


def matrix_transpose(x: Any) -> Any:
    return moveaxis(x, -1, -2)


def expand_dims(x: Any, axis: int = 0) -> Any:
    return _ops.expand_dims(x, axis)


def squeeze(x: Any, axis: Any) -> Any:
    return _ops.squeeze(x, _axes(axis, x.ndim))


def broadcast_to(x: Any, shape: Any) -> Any:
    if x.dtype == bool:
        return astype(astype(x, int32) + zeros(shape, dtype=int32), bool)
    return x + zeros(shape, dtype=x.dtype)  # The CPU's BroadcastTo lacks most dtypes.


def concat(arrays: Any, *, axis: Any = 0) -> Any:
    if axis is None:
        return _ops.cat([reshape(x, (-1,)) for x in arrays], 0)
    return _ops.cat(list(arrays), axis)


def stack(arrays: Any, *, axis: int = 0) -> Any:
    return concat([expand_dims(x, axis) for x in arrays], axis=axis)


def flip(x: Any, *, axis: Any = None) -> Any:
    return _ops.flip(x, _axes(axis, x.ndim))


def repeat(x: Any, repeats: Any, *, axis: Any = None) -> Any:
    if axis is None:
        x, axis = reshape(x, (-1,)), 0
    axis = _axes(axis, x.ndim)[0]
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    copies = broadcast_to(expand_dims(x, axis + 1), before + (size, repeats) + after)
    return reshape(copies, before + (size * repeats,) + after)


def argsort(
    x: Any, *, axis: int = -1, descending: builtins.bool = False, stable: Any = True
) -> Any:
    keys = _ops.stop_gradient(astype(x, float32) if x.dtype == bfloat16 else x)
    return astype(_ops.Sort(axis, descending)(keys)[1], int64)


def sort(x: Any, *, axis: int = -1, descending: builtins.bool = False, stable: Any = True) -> Any:
    return take_along_axis(x, argsort(x, axis=axis, descending=descending), axis=axis)


def _positions(indices: Any, size: Any) -> Any:
    indices = astype(indices, int64)
    return indices + astype(indices < 0, int64) * size


def take(x: Any, indices: Any, *, axis: Any = None) -> Any:
    axis = _axes(0 if axis is None else axis, x.ndim)[0]
    return _ops.gather(x, _positions(indices, x.shape[axis]), axis)


def take_along_axis(x: Any, indices: Any, *, axis: int = -1) -> Any:
    axis = _axes(axis, x.ndim)[0]
    return _ops.gather_elements(x, axis, _positions(indices, x.shape[axis]))


def scatter(
    x: Any, indices: Any, values: Any, *, axis: int = 0, accumulate: builtins.bool = False
) -> Any:
    axis = _axes(axis, x.ndim)[0]
    if _is_empty(x) or _is_empty(indices):
        return x
    shape = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
    rows = moveaxis(broadcast_to(asarray(values, dtype=x.dtype), shape), axis, 0)
    target, places = moveaxis(x, axis, 0), expand_dims(_positions(indices, x.shape[axis]), 1)
    if accumulate:
        return moveaxis(_ops.tensor_scatter_add(target, places, rows), 0, axis)
    return moveaxis(_ops.TensorScatterUpdate()(target, places, rows), 0, axis)
