"""Call primitives on arrays: convert the operands, and work out the result's dtype and shape."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unified_ops.core.dtypes import DTYPES, DType
from unified_ops.core.errors import OpTypeError, OpValueError, describe
from unified_ops.core.shapes.dims import is_known
from unified_ops.core.xp import promotion, shapes
from unified_ops.core.xp.array import Array
from unified_ops.core.xp.primitives import Primitives, Shape
from unified_ops.core.xp.promotion import BOOL, FLOAT32, INT64

_COMPARISONS = frozenset(("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"))
_QUESTIONS = _COMPARISONS | {"isfinite", "isinf", "isnan"}
_FLOATING = frozenset(
    ("cos", "divide", "erf", "exp", "expm1", "log", "log1p", "sin", "sqrt", "tanh")
)
_ON_BOOLS = {
    "bitwise_and": "logical_and",
    "bitwise_or": "logical_or",
    "bitwise_xor": "not_equal",
    "bitwise_invert": "logical_not",
}
# The result of each of these reductions over no elements. The other reductions have none.
_UNITS = {"sum": 0, "all": True, "any": False}


@functools.cache
def _signature(name: str, types: tuple[Any, ...]) -> tuple[str, DType, DType]:
    """The element-wise function, common dtype and result dtype for these operand types."""
    kind = promotion.result(types)
    if name in _FLOATING and promotion.kind(kind) < 2:
        kind = FLOAT32
    if name.startswith("bitwise") and promotion.kind(kind) > 1:
        raise OpTypeError(f"{name} takes integers, got {kind}")
    name = _ON_BOOLS.get(name, name) if kind is BOOL else name
    return name, kind, BOOL if name.startswith("logical") else _kind_of_result(name, kind)


def _kind_of_result(name: str, kind: DType) -> DType:
    if name == "abs" and kind.is_complex:
        return DTYPES[f"float{kind.bits // 2}"]
    return BOOL if name in _QUESTIONS else kind


def _beyond(number: object, kind: DType) -> OpValueError:
    return OpValueError(f"the number {number} is beyond the range of {kind}")


class Basis:
    """The helpers from which the functions of `xp` and those in `formulas` are built."""

    _array_class = Array

    def __init__(self, primitives: Primitives) -> None:
        self._primitives, self._our_dtypes = primitives, primitives.our_dtypes

    def wrap(self, value: Any) -> Any:
        """`value` with an array in place of each tensor, those in lists and tuples included."""
        kind = type(value)
        if kind is list or kind is tuple:
            return kind([self.wrap(item) for item in value])
        if isinstance(value, self._primitives.tensor_class):
            return self._array_class(self, value, self._primitives.shape(value), value.dtype)
        return value

    def _made(self, tensor: Any, shape: Shape, kind: DType) -> Array:
        for dim in shape:
            if dim is None:
                shape = self._primitives.completed(tensor, shape)
                break
        return self._array_class(self, tensor, shape, self._primitives.dtypes[kind])

    def _kind(self, dtype: object) -> DType:
        kind = dtype if isinstance(dtype, DType) else self._our_dtypes.get(dtype)
        if kind is None or kind not in self._primitives.dtypes:
            raise OpTypeError(f"{dtype!r} is not a dtype of this xp")
        return kind

    def _wide(self, kind: DType) -> DType:
        return self._primitives.computed_in.get(kind, kind)

    def _operand(self, value: object) -> Any:
        """Convert `value` to an array. A Python number or a symbol stays a number or a symbol."""
        if isinstance(value, Array) or type(value) in promotion.DEFAULTS:
            return value
        if isinstance(value, self._primitives.symbols):
            return value
        if isinstance(value, self._primitives.tensor_class):
            return self.wrap(value)
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray):
            return self._constant(value, None)
        raise OpTypeError(f"xp takes an array or a number here, got {describe(value)}")

    def _python_type(self, number: object) -> type:
        known = type(number) in promotion.DEFAULTS
        return type(number) if known else self._primitives.python_type(number)

    def _types(self, operands: Sequence[object]) -> tuple[Any, ...]:
        """The dtype of each array, and the Python type of each number."""
        return tuple([x.kind if isinstance(x, Array) else self._python_type(x) for x in operands])

    def _result_kind(self, operands: Sequence[object]) -> DType:
        return promotion.result(self._types(operands))

    def _array(self, value: object, kind: DType | None = None) -> Array:
        """An array or a number as an array, in `kind` if that is given."""
        value = value if isinstance(value, Array) else self._operand(value)
        if isinstance(value, Array):
            return value if kind is None else self._cast(value, kind)
        return self._full((), value, kind or promotion.DEFAULTS[self._python_type(value)])

    def _constant(self, data: np.ndarray, kind: DType | None) -> Array:
        if data.dtype.name not in DTYPES:
            raise OpTypeError(f"xp cannot make an array of {data.dtype} values")
        kind = kind or DTYPES[data.dtype.name]
        if self._skips(data.shape):
            return self._full(data.shape, 0, kind)
        made = FLOAT32 if promotion.is_narrow_float(kind) else kind
        tensor = self._primitives.constant(np.array(data, made.name))
        return self._cast(self._made(tensor, data.shape, made), kind)

    def _skips(self, *given: Shape) -> bool:
        """Whether one of these shapes is empty, and the primitives cannot handle empty tensors."""
        return not self._primitives.takes_empty and any(map(shapes.is_empty, given))

    def _full(self, shape: Shape, value: object, kind: DType, like: Any = None) -> Array:
        if any(dim is None or (is_known(dim) and dim < 0) for dim in shape):
            raise OpValueError(f"xp cannot make an array of the shape {shape}")
        if isinstance(value, Array):
            return self._broadcast(self._cast(value, kind), shape)
        if not promotion.holds(kind, value):
            raise _beyond(value, kind)
        return self._made(self._primitives.full(shape, value, kind, like), shape, kind)

    def _cast(self, x: Array, kind: DType) -> Array:
        old = x.kind
        if old is kind:
            return x
        if self._skips(x.shape):
            return self._full(x.shape, 0, kind)
        if kind is BOOL:
            return self._apply("not_equal", x, 0)
        if FLOAT32 not in (old, kind) and any(self._wide(k) is FLOAT32 for k in (old, kind)):
            x = self._cast(x, FLOAT32)
        return self._made(self._primitives.cast(x.tensor, kind), x.shape, kind)

    def _widened(self, x: Array) -> Array:
        return self._cast(x, self._wide(x.kind))

    def _moved_in(self, kind: DType) -> DType:
        return kind if kind is BOOL else self._wide(kind)

    def _moved(self, primitive: Callable[..., Any], x: Array, shape: Shape, *args: Any) -> Array:
        """The result of a primitive that only moves the elements of `x`."""
        if self._skips(shape):
            return self._full(shape, 0, x.kind)
        wide = self._cast(x, self._moved_in(x.kind))
        return self._cast(self._made(primitive(wide.tensor, *args), shape, wide.kind), x.kind)

    def _common_shape(self, *given: Shape) -> Shape:
        return shapes.broadcast(given, self._primitives.joined)

    def _broadcast(self, x: Array, shape: Shape) -> Array:
        if shapes.same(x.shape, shape):
            return x
        return self._moved(self._primitives.broadcast, x, shape, shape, self._moved_in(x.kind))

    def _reshape(self, x: Array, shape: Shape) -> Array:
        result = shapes.reshaped(x.shape, shape)
        if shapes.same(x.shape, result):
            return x
        if self._skips(x.shape, result):
            return self._full(result, 0, x.kind)
        given = tuple(-1 if dim is None else dim for dim in result)
        return self._made(self._primitives.reshape(x.tensor, given), result, x.kind)

    def _detach(self, x: Array) -> Array:
        return self._array_class(self, self._primitives.detach(x.tensor), x.shape, x.dtype)

    def _item(self, x: Array) -> Any:
        if any(shapes.differ(dim, 1) for dim in x.shape):
            raise OpValueError(f"an array of shape {x.shape} is not one number")
        return self._primitives.item((x if x.kind is BOOL else self._widened(x)).tensor)

    def _positions(self, indices: object, size: Any) -> Array:
        """`indices` as non-negative int64 positions. An invalid index ends up beyond the end."""
        indices = self._array(indices)
        if not indices.kind.is_integer:
            raise OpTypeError(f"indices must be integers, got {indices.kind}")
        indices = self._cast(indices, INT64)
        # Do not leave a position negative, because many primitives would wrap it around again.
        return self._where(indices < -size, size, indices + self._cast(indices < 0, INT64) * size)

    def _apply(self, name: str, *values: object) -> Array:
        """The standard's element-wise function of that name."""
        primitives = self._primitives
        operands = [x if isinstance(x, Array) else self._operand(x) for x in values]
        name, kind, result = _signature(name, self._types(operands))
        given = [x.shape for x in operands if isinstance(x, Array)]
        shape = shapes.broadcast(given, primitives.joined)
        if self._skips(shape):
            return self._full(shape, 0, result)
        if len(given) < len(operands):
            kind, operands = self._fitted(name, kind, operands)
        wide = BOOL if name.startswith("logical") else self._wide(kind)
        formula, last = primitives.formula(name, wide), operands[-1]
        if name == "divide" and type(last) in (int, float) and last:
            formula = None  # The division formula only corrects the results for a zero divisor.
        if formula:
            return self._cast(formula(self, *(self._array(x, wide) for x in operands)), result)
        if name in primitives.takes_numbers and not isinstance(last, Array):
            tensor = primitives.elementwise(name, self._array(operands[0], wide).tensor, last)
        else:
            tensor = primitives.elementwise(name, *[self._array(x, wide).tensor for x in operands])
        return self._cast(self._made(tensor, shape, _kind_of_result(name, wide)), result)

    def _fitted(self, name: str, kind: DType, operands: list[Any]) -> tuple[DType, list[Any]]:
        """For operands that include a number: the dtype to compute in, and the new operands."""
        for each in operands:
            if not promotion.holds(kind, each):
                if name not in _COMPARISONS:
                    raise _beyond(each, kind)
                kind = INT64
        # Round the number to the array's dtype before comparing.
        if name in _COMPARISONS and kind.is_half:
            return kind, [self._array(x, kind) for x in operands]
        is_reflected = name in ("add", "multiply") and not isinstance(operands[0], Array)
        return kind, operands[::-1] if is_reflected else operands

    def _native(self, name: str, *arrays: Array) -> Array:
        """The framework's own element-wise function."""
        shape = self._common_shape(*(x.shape for x in arrays))
        tensor = self._primitives.elementwise(name, *(x.tensor for x in arrays))
        return self._made(tensor, shape, _kind_of_result(name, arrays[0].kind))

    def _where(self, condition: object, first: object, second: object) -> Array:
        operands = [self._operand(first), self._operand(second)]
        kind = self._result_kind(operands)
        arrays = [self._array(condition, BOOL)]
        arrays += [self._widened(self._array(x, kind)) for x in operands]
        shape = self._common_shape(*(x.shape for x in arrays))
        if self._skips(shape):
            return self._full(shape, 0, kind)
        if not self._primitives.broadcasts:
            arrays = [self._broadcast(x, shape) for x in arrays]
        tensor = self._primitives.where(*(x.tensor for x in arrays))
        return self._cast(self._made(tensor, shape, self._wide(kind)), kind)

    def _reduce(
        self, name: str, x: Array, axis: int | Sequence[int] | None, keepdims: bool
    ) -> Array:
        axes = tuple(sorted(shapes.axes_of(axis, x.ndim)))
        shape = shapes.reduced(x.shape, axes, keepdims)
        if not axes:
            return x
        if name not in _UNITS:
            self._refuse_empty(name, x, axes)
        if self._skips(x.shape):
            return self._full(shape, _UNITS.get(name, 0), x.kind)
        wide = x if name in ("all", "any") else self._widened(x)
        formula = self._primitives.formula(name, wide.kind)
        found = formula(self, wide, axes) if formula else self._reduction(name, wide, axes)
        count = math.prod(x.shape[each] for each in axes)
        if not (is_known(count) or self._primitives.takes_empty):
            # If the reduced size turns out to be 0, the primitive leaves its result unwritten. So
            # supply that result here. For a reduction that has none, make a reshape fail instead.
            if name in _UNITS:
                found = self._where(self._array(count == 0), _UNITS[name], found)
            else:
                found = self._reshape(found, (*found.shape, 0 + (count > 0)))
        return self._reshape(self._cast(found, x.kind), shape)

    def _reduction(self, name: str, x: Array, axes: tuple[int, ...]) -> Array:
        """The framework's own reduction."""
        tensor = self._primitives.reduce(name, x.tensor, axes)
        return self._made(tensor, shapes.reduced(x.shape, axes, False), x.kind)

    def _refuse_empty(self, name: str, x: Array, axes: Sequence[int]) -> None:
        if shapes.is_empty(tuple(x.shape[axis] for axis in axes)):
            raise OpValueError(f"an array of shape {x.shape} has no {name} along the axes {axes}")

    def _along(self, name: str, x: Array, axis: int) -> Array:
        """`argmax`, `argsort` or `cumulative_sum`."""
        shape, kind = self._form_along(name, x, axis)
        if self._skips(x.shape):
            return self._full(shape, 0, kind)
        if x.ndim > self._primitives.most_sliced:
            rows = self._reshape(x, shapes.around(x.shape, axis))
            return self._reshape(self._along(name, rows, 1), shape)
        wide = self._widened(x)
        formula = self._primitives.formula(name, wide.kind)
        found = formula(self, wide, axis) if formula else self._native_along(name, wide, axis)
        return self._cast(found, kind)

    def _native_along(self, name: str, x: Array, axis: int) -> Array:
        return self._made(
            self._primitives.along(name, x.tensor, axis), *self._form_along(name, x, axis)
        )

    @staticmethod
    def _form_along(name: str, x: Array, axis: int) -> tuple[Shape, DType]:
        shape = shapes.replaced(x.shape, axis) if name == "argmax" else x.shape
        return shape, INT64 if name.startswith("arg") else x.kind

    def _product(self, first: Array, second: Array) -> Array:
        """The framework's own product of two stacks of matrices."""
        stack = self._common_shape(first.shape[:-2], second.shape[:-2])
        tensor = self._primitives.matmul(first.tensor, second.tensor)
        return self._made(tensor, (*stack, first.shape[-2], second.shape[-1]), first.kind)
