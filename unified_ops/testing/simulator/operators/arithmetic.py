"""Elementwise arithmetic, casts, copies and sums."""

from __future__ import annotations

import numpy as np

from unified_ops.testing.simulator import encodings
from unified_ops.testing.simulator.declaration import ViolationError, require
from unified_ops.testing.simulator.descriptor import Descriptor
from unified_ops.testing.simulator.operators._rules import (
    COMPLEX,
    F3,
    INDICES,
    REAL,
    Value,
    are_like,
    broadcast,
    builtin,
    has_dtype,
    has_rank,
    has_shape,
    kind_of,
    reduced_axes,
    reduced_shape,
    scalar_fits,
)

_NUMBERS = (*REAL, *COMPLEX)
_CASTABLE = (*_NUMBERS, "uint16", "uint32", "uint64")


@builtin("aclnnAbs", "CT self, T out!", empty=True)
def absolute(x: Value, out: Value) -> None:
    out[...] = np.abs(x)


@absolute.limits
def _(x: Value, out: Value) -> None:
    has_dtype(REAL, self=x)
    are_like(x, out=out)


@builtin("aclnnSign", "CT self, T result!", empty=True)
def sign(x: Value, result: Value) -> None:
    if np.iscomplexobj(x):
        result[...] = np.where(x == 0, 0, x / np.abs(x))
    else:
        result[...] = (x > 0).astype(np.int8) - (x < 0)


@sign.limits
def _(x: Value, result: Value) -> None:
    has_dtype((*F3, "float64", *INDICES, "bool", *COMPLEX), self=x)
    has_rank(1, 8, self=x)
    are_like(x, result=result)


@builtin("aclnnNeg", "CT self, T out!", empty=True)
def negate(x: Value, out: Value) -> None:
    out[...] = -x


@negate.limits
def _(x: Value, out: Value) -> None:
    has_dtype((*F3, "float64", "int8", *INDICES, *COMPLEX), self=x)
    are_like(x, out=out)


@builtin("aclnnLog", "CT self, T out!", empty=True)
def log(x: Value, out: Value) -> None:
    out[...] = np.log(x.astype(out.dtype))


@log.limits
def _(x: Value, out: Value) -> None:
    has_dtype(REAL, self=x)
    has_dtype((*F3, "float64"), out=out)
    has_shape(x.shape, out=out)


def _promoted(x: np.ndarray, y: np.ndarray) -> np.dtype:
    """As in PyTorch, an integer never widens a float."""
    if (x.dtype.kind in "fc") != (y.dtype.kind in "fc"):
        return x.dtype if x.dtype.kind in "fc" else y.dtype
    return np.promote_types(x.dtype, y.dtype)


def _check_binary(x: Descriptor, y: Descriptor, out: Descriptor, alpha: complex = 1) -> None:
    has_dtype(_NUMBERS, self=x, other=y, out=out)
    has_shape(broadcast(x, y), out=out)
    promoted = max(x.dtype, y.dtype, key=kind_of)
    has_dtype([each for each in _NUMBERS if kind_of(each) >= kind_of(promoted)], out=out)
    scalar_fits("alpha", alpha, promoted)


def _sum(x: np.ndarray, y: np.ndarray, alpha: complex) -> np.ndarray:
    common = _promoted(x, y)
    return x.astype(common) + np.asarray(alpha).astype(common) * y.astype(common)


@builtin("aclnnAdd", "CT self, CT other, const aclScalar* alpha, T out!", empty=True, workspace=512)
def add(x: Value, y: Value, alpha: Value, out: Value) -> None:
    out[...] = _sum(x, y, alpha)


@builtin(
    "aclnnInplaceAdd",
    "CT selfRef!, CT other, const aclScalar* alpha",
    inplace=("selfRef",),
    empty=True,
    workspace=512,
)
def inplace_add(x: Value, y: Value, alpha: Value) -> None:
    x[...] = _sum(x, y, alpha)


@builtin("aclnnMul", "CT self, CT other, T out!", empty=True)
def mul(x: Value, y: Value, out: Value) -> None:
    common = _promoted(x, y)
    out[...] = x.astype(common) * y.astype(common)


@builtin("aclnnInplaceMul", "T selfRef!, CT other", inplace=("selfRef",), empty=True)
def inplace_mul(x: Value, y: Value) -> None:
    mul.maths(x, y, x)


add.limits(lambda x, y, alpha, out: _check_binary(x, y, out, alpha))
inplace_add.limits(lambda x, y, alpha: _check_binary(x, y, x, alpha))
mul.limits(_check_binary)
inplace_mul.limits(lambda x, y: _check_binary(x, y, x))


def _converted(x: np.ndarray, target: np.dtype) -> np.ndarray:
    if x.dtype.kind == "c" and target.kind not in "cb":
        x = x.real
    if x.dtype.kind == "f" and target.kind in "iu":
        x = np.where(np.isnan(x), 0, x)
    return x.astype(target)


@builtin("aclnnCast", "CT self, const aclDataType dtype, T out!", empty=True)
def cast(x: Value, dtype: str, out: Value) -> None:
    reliable = (x > -2048) & (x < 1920) if (x.dtype, dtype) == (np.int32, "int8") else True
    np.copyto(out, _converted(x, out.dtype), where=reliable)


@cast.limits
def _(x: Value, dtype: str, out: Value) -> None:
    has_dtype(_CASTABLE, self=x, out=out)
    has_dtype(dtype, out=out)
    has_shape(x.shape, out=out)
    require(x.format == out.format, "out must have the format of self")
    if x.dtype in ("bool", *COMPLEX) and not x.dense:
        raise ViolationError(f"a {x.dtype} self must be dense, but has strides {x.strides}")


@builtin("aclnnInplaceCopy", "T selfRef!, CT src", inplace=("selfRef",), empty=True)
def inplace_copy(x: Value, source: Value) -> None:
    x[...] = _converted(source, x.dtype)


@inplace_copy.limits
def _(x: Value, source: Value) -> None:
    has_dtype(_CASTABLE, selfRef=x, src=source)
    has_shape(broadcast(x, source), selfRef=x)


@builtin(
    "aclnnReduceSum",
    "CT self, const aclIntArray* dims, bool keepDims, aclDataType dtype, T out!",
    empty=True,
    workspace=2048,
)
def reduce_sum(x: Value, dims: list[int], keep: bool, dtype: str, out: Value) -> None:
    terms = encodings.rounded(_converted(x, out.dtype), dtype)
    out[...] = terms.sum(reduced_axes(x, dims), keepdims=keep)


@reduce_sum.limits
def _(x: Value, dims: list[int], keep: bool, dtype: str, out: Value) -> None:
    has_dtype(_NUMBERS, self=x, out=out)
    has_dtype(dtype, out=out)
    has_shape(reduced_shape(x, dims, keep), out=out)


@builtin("aclnnScatterAdd", "CT self, int64_t dim, CT index, CT src, T out!", empty=True)
def scatter_add(x: Value, dim: int, index: Value, source: Value, out: Value) -> None:
    require(((index >= 0) & (index < x.shape[dim])).all(), "an index is out of range")
    out[...] = x
    places = list(np.indices(index.shape))
    places[dim] = index
    np.add.at(out, tuple(places), source)


@scatter_add.limits
def _(x: Value, dim: int, index: Value, source: Value, out: Value) -> None:
    has_dtype(REAL, self=x)
    has_dtype(INDICES, index=index)
    has_dtype(x.dtype, src=source)
    has_rank(x.ndim, x.ndim, index=index)
    has_shape(index.shape, src=source)
    are_like(x, out=out)
