"""Selecting by a mask. The size of such a result depends on the data."""

from __future__ import annotations

import math

import numpy as np

from unified_ops.testing.simulator.declaration import Operator, require
from unified_ops.testing.simulator.operators._rules import (
    REAL,
    Value,
    broadcast,
    composite,
    converted,
    has_dtype,
    has_shape,
)

_MASKS = ("bool", "uint8")


@composite("aclnnMaskedSelect", "CT self, CT mask, T out!", shrinks=("out",))
def masked_select(x: Value, mask: Value, out: Value) -> Value:
    x, mask = np.broadcast_arrays(x, mask)
    return converted(x[mask != 0], out.dtype)


@masked_select.limits
def _(x: Value, mask: Value, out: Value) -> None:
    has_dtype(REAL, self=x, out=out)
    has_dtype(_MASKS, mask=mask)
    has_shape((math.prod(broadcast(x, mask)),), out=out)


def _nonzero(name: str, transposed: bool) -> Operator:
    @composite(name, "CT self, T out!", shrinks=("out",))
    def operator(x: Value, out: Value) -> Value:
        return np.argwhere(x).T if transposed else np.argwhere(x)

    @operator.limits
    def _(x: Value, out: Value) -> None:
        has_dtype(REAL, self=x)
        has_dtype("int64", out=out)
        require(out.numel >= x.numel * x.ndim, f"out has shape {out.shape}, which may not suffice")

    return operator


nonzero = [_nonzero("aclnnNonzero", False), _nonzero("aclnnNonzeroV2", True)]


@composite("aclnnInplaceMaskedScatter", "T selfRef!, CT mask, CT source")
def masked_scatter(x: Value, mask: Value, source: Value) -> None:
    chosen = np.broadcast_to(mask != 0, x.shape)
    count = np.count_nonzero(chosen)
    require(count <= source.size, f"mask chooses {count} elements, and source has {source.size}")
    x[chosen] = source.ravel()[:count]


@masked_scatter.limits
def _(x: Value, mask: Value, source: Value) -> None:
    has_dtype(REAL, selfRef=x)
    has_dtype(x.dtype, source=source)
    has_dtype(_MASKS, mask=mask)
    has_shape(broadcast(x, mask), selfRef=x)
