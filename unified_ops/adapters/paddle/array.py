"""The arrays of Paddle's `xp`: eager tensors with the array API's shapes and arithmetic.

A bare tensor will not do. Its shape is a list, it rounds some Python scalars to float32, and
Paddle's CPU build has next to no arithmetic for half-precision or narrow integer types.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import paddle
from paddle import _C_ops

from unified_ops.adapters.paddle.tensors import OUR_DTYPES

MOST_SLICED = 6  # Paddle slices no tensor of a higher rank.
_COMPUTED_IN = {
    paddle.float16: paddle.float32,
    paddle.bfloat16: paddle.float32,
    **dict.fromkeys((paddle.bool, paddle.uint8, paddle.int8, paddle.int16), paddle.int32),
}


def unwrap(value: Any) -> Any:
    """`value` with a tensor in place of each array, those in sequences included."""
    if type(value) is Array:
        return value.tensor
    return [unwrap(item) for item in value] if isinstance(value, list | tuple) else value


def wrap(value: Any) -> Any:
    """`value` with an array in place of each tensor, those in sequences included."""
    if isinstance(value, paddle.Tensor):
        return Array(value)
    return type(value)(map(wrap, value)) if type(value) in (list, tuple) else value


def cast(tensor: Any, dtype: Any) -> Any:
    return tensor if tensor.dtype == dtype else _C_ops.cast(tensor, dtype)


def computed_in(dtype: Any) -> Any:
    """The dtype in which every Paddle kernel can work on data of `dtype`."""
    return _COMPUTED_IN.get(dtype, dtype)


def filled(shape: Iterable[int], value: Any, dtype: Any, place: Any) -> Any:
    return _C_ops.full(list(shape), value, dtype, place)


def scalar_dtype(value: Any) -> Any:
    """The dtype that a Python number has when nothing else decides it."""
    if isinstance(value, bool):
        return paddle.bool
    return paddle.int64 if isinstance(value, int) else paddle.float32


def _kind(dtype: Any) -> int:
    ours = OUR_DTYPES[dtype]
    return 0 if ours == "bool" else 1 if ours.is_integer else 3 if ours.is_complex else 2


def promote(first: Any, second: Any) -> Any:
    """The dtype that holds both."""
    if first == second:
        return first
    narrow, wide = sorted((first, second), key=lambda each: (_kind(each), OUR_DTYPES[each].bits))
    if _kind(narrow) == _kind(wide) and OUR_DTYPES[narrow].bits == OUR_DTYPES[wide].bits:
        return paddle.int16 if _kind(wide) == 1 else paddle.float32
    return wide


def operands(*values: Any, floating: bool = False) -> tuple[Any, list[Any]]:
    """The dtype of a result, and `values` as tensors of the dtype that it is computed in."""
    items = [value.tensor if type(value) is Array else value for value in values]
    tensors = [item for item in items if isinstance(item, paddle.Tensor)]
    dtype = tensors[0].dtype
    for tensor in tensors[1:]:
        dtype = promote(dtype, tensor.dtype)
    for item in items:
        if not isinstance(item, paddle.Tensor) and _kind(scalar_dtype(item)) > _kind(dtype):
            dtype = scalar_dtype(item)
    if floating and _kind(dtype) < 2:
        dtype = paddle.float32
    wide = computed_in(dtype)
    return dtype, [
        cast(item, wide)
        if isinstance(item, paddle.Tensor)
        else filled((), item, wide, tensors[0].place)
        for item in items
    ]


def apply(function: Callable[..., Any], *values: Any, floating: bool = False) -> Array:
    """A function whose result has the dtype of its operands."""
    dtype, tensors = operands(*values, floating=floating)
    return Array(cast(function(*tensors), dtype))


def ask(function: Callable[..., Any], *values: Any) -> Array:
    """A function whose result is truth values or indices."""
    return Array(function(*operands(*values)[1]))


def power(base: Any, exponent: Any) -> Array:
    if isinstance(exponent, int):
        # Unlike a tensor exponent, this has a gradient of every order for a negative base.
        return apply(lambda x: paddle.pow(x, exponent), base)
    return apply(paddle.pow, base, exponent)


def matmul(first: Any, second: Any) -> Array:
    dtype, tensors = operands(first, second)
    if _kind(dtype) < 2:
        tensors = [cast(tensor, paddle.float64) for tensor in tensors]
    return Array(cast(paddle.matmul(*tensors), dtype))


def around(shape: Sequence[int], axis: int) -> list[int]:
    """Three dimensions, of which `axis` is the second."""
    return [math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])]


def _sliced_by_axis(tensor: Any, parts: tuple[Any, ...]) -> Any:
    result = np.broadcast_to(0, tensor.shape)[parts].shape  # NumPy also checks the index.
    if 0 in result:
        return filled(result, 0, tensor.dtype, tensor.place)
    shape, axis = list(tensor.shape), 0
    taking = [each for each in parts if each is not None]
    for part in taking:
        if part is not ...:
            tensor = _C_ops.reshape(tensor, around(shape, axis))[:, part]
            shape[axis] = tensor.shape[1] if type(part) is slice else 1
        axis += len(shape) - len(taking) + 1 if part is ... else 1
    return _C_ops.reshape(tensor, list(result))


def _arithmetic(function: Callable[..., Any], floating: bool = False) -> tuple[Any, Any]:
    """An operator and its reflection."""
    return (
        lambda self, other: apply(function, self, other, floating=floating),
        lambda self, other: apply(function, other, self, floating=floating),
    )


def _comparison(function: Callable[..., Any]) -> Any:
    return lambda self, other: ask(function, self, other)


class Array:
    """A tensor, as a reference or a backward sees it."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def ndim(self) -> int:
        return self.tensor.ndim

    @property
    def dtype(self) -> Any:
        return self.tensor.dtype

    __add__, __radd__ = _arithmetic(_C_ops.add)
    __sub__, __rsub__ = _arithmetic(_C_ops.subtract)
    __mul__, __rmul__ = _arithmetic(_C_ops.multiply)
    __truediv__, __rtruediv__ = _arithmetic(_C_ops.divide, floating=True)
    __floordiv__, __rfloordiv__ = _arithmetic(_C_ops.floor_divide)
    __mod__, __rmod__ = _arithmetic(_C_ops.remainder)
    __and__, __rand__ = _arithmetic(_C_ops.bitwise_and)
    __or__, __ror__ = _arithmetic(_C_ops.bitwise_or)
    __xor__, __rxor__ = _arithmetic(_C_ops.bitwise_xor)
    __lt__ = _comparison(_C_ops.less_than)
    __le__ = _comparison(_C_ops.less_equal)
    __gt__ = _comparison(_C_ops.greater_than)
    __ge__ = _comparison(_C_ops.greater_equal)
    # Paddle's own `equal` lets floats differ by 1e-8.
    __eq__ = _comparison(lambda x, y: (x <= y) & (x >= y))
    __ne__ = _comparison(lambda x, y: ~((x <= y) & (x >= y)))
    __pow__ = power
    __matmul__ = matmul

    def __rpow__(self, base: Any) -> Array:
        return power(base, self)

    def __neg__(self) -> Array:
        return self * -1

    def __pos__(self) -> Array:
        return self

    def __abs__(self) -> Array:
        return apply(paddle.abs, self)

    def __invert__(self) -> Array:
        return Array(operator.invert(self.tensor))

    def __getitem__(self, index: Any) -> Array:
        parts = index if isinstance(index, tuple) else (index,)
        is_basic = all(each is None or each is ... or type(each) in (int, slice) for each in parts)
        if self.ndim > MOST_SLICED and is_basic:
            return Array(_sliced_by_axis(self.tensor, parts))
        return Array(self.tensor[tuple(unwrap(parts))] if parts else self.tensor)

    def __bool__(self) -> bool:
        return bool(self.tensor)

    def __repr__(self) -> str:
        return repr(self.tensor)
