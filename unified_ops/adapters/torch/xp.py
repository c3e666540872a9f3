"""The `xp` of references and backwards, in torch's own ops."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from unified_ops.adapters import facade
from unified_ops.adapters.torch.tensors import TENSORS
from unified_ops.core import namespace


def namespace_for(values: Iterable[Any]) -> Namespace:
    """The `xp` that creates arrays on the device of the first tensor among `values`."""
    for value in values:
        if type(value) is list and value:
            return namespace_for(value)
        if isinstance(value, torch.Tensor):
            return _namespace(value.device)
    return _namespace(torch.device("cpu"))


def _axes(x: Any, axis: Any) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else (axis,) if isinstance(axis, int) else (*axis,)


def _reduction(function: Callable[..., Any]) -> Any:
    def reduce(x: Any, *, axis: Any = None, keepdims: bool = False, **options: Any) -> Any:
        if axes := _axes(x, axis):
            return function(x, axes, keepdim=keepdims, **options)
        return function(x.unsqueeze(0), 0, **options)  # To torch, no axes are all axes.

    return staticmethod(reduce)


def _binary(function: Callable[..., Any]) -> Any:
    """A function that, unlike torch's, takes a Python number for either operand."""

    def apply(x1: Any, x2: Any) -> Any:
        like = x1 if isinstance(x1, torch.Tensor) else x2
        dtype = torch.result_type(x1, x2)
        return function(
            *(
                x if isinstance(x, torch.Tensor) else like.new_full((), x, dtype=dtype)
                for x in (x1, x2)
            )
        )

    return staticmethod(apply)


def _positions(indices: Any, size: int) -> Any:
    return torch.where(indices < 0, indices + size, indices).long()


class Namespace:
    """What torch lacks or spells otherwise. The rest is torch's own."""

    e, inf, nan, pi = math.e, math.inf, math.nan, math.pi
    ops = facade.operators("torch")

    def __init__(self, device: Any) -> None:
        self._device = device
        for name in namespace.function_names():
            if not hasattr(self, name):
                setattr(self, name, getattr(torch, name))
        vars(self).update(TENSORS.native_dtypes)

    max, min, sum, mean = map(_reduction, (torch.amax, torch.amin, torch.sum, torch.mean))
    all, any = map(_reduction, (torch.all, torch.any))
    maximum, minimum = map(_binary, (torch.maximum, torch.minimum))
    logical_and, logical_or = map(_binary, (torch.logical_and, torch.logical_or))

    def asarray(self, obj: Any, *, dtype: Any = None, copy: Any = None) -> Any:
        return torch.as_tensor(obj, dtype=dtype, device=self._device)

    def arange(self, start: Any, stop: Any = None, step: Any = 1, *, dtype: Any = None) -> Any:
        start, stop = (0, start) if stop is None else (start, stop)
        return torch.arange(start, stop, step, dtype=dtype, device=self._device)

    def full(self, shape: Any, fill_value: Any, *, dtype: Any = None) -> Any:
        dims = shape if isinstance(shape, tuple | list) else (shape,)
        return torch.full(dims, fill_value, dtype=dtype, device=self._device)

    def zeros(self, shape: Any, *, dtype: Any = None) -> Any:
        return self.full(shape, 0.0, dtype=dtype)

    def ones(self, shape: Any, *, dtype: Any = None) -> Any:
        return self.full(shape, 1.0, dtype=dtype)

    def tril(self, x: Any, *, k: int = 0) -> Any:
        return torch.tril(x, k)

    def triu(self, x: Any, *, k: int = 0) -> Any:
        return torch.triu(x, k)

    def astype(self, x: Any, dtype: Any, *, copy: Any = True) -> Any:
        return x.to(dtype)

    def finfo(self, kind: Any) -> Any:
        return torch.finfo(getattr(kind, "dtype", kind))

    def iinfo(self, kind: Any) -> Any:
        return torch.iinfo(getattr(kind, "dtype", kind))

    def isdtype(self, dtype: Any, kind: Any) -> builtins.bool:
        return namespace.is_kind(TENSORS.our_dtypes, dtype, kind)

    def clip(self, x: Any, min: Any = None, max: Any = None) -> Any:
        x = x if min is None else torch.clamp(x, min=min)
        return x if max is None else torch.clamp(x, max=max)

    def argmax(self, x: Any, *, axis: int | None = None, keepdims: builtins.bool = False) -> Any:
        return torch.argmax(x, axis, keepdim=keepdims)

    def cumulative_sum(
        self,
        x: Any,
        *,
        axis: int | None = None,
        dtype: Any = None,
        include_initial: builtins.bool = False,
    ) -> Any:
        axis = (axis or 0) % x.ndim
        sums = torch.cumsum(x, axis, dtype=dtype)
        if not include_initial:
            return sums
        return torch.cat([sums.new_zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :])), sums], axis)

    def matrix_transpose(self, x: Any) -> Any:
        return x.mT

    def concat(self, arrays: Sequence[Any], *, axis: int | None = 0) -> Any:
        return (
            torch.cat([x.reshape(-1) for x in arrays]) if axis is None else torch.cat(arrays, axis)
        )

    def stack(self, arrays: Sequence[Any], *, axis: int = 0) -> Any:
        return torch.stack(arrays, axis)

    def expand_dims(self, x: Any, axis: int = 0) -> Any:
        return x.unsqueeze(axis)

    def squeeze(self, x: Any, axis: Any) -> Any:
        return x.squeeze(axis)

    def flip(self, x: Any, *, axis: Any = None) -> Any:
        return torch.flip(x, _axes(x, axis))

    def moveaxis(self, x: Any, source: Any, destination: Any) -> Any:
        return torch.movedim(x, source, destination)

    def permute_dims(self, x: Any, axes: Sequence[int]) -> Any:
        return x.permute(tuple(axes))

    def reshape(self, x: Any, shape: Sequence[int], *, copy: Any = None) -> Any:
        return x.reshape(tuple(shape))

    def repeat(self, x: Any, repeats: int, *, axis: int | None = None) -> Any:
        return torch.repeat_interleave(x, repeats, dim=axis)

    def argsort(
        self, x: Any, *, axis: int = -1, descending: builtins.bool = False, stable: Any = True
    ) -> Any:
        return torch.argsort(x, dim=axis, descending=descending, stable=True)

    def sort(
        self, x: Any, *, axis: int = -1, descending: builtins.bool = False, stable: Any = True
    ) -> Any:
        return torch.sort(x, dim=axis, descending=descending, stable=True).values

    def take(self, x: Any, indices: Any, *, axis: int | None = None) -> Any:
        return x[(*[slice(None)] * ((axis or 0) % x.ndim), indices.long())]

    def take_along_axis(self, x: Any, indices: Any, *, axis: int = -1) -> Any:
        return torch.take_along_dim(x, _positions(indices, x.shape[axis]), axis)

    def scatter(
        self, x: Any, indices: Any, values: Any, *, axis: int = 0, accumulate: builtins.bool = False
    ) -> Any:
        axis %= x.ndim
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        rows = self.asarray(values, dtype=x.dtype).broadcast_to(shape).movedim(axis, 0)
        return x.movedim(axis, 0).index_put((indices.long(),), rows, accumulate).movedim(0, axis)


_namespace = functools.cache(Namespace)
