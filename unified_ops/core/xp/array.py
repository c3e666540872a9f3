"""An array of `xp`: a framework's tensor, with the standard's operators in place of its own."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from types import EllipsisType
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from unified_ops.core.dtypes import DType
from unified_ops.core.errors import OpTypeError
from unified_ops.core.xp import indexing
from unified_ops.core.xp.primitives import Shape


class DataType:
    """For annotations: a dtype of `xp`, such as `xp.float32`. It is the framework's own object."""


def _unary(name: str) -> Callable[[Array], Array]:
    return lambda self: self.xp._apply(name, self)


def _binary(name: str) -> Callable[[Array, ArrayOrNumber], Array]:
    return lambda self, other: self.xp._apply(name, self, other)


def _with_reflection(name: str) -> tuple[Callable[[Array, ArrayOrNumber], Array], ...]:
    return _binary(name), lambda self, other: self.xp._apply(name, other, self)


class Array:
    """A tensor as a reference or a backward sees it. It cannot be written to.

    It supports Python's arithmetic, bitwise and comparison operators, and indexing.

    Attributes:
        shape, ndim, size: Its shape, its number of dimensions and its number of elements.
        dtype: The framework's dtype. Compare it with those of `xp`, such as `xp.float32`.
        T, mT: The transpose of a matrix, and of each matrix in a batch.
    """

    __slots__ = ("dtype", "shape", "tensor", "xp")
    # Makes `numpy_scalar + array` call our reflected operator.
    __array_priority__ = 100

    def __init__(self, xp: Any, tensor: Any, shape: Shape, dtype: DataType) -> None:
        self.xp, self.tensor, self.dtype = xp, tensor, dtype
        self.shape: tuple[int, ...] = shape

    @property
    def kind(self) -> DType:
        return self.xp._our_dtypes[self.dtype]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def mT(self) -> Array:
        return self.xp.matrix_transpose(self)

    @property
    def T(self) -> Array:
        return self.xp.permute_dims(self, tuple(range(self.ndim))[::-1])

    __add__, __radd__ = _with_reflection("add")
    __sub__, __rsub__ = _with_reflection("subtract")
    __mul__, __rmul__ = _with_reflection("multiply")
    __truediv__, __rtruediv__ = _with_reflection("divide")
    __floordiv__, __rfloordiv__ = _with_reflection("floor_divide")
    __mod__, __rmod__ = _with_reflection("remainder")
    __and__, __rand__ = _with_reflection("bitwise_and")
    __or__, __ror__ = _with_reflection("bitwise_or")
    __xor__, __rxor__ = _with_reflection("bitwise_xor")
    __lshift__, __rlshift__ = _with_reflection("bitwise_left_shift")
    __rshift__, __rrshift__ = _with_reflection("bitwise_right_shift")
    __lt__, __le__ = map(_binary, ("less", "less_equal"))
    __gt__, __ge__ = map(_binary, ("greater", "greater_equal"))
    __eq__, __ne__ = map(_binary, ("equal", "not_equal"))  # type: ignore[assignment]
    __neg__, __abs__, __invert__ = map(_unary, ("negative", "abs", "bitwise_invert"))

    def __pos__(self) -> Array:
        return self

    def __pow__(self, exponent: ArrayOrNumber) -> Array:
        return self.xp.pow(self, exponent)

    def __rpow__(self, base: ArrayOrNumber) -> Array:
        return self.xp.pow(base, self)

    def __matmul__(self, other: Array) -> Array:
        return self.xp.matmul(self, other)

    def __rmatmul__(self, other: Array) -> Array:
        return self.xp.matmul(other, self)

    def __getitem__(self, index: Index | tuple[Index, ...]) -> Array:
        return indexing.indexed(self.xp, self, index)

    def __iter__(self) -> Iterator[Array]:
        return (self[index] for index in range(len(self)))

    def __len__(self) -> int:
        if not self.shape:
            raise OpTypeError("a 0-d array has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        return bool(self.xp._item(self))

    def __int__(self) -> int:
        return int(self.xp._item(self))

    def __float__(self) -> float:
        return float(self.xp._item(self))

    def __index__(self) -> int:
        return self.xp._item(self).__index__()

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.asarray(self.tensor, dtype)

    def __repr__(self) -> str:
        return f"Array({self.tensor!r})"

    if not TYPE_CHECKING:  # Hidden from type checkers, so that they report any use of these.

        def __setitem__(self, index: object, value: object) -> NoReturn:
            raise OpTypeError("an array of xp cannot be written to. Use xp.where or xp.scatter")

        def __getattr__(self, name: str) -> Any:
            """Forward other attributes to the tensor, for a reference written for one framework."""
            if name.startswith("_") or not hasattr(self.tensor, name):
                raise AttributeError(f"an array of xp has no '{name}'. Use a function of xp")
            found = getattr(self.tensor, name)
            return Facade(found, self.xp.wrap) if callable(found) else self.xp.wrap(found)


ArrayOrNumber: TypeAlias = Array | float
Index: TypeAlias = Array | int | slice | EllipsisType | None


def unwrap(value: Any) -> Any:
    """`value` with a tensor in place of each array, those in lists and tuples included."""
    if isinstance(value, Array):
        return value.tensor
    kind = type(value)
    return kind(map(unwrap, value)) if kind is list or kind is tuple else value


class Facade:
    """Wraps the functions under `target` so that they take and return arrays instead of tensors."""

    def __init__(self, target: Any, wrap: Callable[[Any], Any]) -> None:
        self.__target, self.__wrap = target, wrap

    def __getattr__(self, name: str) -> Facade:
        return Facade(getattr(self.__target, name), self.__wrap)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            kwargs = {name: unwrap(value) for name, value in kwargs.items()}
        return self.__wrap(self.__target(*map(unwrap, args), **kwargs))
