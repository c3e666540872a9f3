"""Fills, ranges and triangles, with which a caller also builds and applies masks."""

from __future__ import annotations

import math

import numpy as np

from unified_ops.testing.simulator.declaration import require
from unified_ops.testing.simulator.operators._rules import (
    F3,
    FLOATS,
    INDICES,
    NUMBERS,
    REAL,
    Value,
    are_like,
    broadcast,
    composite,
    converted,
    has_dtype,
    has_rank,
    has_shape,
)


def _fill(x: Value, value: Value) -> None:
    x[...] = converted(value, x.dtype).reshape(())


fill = composite("aclnnInplaceFillScalar", "T selfRef!, CS value")(_fill)
fill_with_tensor = composite("aclnnInplaceFillTensor", "T selfRef!, CT value")(_fill)
zero = composite("aclnnInplaceZero", "T selfRef!")(lambda x: _fill(x, 0))
one = composite("aclnnInplaceOne", "CT selfRef!")(lambda x: _fill(x, 1))


@fill.limits
@zero.limits
@one.limits
def _(x: Value, *rest: Value) -> None:
    has_dtype(NUMBERS, selfRef=x)


@fill_with_tensor.limits
def _(x: Value, value: Value) -> None:
    has_dtype(NUMBERS, selfRef=x, value=value)
    require(value.numel == 1, f"value has shape {value.shape}, but must have one element")


def _masked_fill(x: Value, mask: Value, value: Value) -> None:
    x[np.broadcast_to(mask, x.shape)] = converted(value, x.dtype).reshape(())


masked_fills = [
    composite("aclnnInplaceMaskedFillScalar", "T selfRef!, CT mask, CS value")(_masked_fill),
    composite("aclnnInplaceMaskedFillTensor", "T selfRef!, CT mask, CT value")(_masked_fill),
]


@masked_fills[0].limits
@masked_fills[1].limits
def _(x: Value, mask: Value, value: Value) -> None:
    has_dtype((*F3, "bool", "int8", *INDICES), selfRef=x)
    has_dtype("bool", mask=mask)
    has_shape(broadcast(x, mask), selfRef=x)


@composite("aclnnTriu", "CT self, int64_t diagonal, T out!", aliases=True)
def upper_triangle(x: Value, diagonal: int, out: Value) -> None:
    out[...] = np.triu(x, diagonal)


@composite("aclnnTril", "CT self, int64_t diagonal, T out!", aliases=True)
def lower_triangle(x: Value, diagonal: int, out: Value) -> None:
    out[...] = np.tril(x, diagonal)


@upper_triangle.limits
@lower_triangle.limits
def _(x: Value, diagonal: int, out: Value) -> None:
    has_dtype(REAL, self=x)
    has_rank(2, 8, self=x)
    are_like(x, out=out)


@composite("aclnnInplaceTriu", "T selfRef!, int64_t diagonal")
def keep_upper_triangle(x: Value, diagonal: int) -> None:
    x[...] = np.triu(x, diagonal)


@composite("aclnnInplaceTril", "CT selfRef!, int64_t diagonal")
def keep_lower_triangle(x: Value, diagonal: int) -> None:
    x[...] = np.tril(x, diagonal)


@keep_upper_triangle.limits
@keep_lower_triangle.limits
def _(x: Value, diagonal: int) -> None:
    has_dtype(REAL, selfRef=x)
    has_rank(2, 8, selfRef=x)


@composite("aclnnArange", "CS start, CS end, CS step, T out!")
def arange(start: float, end: float, step: float, out: Value) -> None:
    out[...] = start + step * np.arange(out.size)


@arange.limits
def _(start: float, end: float, step: float, out: Value) -> None:
    has_dtype((*FLOATS, *INDICES), out=out)
    require(step and (end - start) * step >= 0, f"step {step} does not lead from {start} to {end}")
    has_shape((math.ceil((end - start) / step),), out=out)


@composite("aclnnEye", "int64_t n, int64_t m, T out!")
def eye(rows: int, columns: int, out: Value) -> None:
    out[...] = np.eye(rows, columns)


eye.limits(lambda rows, columns, out: has_shape((rows, columns), out=out))
