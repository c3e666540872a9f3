"""The `xp` for references and backwards, built on Paddle's eager ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle

from unified_ops.adapters.common import facade
from unified_ops.adapters.paddle import internals
from unified_ops.adapters.paddle.internals import Place, native_op
from unified_ops.adapters.paddle.tensors import TENSORS, Tensor, device_of
from unified_ops.core.dtypes import DType
from unified_ops.core.errors import OpTypeError, OpValueError, describe
from unified_ops.core.xp import formulas, functions
from unified_ops.core.xp.primitives import WIDENED, Formula, Primitives, Shape

HOST = paddle.CPUPlace()
_RENAMED = {
    "bitwise_invert": "bitwise_not",
    "greater": "greater_than",
    "less": "less_than",
    "max": "amax",
    "min": "amin",
    "pow": "elementwise_pow",
}
_ON_INTEGERS: dict[str, Formula] = {
    "bitwise_left_shift": formulas.bitwise_left_shift,
    "bitwise_right_shift": formulas.bitwise_right_shift,
    "floor_divide": formulas.integer_floor_divide,
    "matmul": formulas.integer_matmul,
    "pow": formulas.integer_pow,
    "remainder": formulas.integer_remainder,
}
_ON_FLOATS: dict[str, Formula] = {
    "argmax": formulas.argmax,
    "equal": formulas.equal,
    "not_equal": formulas.not_equal,
    "remainder": formulas.signed_remainder,
}


def check_generator(generator: object) -> None:
    if not isinstance(generator, internals.GENERATOR_CLASS):
        raise OpTypeError(f"the generator must be a Paddle generator, got {describe(generator)}")


def place_for(device: Any) -> Place:
    """The place for a factory op's `device`: a place, a name such as "npu:0", or None."""
    if device is None:
        return internals.default_place()
    if not isinstance(device, str | internals.PLACE_CLASS):
        raise OpTypeError(f"the device must be a Paddle place or its name, got {describe(device)}")
    try:
        return internals.place_named(device)
    except (ValueError, AttributeError):  # For "gpu", a bug in Paddle raises AttributeError.
        raise OpValueError(f"Paddle has no device {device!r} here") from None


class _Primitives(Primitives[Tensor]):
    dtypes, our_dtypes = TENSORS.native_dtypes, TENSORS.our_dtypes
    tensor_class = paddle.Tensor
    computed_in = WIDENED
    takes_empty = broadcasts = False
    most_sliced = 6

    def __init__(self, place: Place) -> None:
        self._place, self._name = place, str(place)

    def device_type(self) -> str:
        return device_of(self._place)[0]

    def formula(self, name: str, dtype: DType) -> Formula | None:
        if dtype.is_integer:
            return _ON_INTEGERS.get(name)
        if name == "sqrt" and dtype == "float32" and self._name == str(HOST):
            return formulas.in_float64(name)  # The primitive gives NaN for an infinity.
        return _ON_FLOATS.get(name) if dtype.is_floating else None

    def placed(self, tensor: Tensor) -> Tensor:
        return (
            tensor
            if str(tensor.place) == self._name
            else internals.copy_to(tensor, self._place, True)
        )

    def operators(self, xp: functions.Namespace) -> facade.ArrayOperators:
        return facade.ArrayOperators("paddle", xp)

    def full(self, shape: Shape, value: float, dtype: DType, like: Tensor | None = None) -> Tensor:
        return self.placed(native_op("full")(list(shape), value, self.dtypes[dtype], self._place))

    def constant(self, data: np.ndarray) -> Tensor:
        return paddle.to_tensor(data, place=self._place)

    def count_to(self, stop: int) -> Tensor:
        return self.constant(np.arange(stop))

    def draw(self, generator: Any) -> Tensor:
        """Build the seed from three uniform floats, 21 bits from each, as a graph does.

        We cannot use `randint`, because the NPU plug-in's version ignores the generator.
        """
        if generator is None:
            drawn = native_op("uniform")([3], paddle.float32, 0.0, 1.0, 0, self._place).tolist()
            seed = sum(int(u * 2**21) % 2**21 << 21 * i for i, u in enumerate(reversed(drawn)))
        else:
            check_generator(generator)
            seed = generator.random() % 2**63
        return paddle.to_tensor([seed, 0], paddle.int64, HOST)

    def empty_on(self, device: Any) -> Tensor:
        return native_op("empty")([1], paddle.int32, place_for(device))

    def nonzero(self, tensor: Tensor) -> Tensor:
        return self.placed(paddle.nonzero(tensor).flatten())

    def detach(self, tensor: Tensor) -> Tensor:
        return tensor if tensor.stop_gradient else tensor.detach()

    def cast(self, tensor: Tensor, dtype: DType) -> Tensor:
        return native_op("cast")(tensor, self.dtypes[dtype])

    def elementwise(self, name: str, *tensors: Tensor) -> Tensor:
        if name == "negative":
            return native_op("multiply")(
                *tensors, self.full((), -1, self.our_dtypes[tensors[0].dtype])
            )
        if name == "round":
            return paddle.round(*tensors)
        return native_op(_RENAMED.get(name, name))(*tensors)

    def where(self, condition: Tensor, first: Tensor, second: Tensor) -> Tensor:
        return native_op("where")(condition, first, second)

    def reduce(self, name: str, tensor: Tensor, axes: tuple[int, ...]) -> Tensor:
        if name == "sum":
            return self.placed(paddle.sum(tensor, axis=list(axes), dtype=tensor.dtype))
        return getattr(paddle, _RENAMED.get(name, name))(tensor, axis=list(axes))

    def along(self, name: str, tensor: Tensor, axis: int) -> Tensor:
        if name == "argsort":
            return paddle.argsort(tensor, axis=axis, stable=True)
        if name == "cumulative_sum":
            return paddle.cumsum(tensor, axis=axis, dtype=tensor.dtype)
        return getattr(paddle, name)(tensor, axis=axis)

    def matmul(self, first: Tensor, second: Tensor) -> Tensor:
        return paddle.matmul(first, second)

    def reshape(self, tensor: Tensor, shape: Shape) -> Tensor:
        return native_op("reshape")(tensor, list(shape))

    def permute(self, tensor: Tensor, axes: tuple[int, ...]) -> Tensor:
        return paddle.transpose(tensor, list(axes))

    def broadcast(self, tensor: Tensor, shape: Shape, dtype: DType) -> Tensor:
        return paddle.expand(tensor, list(shape))

    def concat(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        return paddle.concat(list(tensors), axis=axis)

    def slice(self, tensor: Tensor, shape: Shape, axis: int, part: slice) -> Tensor:
        return tensor[(*[slice(None)] * axis, part)]

    def take(self, tensor: Tensor, positions: Tensor, axis: int) -> Tensor:
        return paddle.index_select(tensor, positions, axis)

    def take_along(self, tensor: Tensor, positions: Tensor, axis: int) -> Tensor:
        return paddle.take_along_axis(tensor, positions, axis, broadcast=False)

    def scatter(self, tensor: Tensor, positions: Tensor, rows: Tensor, accumulate: bool) -> Tensor:
        if accumulate:
            return paddle.scatter_nd_add(tensor, positions.unsqueeze(1), rows)
        return paddle.scatter(tensor, positions, rows)


class Namespace(functions.Namespace):
    """An `xp` that creates arrays on `place`."""

    _primitives: _Primitives

    def __init__(self, place: Place) -> None:
        super().__init__(_Primitives(place))
        self.place = place

    def placed(self, tensor: Tensor) -> Tensor:
        """Move `tensor` to this place. A native op with no kernel here leaves it on the host."""
        return self._primitives.placed(tensor)


_ON_HOST = Namespace(HOST)
_ON_DEVICES: dict[str, Namespace] = {}


def namespace_for(tensors: Sequence[Tensor]) -> Namespace:
    """The `xp` for the first of `tensors` that is on a device, or else for the host.

    The first tensor may mislead, because Paddle leaves some empty tensors on the host.
    """
    for tensor in tensors:
        if not (place := tensor.place).is_cpu_place():
            return namespace_on(place)
    return _ON_HOST


def namespace_on(place: Place) -> Namespace:
    return _ON_DEVICES.get(str(place)) or _ON_DEVICES.setdefault(str(place), Namespace(place))
