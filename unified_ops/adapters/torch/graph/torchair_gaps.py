"""Decompose the torch ops that `xp` uses and torchair cannot lower, into ops that it can."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _amax(x: Tensor, dim: Sequence[int] = (), keepdim: bool = False) -> Tensor:
    dims = [each % max(x.ndim, 1) for each in dim] or range(x.ndim)
    for each in sorted(dims, reverse=True):
        x = aten.max.dim(x, each, keepdim)[0]
    return x


def _amin(x: Tensor, dim: Sequence[int] = (), keepdim: bool = False) -> Tensor:
    # Unlike negation, inverting an integer's bits never overflows.
    flip = torch.neg if x.is_floating_point() else torch.bitwise_not
    return flip(_amax(flip(x), dim, keepdim))


def _index_put(
    x: Tensor, indices: Sequence[Tensor], rows: Tensor, accumulate: bool = False
) -> Tensor:
    index = indices[0]
    if len(indices) != 1 or index.ndim != 1 or index.dtype != torch.int64:
        return NotImplemented
    shape = index.shape[0], *x.shape[1:]
    index = torch.where(index < 0, index + x.shape[0], index).reshape(-1, *[1] * (x.ndim - 1))
    scatter = torch.scatter_add if accumulate else torch.scatter
    return scatter(x, 0, index.expand(shape), rows.expand(shape))


def _all(x: Tensor, dim: Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    return ~_any(x == 0, dim, keepdim)


def _any(x: Tensor, dim: Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    found = x if x.dtype == torch.bool else x != 0
    dims = range(x.ndim) if dim is None else [each % max(x.ndim, 1) for each in dim]
    for each in sorted(dims, reverse=True):
        found = aten.any.dim(found, each, keepdim)
    return found


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.amax.default: _amax,
    aten.amin.default: _amin,
    aten.all.dims: _all,
    aten.any.dims: _any,
    aten.index_put.default: _index_put,
    aten.isfinite.default: lambda x: x.abs() < math.inf if x.is_floating_point() else x == x,
    aten.isnan.default: lambda x: x != x,
    aten.bitwise_xor.Tensor: lambda x, y: (x | y) & ~(x & y),
}


def register_converters(torchair: ModuleType, ge: ModuleType) -> None:
    """Lower a stable argsort to GE's Sort. None of torchair's own converters sorts stably."""
    converter = functools.partial(_argsort, ge)
    torchair.register_fx_node_ge_converter(aten.argsort.stable)(converter)


def _argsort(
    ge: ModuleType, x: Any, *, stable: bool, dim: int = -1, descending: bool = False
) -> Any:
    def swapped(tensor: Any) -> Any:
        """Swap `dim` with the last dimension, because Sort works only on the last."""
        order = list(range(x.rank))
        order[dim], order[-1] = order[-1], order[dim]
        inputs = {"x": tensor, "perm": ge.Const(order, dtype=ge.DataType.DT_INT64)}
        is_last = dim in (-1, x.rank - 1)
        return tensor if is_last else ge.custom_op("Transpose", inputs=inputs, outputs=["y"])

    flags = {"descending": ge.attr.Bool(descending), "stable": ge.attr.Bool(stable)}
    attributes = {"axis": ge.attr.Int(-1), **flags}
    _, places = ge.custom_op(
        "Sort", inputs={"x": swapped(x)}, attrs=attributes, outputs=["y1", "y2"]
    )
    return ge.Cast(swapped(places), dst_type=ge.DataType.DT_INT64)
