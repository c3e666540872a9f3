"""The `xp` of references and backwards, in torch's own ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from unified_ops.adapters.common import facade
from unified_ops.adapters.torch.tensors import TENSORS
from unified_ops.core.dtypes import DTYPES, DType
from unified_ops.core.schema.binding import Values
from unified_ops.core.xp import formulas, functions
from unified_ops.core.xp.array import Array, Facade, unwrap
from unified_ops.core.xp.primitives import WIDENED, Formula, Primitives, Shape

_RENAMED = {"bitwise_invert": "bitwise_not", "equal": "eq", "max": "amax", "min": "amin"}
_ON_INTEGERS: dict[str, Formula] = {
    "floor_divide": formulas.integer_floor_divide,
    "remainder": formulas.integer_remainder,
}
_ON_FLOATS: dict[str, Formula] = {"remainder": formulas.signed_remainder, "sign": formulas.sign}
_SYMBOLS = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
_CPU = torch.device("cpu")


def namespace_for(values: Iterable[object]) -> Namespace:
    """The `xp` for the device of these tensors. CPU tensors count only if all are on the CPU."""
    for value in values:
        for item in value if type(value) is list else (value,):
            if isinstance(item, Tensor) and not item.is_cpu:
                return namespace_on(item.device)
    return namespace_on(_CPU)


class TorchPrimitives(Primitives[Tensor]):
    dtypes, our_dtypes = TENSORS.native_dtypes, TENSORS.our_dtypes
    tensor_class, symbols = Tensor, tuple(_SYMBOLS)
    computed_in: ClassVar = {DTYPES["bool"]: DTYPES["uint8"]}
    takes_numbers = frozenset(
        ("add", "subtract", "multiply", "divide", "pow", "equal", "not_equal")
    ) | {"less", "less_equal", "greater", "greater_equal"}

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def formula(self, name: str, dtype: DType) -> Formula | None:
        if dtype.is_integer:
            return _ON_INTEGERS.get(name)
        return _ON_FLOATS.get(name) if dtype.is_floating else None

    def device_type(self) -> str:
        return self._device.type

    def operators(self, xp: Any) -> facade.ArrayOperators:
        return facade.ArrayOperators("torch", xp)

    def joined(self, first: torch.SymInt, second: torch.SymInt) -> torch.SymInt:
        return first  # A dimension of 1 is never a symbol.

    def python_type(self, symbol: object) -> type:
        return _SYMBOLS[type(symbol)]

    def full(self, shape: Shape, value: float, dtype: DType, like: Tensor | None = None) -> Tensor:
        if like is not None:  # Use the `*_like` functions, because `like` may be sharded.
            if type(value) is int and value == 0:  # Devices have a cheaper kernel for zeros.
                return torch.zeros_like(like, dtype=self.dtypes[dtype])
            return torch.full_like(like, value, dtype=self.dtypes[dtype])
        return torch.full(shape, value, dtype=self.dtypes[dtype], device=self._device)

    def constant(self, data: np.ndarray) -> Tensor:
        return torch.as_tensor(data, device=self._device)

    def count_to(self, stop: int) -> Tensor:
        return torch.arange(torch.sym_max(stop, 0), device=self._device)

    def empty_on(self, device: Any) -> Tensor:
        return torch.empty(1, dtype=torch.int32, device=self._device if device is None else device)

    def nonzero(self, tensor: Tensor) -> Tensor:
        return torch.nonzero(tensor)[:, 0]

    def detach(self, tensor: Tensor) -> Tensor:
        return tensor.detach()

    def cast(self, tensor: Tensor, dtype: DType) -> Tensor:
        return tensor.to(self.dtypes[dtype])

    def elementwise(self, name: str, *tensors: Any) -> Tensor:
        if name == "floor_divide":  # torch refuses to differentiate it.
            tensors = tuple(map(self.detach, tensors))
        if name == "pow" and type(tensors[1]) is float and tensors[0].dtype != torch.float64:
            tensors = tensors[0], float(np.float32(tensors[1]))
        if name == "subtract" and type(tensors[1]) is bool:
            tensors = tensors[0], int(tensors[1])
        return getattr(torch, _RENAMED.get(name, name))(*tensors)

    def where(self, condition: Tensor, first: Tensor, second: Tensor) -> Tensor:
        return torch.where(condition, first, second)

    def reduce(self, name: str, tensor: Tensor, axes: tuple[int, ...]) -> Tensor:
        if name == "sum":
            return torch.sum(tensor, axes, dtype=tensor.dtype)
        return getattr(torch, _RENAMED.get(name, name))(tensor, axes)

    def along(self, name: str, tensor: Tensor, axis: int) -> Tensor:
        if name == "argsort":
            return torch.argsort(tensor, dim=axis, stable=True)
        if name == "cumulative_sum":
            return torch.cumsum(tensor, axis, dtype=tensor.dtype)
        return torch.flip(tensor, (axis,)) if name == "flip" else torch.argmax(tensor, axis)

    def matmul(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.matmul(first, second)

    def reshape(self, tensor: Tensor, shape: Shape) -> Tensor:
        return tensor.reshape(shape)

    def permute(self, tensor: Tensor, axes: tuple[int, ...]) -> Tensor:
        return tensor.permute(axes)

    def broadcast(self, tensor: Tensor, shape: Shape, dtype: DType) -> Tensor:
        return tensor.expand(shape)

    def concat(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        return torch.cat(tensors, axis)

    def slice(self, tensor: Tensor, shape: Shape, axis: int, part: slice) -> Tensor:
        return tensor[(*[slice(None)] * axis, part)]

    def take(self, tensor: Tensor, positions: Tensor, axis: int) -> Tensor:
        return torch.index_select(tensor, axis, positions)

    def take_along(self, tensor: Tensor, positions: Tensor, axis: int) -> Tensor:
        return torch.gather(tensor, axis, positions)

    def scatter(self, tensor: Tensor, positions: Tensor, rows: Tensor, accumulate: bool) -> Tensor:
        return tensor.index_put((positions,), rows, accumulate)


class _DevicePrimitives(TorchPrimitives):
    """Moves a host tensor to the device only when it is combined with a tensor on the device.

    Until then it can be read without synchronizing, or passed to an op that needs it on the host.
    """

    def formula(self, name: str, dtype: DType) -> Formula | None:
        if name == "matmul" and dtype.is_integer:
            return formulas.integer_matmul
        return super().formula(name, dtype)

    def _together(self, *values: Any) -> Sequence[Any]:
        if all(x.is_cpu for x in values if isinstance(x, Tensor)):
            return values
        return [x.to(self._device) if isinstance(x, Tensor) and x.is_cpu else x for x in values]

    def elementwise(self, name: str, *tensors: Any) -> Tensor:
        return super().elementwise(name, *self._together(*tensors))

    def where(self, condition: Tensor, first: Tensor, second: Tensor) -> Tensor:
        return super().where(*self._together(condition, first, second))

    def matmul(self, first: Tensor, second: Tensor) -> Tensor:
        return super().matmul(*self._together(first, second))

    def concat(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        return super().concat(self._together(*tensors), axis)

    def take(self, tensor: Tensor, positions: Tensor, axis: int) -> Tensor:
        tensor, positions = self._together(tensor, positions)
        return super().take(tensor, positions, axis)

    def take_along(self, tensor: Tensor, positions: Tensor, axis: int) -> Tensor:
        tensor, positions = self._together(tensor, positions)
        return super().take_along(tensor, positions, axis)

    def scatter(self, tensor: Tensor, positions: Tensor, rows: Tensor, accumulate: bool) -> Tensor:
        tensor, positions, rows = self._together(tensor, positions, rows)
        return super().scatter(tensor, positions, rows, accumulate)


class _NpuPrimitives(_DevicePrimitives):
    # CANN lacks some arithmetic on narrow integers, such as their sign.
    computed_in: ClassVar = {each: wide for each, wide in WIDENED.items() if wide == "int32"}


class _Array(Array):
    """An array that torch's own functions accept, for a reference written only for torch."""

    __slots__ = ()

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: object, args: Values = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        xp = namespace_for(unwrap([*args, *kwargs.values()]))
        return Facade(function, xp.wrap)(*args, **kwargs)


class Namespace(functions.Namespace):
    """An `xp` that creates arrays on `device`."""

    _array_class = _Array

    def __init__(self, device: torch.device, primitives: TorchPrimitives | None = None) -> None:
        kinds = {"cpu": TorchPrimitives, "npu": _NpuPrimitives}
        super().__init__(primitives or kinds.get(device.type, _DevicePrimitives)(device))
        self.device = device
        # The same device, as the planner and `uo.trace()` name it.
        self.runtime_device = device.type, device.index or 0


namespace_on = functools.cache(Namespace)
