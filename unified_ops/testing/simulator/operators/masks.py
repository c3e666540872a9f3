"""The small operators with which a caller builds and applies masks."""

from __future__ import annotations

import numpy as np

from unified_ops.testing.simulator.operators._rules import (
    F3,
    INDICES,
    REAL,
    Value,
    broadcast,
    builtin,
    has_dtype,
    has_rank,
    has_shape,
    reduced_axes,
    reduced_shape,
)

_IN_PLACE = {"inplace": ("selfRef",), "empty": True}


@builtin("aclnnInplaceFillScalar", "T selfRef!, const aclScalar* value", **_IN_PLACE)
def fill(x: Value, value: Value) -> None:
    x[...] = value


@builtin("aclnnInplaceLogicalNot", "T selfRef!", **_IN_PLACE)
def logical_not(x: Value) -> None:
    x[...] = x == 0


@builtin("aclnnInplaceTriu", "T selfRef!, int64_t diagonal", **_IN_PLACE)
def upper_triangle(x: Value, diagonal: int) -> None:
    x[...] = np.triu(x, diagonal)


@builtin("aclnnInplaceTril", "CT selfRef!, int64_t diagonal", **_IN_PLACE)
def lower_triangle(x: Value, diagonal: int) -> None:
    x[...] = np.tril(x, diagonal)


@fill.limits
@logical_not.limits
def _(x: Value, *rest: Value) -> None:
    has_dtype(REAL, selfRef=x)


@upper_triangle.limits
@lower_triangle.limits
def _(x: Value, diagonal: int) -> None:
    has_dtype(REAL, selfRef=x)
    has_rank(2, 8, selfRef=x)


@builtin("aclnnInplaceMaskedFillScalar", "T selfRef!, CT mask, const aclScalar* value", **_IN_PLACE)
def masked_fill(x: Value, mask: Value, value: Value) -> None:
    x[np.broadcast_to(mask, x.shape)] = value


@masked_fill.limits
def _(x: Value, mask: Value, value: Value) -> None:
    has_dtype((*F3, "bool", "int8", *INDICES), selfRef=x)
    has_dtype("bool", mask=mask)
    has_shape(broadcast(x, mask), selfRef=x)


@builtin("aclnnEqScalar", "CT self, const aclScalar* other, T out!", empty=True)
def equal(x: Value, other: Value, out: Value) -> None:
    out[...] = x == (x.dtype.type(other) if x.dtype.kind == "f" else other)


@equal.limits
def _(x: Value, other: Value, out: Value) -> None:
    has_dtype(REAL, self=x, out=out)
    has_shape(x.shape, out=out)


@builtin("aclnnAll", "CT self, const aclIntArray* dim, bool keepdim, T out!", empty=True)
def every(x: Value, dims: list[int], keep: bool, out: Value) -> None:
    out[...] = x.all(reduced_axes(x, dims), keepdims=keep)


@every.limits
def _(x: Value, dims: list[int], keep: bool, out: Value) -> None:
    has_dtype(REAL, self=x)
    has_dtype(("bool", "uint8"), out=out)
    has_shape(reduced_shape(x, dims, keep), out=out)
