"""The `xp` of references and backwards, in torch's own ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from unified_ops.adapters.common import facade
from unified_ops.adapters.torch.tensors import TENSORS
from unified_ops.core.dtypes import DTYPES, DType
from unified_ops.core.xp import formulas, functions
from unified_ops.core.xp.array import Array, Facade, unwrap
from unified_ops.core.xp.primitives import Formula, Primitives, Shape

_RENAMED = {"bitwise_invert": "bitwise_not", "equal": "eq", "max": "amax", "min": "amin"}
_ON_INTEGERS: dict[str, Formula] = {
    "floor_divide": formulas.integer_floor_divide,
    "remainder": formulas.integer_remainder,
}
_ON_FLOATS: dict[str, Formula] = {"remainder": formulas.signed_remainder, "sign": formulas.sign}
_LACKING_ON_NPU = {
    "negative": (torch.uint8, torch.int16),
    "sign": (torch.uint8, torch.int8, torch.int16),
}
_SYMBOLS = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}


def namespace_for(values: Iterable[Any]) -> Namespace:
    """The `xp` that creates arrays on the device of the first tensor among `values`."""
    for value in values:
        if type(value) is list and value:
            return namespace_for(value)
        if isinstance(value, torch.Tensor):
            return _namespace(value.device)
    return _namespace(torch.device("cpu"))


class _Primitives(Primitives):
    dtypes, our_dtypes = TENSORS.native_dtypes, TENSORS.our_dtypes
    tensor_class, symbols = torch.Tensor, tuple(_SYMBOLS)
    computed_in: ClassVar = {DTYPES["bool"]: DTYPES["uint8"]}
    takes_numbers = frozenset(
        ("add", "subtract", "multiply", "divide", "pow", "equal", "not_equal")
    ) | {"less", "less_equal", "greater", "greater_equal"}

    def __init__(self, device: Any) -> None:
        self._device, self._is_on_npu = device, torch.device(device).type == "npu"

    def formula(self, name: str, dtype: DType) -> Formula | None:
        if dtype.is_integer:
            return _ON_INTEGERS.get(name)
        return _ON_FLOATS.get(name) if dtype.is_floating else None

    def operators(self, xp: Any) -> Any:
        return Facade(facade.operators("torch"), xp.wrap)

    def joined(self, first: Any, second: Any) -> Any:
        return first  # A dimension of 1 is never a symbol.

    def python_type(self, symbol: Any) -> type:
        return _SYMBOLS[type(symbol)]

    def full(self, shape: Shape, value: Any, dtype: DType, like: Any = None) -> Any:
        if like is not None:  # It may be sharded.
            return torch.full_like(like, value, dtype=self.dtypes[dtype])
        return torch.full(shape, value, dtype=self.dtypes[dtype], device=self._device)

    def constant(self, data: Any) -> Any:
        return torch.as_tensor(data, device=self._device)

    def count_to(self, stop: Any) -> Any:
        return torch.arange(torch.sym_max(stop, 0), device=self._device)

    def detach(self, tensor: Any) -> Any:
        return tensor.detach()

    def cast(self, tensor: Any, dtype: DType) -> Any:
        return tensor.to(self.dtypes[dtype])

    def elementwise(self, name: str, *tensors: Any) -> Any:
        if name == "floor_divide":  # torch refuses to differentiate it.
            tensors = tuple(map(self.detach, tensors))
        if name == "pow" and type(tensors[1]) is float and tensors[0].dtype != torch.float64:
            tensors = tensors[0], float(np.float32(tensors[1]))
        if name == "subtract" and type(tensors[1]) is bool:
            tensors = tensors[0], int(tensors[1])
        function = getattr(torch, _RENAMED.get(name, name))
        lacking = _LACKING_ON_NPU.get(name) if self._is_on_npu else None
        if lacking and tensors[0].dtype in lacking:
            return function(tensors[0].int()).to(tensors[0].dtype)
        return function(*tensors)

    def where(self, condition: Any, first: Any, second: Any) -> Any:
        return torch.where(condition, first, second)

    def reduce(self, name: str, tensor: Any, axes: tuple[int, ...]) -> Any:
        if name == "sum":
            return torch.sum(tensor, axes, dtype=tensor.dtype)
        return getattr(torch, _RENAMED.get(name, name))(tensor, axes)

    def along(self, name: str, tensor: Any, axis: int) -> Any:
        if name == "argsort":
            return torch.argsort(tensor, dim=axis, stable=True)
        if name == "cumulative_sum":
            return torch.cumsum(tensor, axis, dtype=tensor.dtype)
        return torch.flip(tensor, (axis,)) if name == "flip" else torch.argmax(tensor, axis)

    def matmul(self, first: Any, second: Any) -> Any:
        return torch.matmul(first, second)

    def reshape(self, tensor: Any, shape: Shape) -> Any:
        return tensor.reshape(shape)

    def permute(self, tensor: Any, axes: tuple[int, ...]) -> Any:
        return tensor.permute(axes)

    def broadcast(self, tensor: Any, shape: Shape, dtype: DType) -> Any:
        return tensor.expand(shape)

    def concat(self, tensors: Sequence[Any], axis: int) -> Any:
        return torch.cat(tensors, axis)

    def slice(self, tensor: Any, shape: Shape, axis: int, part: slice) -> Any:
        return tensor[(*[slice(None)] * axis, part)]

    def take(self, tensor: Any, positions: Any, axis: int) -> Any:
        return torch.index_select(tensor, axis, positions)

    def take_along(self, tensor: Any, positions: Any, axis: int) -> Any:
        return torch.gather(tensor, axis, positions)

    def scatter(self, tensor: Any, positions: Any, rows: Any, accumulate: bool) -> Any:
        return tensor.index_put((positions,), rows, accumulate)


class _Array(Array):
    """A reference that is meant only for torch may pass it to torch's own functions."""

    __slots__ = ()

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        xp = namespace_for(unwrap([*args, *kwargs.values()]))
        return Facade(function, xp.wrap)(*args, **kwargs)


class Namespace(functions.Namespace):
    """An `xp` that creates arrays on `device`."""

    _array_class = _Array

    def __init__(self, device: Any) -> None:
        super().__init__(_Primitives(device))


_namespace = functools.cache(Namespace)
