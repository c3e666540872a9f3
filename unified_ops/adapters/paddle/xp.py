"""The `xp` of references and backwards, in Paddle's eager ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle
from paddle import _C_ops

from unified_ops.adapters.common import facade
from unified_ops.adapters.paddle.tensors import TENSORS
from unified_ops.core.dtypes import DType
from unified_ops.core.xp import formulas, functions
from unified_ops.core.xp.array import Facade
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


class _Primitives(Primitives):
    dtypes, our_dtypes = TENSORS.native_dtypes, TENSORS.our_dtypes
    tensor_class = paddle.Tensor
    computed_in = WIDENED
    takes_empty = broadcasts = False
    most_sliced = 6

    def __init__(self, place: Any) -> None:
        self._place = place

    def formula(self, name: str, dtype: DType) -> Formula | None:
        if dtype.is_integer:
            return _ON_INTEGERS.get(name)
        if name == "sqrt" and dtype == "float32" and self._place._equals(HOST):
            return formulas.in_float64(name)  # The primitive gives NaN for an infinity.
        return _ON_FLOATS.get(name) if dtype.is_floating else None

    def placed(self, tensor: Any) -> Any:
        return tensor if tensor.place._equals(self._place) else tensor._copy_to(self._place, True)

    def operators(self, xp: Any) -> Any:
        return Facade(facade.operators("paddle"), xp.wrap)

    def full(self, shape: Shape, value: Any, dtype: DType, like: Any = None) -> Any:
        return self.placed(_C_ops.full(list(shape), value, self.dtypes[dtype], self._place))

    def constant(self, data: Any) -> Any:
        return paddle.to_tensor(data, place=self._place)

    def count_to(self, stop: Any) -> Any:
        return self.constant(np.arange(stop))

    def cast(self, tensor: Any, dtype: DType) -> Any:
        return _C_ops.cast(tensor, self.dtypes[dtype])

    def elementwise(self, name: str, *tensors: Any) -> Any:
        if name == "negative":
            return _C_ops.multiply(*tensors, self.full((), -1, self.our_dtypes[tensors[0].dtype]))
        if name == "round":
            return paddle.round(*tensors)
        return getattr(_C_ops, _RENAMED.get(name, name))(*tensors)

    def where(self, condition: Any, first: Any, second: Any) -> Any:
        return _C_ops.where(condition, first, second)

    def reduce(self, name: str, tensor: Any, axes: tuple[int, ...]) -> Any:
        if name == "sum":
            return self.placed(paddle.sum(tensor, axis=list(axes), dtype=tensor.dtype))
        return getattr(paddle, _RENAMED.get(name, name))(tensor, axis=list(axes))

    def along(self, name: str, tensor: Any, axis: int) -> Any:
        if name == "argsort":
            return paddle.argsort(tensor, axis=axis, stable=True)
        if name == "cumulative_sum":
            return paddle.cumsum(tensor, axis=axis, dtype=tensor.dtype)
        return getattr(paddle, name)(tensor, axis=axis)

    def matmul(self, first: Any, second: Any) -> Any:
        return paddle.matmul(first, second)

    def reshape(self, tensor: Any, shape: Shape) -> Any:
        return _C_ops.reshape(tensor, list(shape))

    def permute(self, tensor: Any, axes: tuple[int, ...]) -> Any:
        return paddle.transpose(tensor, list(axes))

    def broadcast(self, tensor: Any, shape: Shape, dtype: DType) -> Any:
        return paddle.expand(tensor, list(shape))

    def concat(self, tensors: Sequence[Any], axis: int) -> Any:
        return paddle.concat(list(tensors), axis=axis)

    def slice(self, tensor: Any, shape: Shape, axis: int, part: slice) -> Any:
        return tensor[(*[slice(None)] * axis, part)]

    def take(self, tensor: Any, positions: Any, axis: int) -> Any:
        return paddle.index_select(tensor, positions, axis)

    def take_along(self, tensor: Any, positions: Any, axis: int) -> Any:
        return paddle.take_along_axis(tensor, positions, axis, broadcast=False)

    def scatter(self, tensor: Any, positions: Any, rows: Any, accumulate: bool) -> Any:
        if accumulate:
            return paddle.scatter_nd_add(tensor, positions.unsqueeze(1), rows)
        return paddle.scatter(tensor, positions, rows)


class Namespace(functions.Namespace):
    """An `xp` that creates arrays on `place`."""

    _primitives: _Primitives

    def __init__(self, place: Any) -> None:
        super().__init__(_Primitives(place))

    def placed(self, tensor: Any) -> Any:
        """`tensor` on this place. An op with no kernel for the device may leave it on the host."""
        return self._primitives.placed(tensor)
