"""The functions of `xp`."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from unified_ops.core.dtypes import DTYPES, DType
from unified_ops.core.errors import OpTypeError, OpValueError
from unified_ops.core.shapes.dims import is_known, is_one
from unified_ops.core.xp import promotion, random, shapes, subset
from unified_ops.core.xp.array import Array, ArrayOrNumber, DataType
from unified_ops.core.xp.basis import Basis
from unified_ops.core.xp.promotion import BOOL, FLOAT32, INT64

Flag = builtins.bool
Axes = int | Sequence[int] | None
Dimensions = int | Sequence[int]
_Unary = Callable[["Namespace", ArrayOrNumber], Array]


def _unary(name: str) -> _Unary:
    return lambda self, x: self._apply(name, x)


def _binary(name: str) -> Callable[[Namespace, ArrayOrNumber, ArrayOrNumber], Array]:
    return lambda self, x1, x2: self._apply(name, x1, x2)


def _rounding(name: str) -> _Unary:
    def rounded(self: Namespace, x: ArrayOrNumber) -> Array:
        x = self._array(x)
        return self._apply(name, x) if promotion.kind(x.kind) > 1 else x

    return rounded


def _question(name: str, of_integers: Flag) -> _Unary:
    def ask(self: Namespace, x: ArrayOrNumber) -> Array:
        x = self._array(x)
        if promotion.kind(x.kind) > 1:
            return self._apply(name, x)
        return self._full(x.shape, of_integers, BOOL)

    return ask


class Namespace(Basis):
    """The type of `xp`, which has the array functions for a reference or a backward.

    Its functions return arrays. They also accept the framework's own tensors.
    """

    e, inf, nan, pi = math.e, math.inf, math.nan, math.pi

    bool: DataType
    int8: DataType
    int16: DataType
    int32: DataType
    int64: DataType
    uint8: DataType
    float16: DataType
    bfloat16: DataType
    float32: DataType
    float64: DataType

    if not TYPE_CHECKING:  # Hidden from type checkers, so that they report unknown names.

        def __getattr__(self, name: str) -> DataType | None:
            """The dtypes. bfloat16 is None where the framework lacks it."""
            if name in DTYPES and (name in self._primitives.dtypes or name == "bfloat16"):
                found = vars(self)[name] = self._primitives.dtypes.get(DTYPES[name])
                return found
            raise AttributeError(f"xp has no '{name}'")

    @functools.cached_property
    def ops(self) -> Any:
        return self._primitives.operators(self)

    def _chosen(self, dtype: DataType | None, default: DType) -> DType:
        return default if dtype is None else self._kind(dtype)

    # Creation

    def asarray(
        self, obj: object, *, dtype: DataType | None = None, copy: Flag | None = None
    ) -> Array:
        kind = None if dtype is None else self._kind(dtype)
        if not isinstance(obj, list | tuple | range):
            return self._array(obj, kind)
        if self._are_numbers(obj):
            data = np.asarray(obj)
            return self._constant(data, kind or (FLOAT32 if data.dtype == np.float64 else None))
        return self.stack([self.asarray(item, dtype=dtype) for item in obj])

    def _are_numbers(self, obj: object) -> Flag:
        if isinstance(obj, list | tuple | range):
            return all(map(self._are_numbers, obj))
        return isinstance(obj, int | float | complex | np.generic)

    def arange(
        self,
        start: float,
        stop: float | None = None,
        step: float = 1,
        *,
        dtype: DataType | None = None,
    ) -> Array:
        bounds = [self._operand(x) for x in ((0, start) if stop is None else (start, stop))]
        start, stop, step = *bounds, self._operand(step)
        default = self._result_kind((start, stop, step, 0))
        if type(step) in (int, float) and step == 0:
            raise OpValueError("the step of arange cannot be 0")
        is_constant = all(type(each) in (int, float) for each in (start, stop, step))
        if is_constant and (default is not INT64 or not range(start, stop, step)):
            return self._constant(np.arange(start, stop, step), self._chosen(dtype, default))
        if default is not INT64:
            raise OpTypeError("in a graph, arange over a dimension not known yet takes integers")
        count = stop - start if is_one(step) else -((start - stop) // step)
        counted = self._made(
            self._primitives.count_to(count), (count if is_constant else None,), INT64
        )
        counted = counted if is_one(step) else counted * step
        counted = counted if is_known(start) and start == 0 else counted + start
        return self._cast(counted, self._chosen(dtype, default))

    def full(
        self, shape: Dimensions, fill_value: ArrayOrNumber, *, dtype: DataType | None = None
    ) -> Array:
        value = self._operand(fill_value)
        return self._full(
            shapes.as_shape(shape), value, self._chosen(dtype, self._result_kind([value]))
        )

    def zeros(self, shape: Dimensions, *, dtype: DataType | None = None) -> Array:
        return self._full(shapes.as_shape(shape), 0, self._chosen(dtype, FLOAT32))

    def ones(self, shape: Dimensions, *, dtype: DataType | None = None) -> Array:
        return self._full(shapes.as_shape(shape), 1, self._chosen(dtype, FLOAT32))

    def full_like(
        self, x: Array, fill_value: ArrayOrNumber, *, dtype: DataType | None = None
    ) -> Array:
        kind, like = self._kind(x.dtype if dtype is None else dtype), getattr(x, "tensor", None)
        return self._full(tuple(x.shape), self._operand(fill_value), kind, like)

    def zeros_like(self, x: Array, *, dtype: DataType | None = None) -> Array:
        return self.full_like(x, 0, dtype=dtype)

    def ones_like(self, x: Array, *, dtype: DataType | None = None) -> Array:
        return self.full_like(x, 1, dtype=dtype)

    def random_uniform(self, generator: random.Generator, shape: Dimensions) -> Array:
        return random.uniform(self, generator, shapes.as_shape(shape))

    def tril(self, x: Array, *, k: int = 0) -> Array:
        return self.where(self._diagonals(x) <= k, x, False)

    def triu(self, x: Array, *, k: int = 0) -> Array:
        return self.where(self._diagonals(x) >= k, x, False)

    def _diagonals(self, x: Array) -> Array:
        rows, columns = (self.arange(x.shape[axis]) for axis in shapes.axes_of((-2, -1), x.ndim))
        return columns - self.expand_dims(rows, axis=1)

    # Data types

    def astype(self, x: Array, dtype: DataType, *, copy: Flag = True) -> Array:
        return self._array(x, self._kind(dtype))

    def finfo(self, type: DataType | Array) -> promotion.Limits:
        dtype = type.dtype if isinstance(type, Array | self._primitives.tensor_class) else type
        return promotion.limits(self._kind(dtype))._replace(dtype=dtype)

    iinfo = finfo

    def isdtype(self, dtype: DataType, kind: str | DataType | tuple[str | DataType, ...]) -> Flag:
        return subset.is_kind(self._our_dtypes, dtype, kind)

    # Element-wise

    cos, erf, exp, expm1 = map(_unary, ("cos", "erf", "exp", "expm1"))
    log, log1p, sin, sqrt, tanh = map(_unary, ("log", "log1p", "sin", "sqrt", "tanh"))
    abs, sign, logical_not = map(_unary, ("abs", "sign", "logical_not"))
    maximum, minimum = map(_binary, ("maximum", "minimum"))
    logical_and, logical_or = map(_binary, ("logical_and", "logical_or"))
    ceil, floor, round = map(_rounding, ("ceil", "floor", "round"))
    isnan, isinf = _question("isnan", False), _question("isinf", False)
    isfinite = _question("isfinite", True)

    def square(self, x: Array) -> Array:
        return self._apply("multiply", x, x)

    def pow(self, x1: ArrayOrNumber, x2: ArrayOrNumber) -> Array:
        base, exponent = self._operand(x1), self._operand(x2)
        if not isinstance(base, Array) or type(exponent) not in (int, float):
            return self._apply("pow", base, exponent)
        base = self._cast(base, self._result_kind((base, exponent)))
        if exponent < 0 and base.kind.is_integer:
            raise OpValueError(
                f"an array of {base.kind} cannot have the negative exponent {exponent}"
            )
        if exponent in (0, 1, 2):
            return base * base if exponent == 2 else base if exponent else self.ones_like(base)
        return self._apply("pow", base, exponent)

    def where(self, condition: Array | Flag, x1: ArrayOrNumber, x2: ArrayOrNumber) -> Array:
        return self._where(condition, x1, x2)

    def clip(
        self, x: Array, min: ArrayOrNumber | None = None, max: ArrayOrNumber | None = None
    ) -> Array:
        x = clipped = self._array(x)
        for bound, beyond in ((min, "less"), (max, "greater")):
            bound = None if bound is None else self._operand(bound)
            if bound is None or not promotion.holds(x.kind, bound):
                continue
            # If the bound is NaN, the result is NaN.
            replaced = self._apply(beyond, clipped, bound)
            if isinstance(bound, Array) or (type(bound) is float and math.isnan(bound)):
                replaced = replaced | self.isnan(bound)
            clipped = self.where(replaced, bound, clipped)
        is_same_kind = promotion.kind(clipped.kind) == promotion.kind(x.kind)
        return self._cast(clipped, x.kind) if is_same_kind else clipped

    # Reductions

    def max(self, x: Array, *, axis: Axes = None, keepdims: Flag = False) -> Array:
        return self._reduce("max", self._array(x), axis, keepdims)

    def min(self, x: Array, *, axis: Axes = None, keepdims: Flag = False) -> Array:
        return self._reduce("min", self._array(x), axis, keepdims)

    def all(self, x: Array, *, axis: Axes = None, keepdims: Flag = False) -> Array:
        return self._reduce("all", self._array(x, BOOL), axis, keepdims)

    def any(self, x: Array, *, axis: Axes = None, keepdims: Flag = False) -> Array:
        return self._reduce("any", self._array(x, BOOL), axis, keepdims)

    def _summand(self, x: Array, dtype: DataType | None) -> Array:
        x = self._array(x)
        return self._cast(x, self._chosen(dtype, INT64 if promotion.kind(x.kind) < 2 else x.kind))

    def sum(
        self, x: Array, *, axis: Axes = None, dtype: DataType | None = None, keepdims: Flag = False
    ) -> Array:
        return self._reduce("sum", self._summand(x, dtype), axis, keepdims)

    def mean(self, x: Array, *, axis: Axes = None, keepdims: Flag = False) -> Array:
        x = self._array(x)
        kind = promotion.with_number(x.kind, float)
        count = math.prod(x.shape[each] for each in shapes.axes_of(axis, x.ndim))
        total = self._reduce("sum", self._cast(x, promotion.promote(kind, FLOAT32)), axis, keepdims)
        return self._cast(total / count, kind)

    def argmax(self, x: Array, *, axis: int | None = None, keepdims: Flag = False) -> Array:
        x = self._array(x)
        axes = shapes.axes_of(axis, x.ndim)
        self._refuse_empty("argmax", x, axes)
        rows, along = (self.reshape(x, (-1,)), 0) if axis is None else (x, axes[0])
        found = self._along("argmax", rows, along)
        return self._reshape(found, shapes.reduced(x.shape, axes, keepdims))

    def cumulative_sum(
        self,
        x: Array,
        *,
        axis: int | None = None,
        dtype: DataType | None = None,
        include_initial: Flag = False,
    ) -> Array:
        x = self._summand(x, dtype)
        axis = shapes.axis_of(axis or 0, x.ndim)
        if include_initial:
            initial = self._full(shapes.replaced(x.shape, axis, 1), 0, x.kind)
            x = self.concat([initial, x], axis=axis)
        return self._along("cumulative_sum", x, axis)

    # Linear algebra

    def matmul(self, x1: Array, x2: Array) -> Array:
        x1, x2 = self._array(x1), self._array(x2)
        if not x1.ndim or not x2.ndim or shapes.differ(x1.shape[-1], x2.shape[-2:][0]):
            raise OpValueError(f"matmul cannot multiply the shapes {x1.shape} and {x2.shape}")
        if x2.ndim == 1:
            return self.squeeze(self.matmul(x1, self.expand_dims(x2, axis=1)), axis=-1)
        if x1.ndim == 1:
            return self.squeeze(self.matmul(self.expand_dims(x1, axis=0), x2), axis=-2)
        if x1.ndim > x2.ndim == 2 and not self._primitives.broadcasts:
            rows = self._reshape(x1, (math.prod(x1.shape[:-1]), x1.shape[-1]))
            return self._reshape(self.matmul(rows, x2), (*x1.shape[:-1], x2.shape[1]))
        kind = self._result_kind((x1, x2))
        stack = self._common_shape(x1.shape[:-2], x2.shape[:-2])
        if self._skips(x1.shape, x2.shape):
            return self._full((*stack, x1.shape[-2], x2.shape[-1]), 0, kind)
        wide = self._wide(kind)
        factors = [self._cast(x, wide) for x in (x1, x2)]
        if not self._primitives.broadcasts:
            factors = [self._broadcast(x, (*stack, *x.shape[-2:])) for x in factors]
        formula = self._primitives.formula("matmul", wide)
        return self._cast(formula(self, *factors) if formula else self._product(*factors), kind)

    def matrix_transpose(self, x: Array) -> Array:
        return self.moveaxis(x, -1, -2)

    # Manipulation

    def reshape(self, x: Array, shape: Sequence[int], *, copy: Flag | None = None) -> Array:
        return self._reshape(self._array(x), shapes.as_shape(shape))

    def permute_dims(self, x: Array, axes: Sequence[int]) -> Array:
        x = self._array(x)
        order = shapes.axes_of(axes, x.ndim)
        if len(order) != x.ndim:
            raise OpValueError(f"the axes {axes} are not a permutation of {x.ndim} dimensions")
        if order == tuple(range(x.ndim)):
            return x
        return self._moved(self._primitives.permute, x, tuple(x.shape[i] for i in order), order)

    def moveaxis(self, x: Array, source: Dimensions, destination: Dimensions) -> Array:
        places = (shapes.axes_of(each, x.ndim) for each in (destination, source))
        moved = dict(zip(*places, strict=True))
        rest = (axis for axis in range(x.ndim) if axis not in moved.values())
        return self.permute_dims(x, [moved[i] if i in moved else next(rest) for i in range(x.ndim)])

    def expand_dims(self, x: Array, axis: Dimensions = 0) -> Array:
        x = self._array(x)
        ndim = x.ndim + len(shapes.as_shape(axis))
        axes, dims = shapes.axes_of(axis, ndim), iter(x.shape)
        return self._reshape(x, tuple(1 if i in axes else next(dims) for i in range(ndim)))

    def squeeze(self, x: Array, axis: Dimensions) -> Array:
        x = self._array(x)
        axes = shapes.axes_of(axis, x.ndim)
        if any(shapes.differ(x.shape[each], 1) for each in axes):
            raise OpValueError(f"the axis {axis} of the shape {x.shape} cannot be squeezed")
        return self._reshape(x, shapes.reduced(x.shape, axes, False))

    def broadcast_to(self, x: Array, shape: Sequence[int]) -> Array:
        x, dims = self._array(x), shapes.as_shape(shape)
        pairs = zip(x.shape[::-1], dims[::-1], strict=False)
        if x.ndim > len(dims) or any(shapes.differ(a, b) and a != 1 for a, b in pairs):
            raise OpValueError(f"an array of shape {x.shape} does not broadcast to {dims}")
        return self._broadcast(x, dims)

    def concat(self, arrays: Sequence[Array], *, axis: int | None = 0) -> Array:
        parts = [self.reshape(x, (-1,)) if axis is None else self._array(x) for x in arrays]
        if not parts:
            raise OpValueError("there must be at least one array to join")
        kind, shape = self._result_kind(parts), parts[0].shape
        axis = shapes.axis_of(axis or 0, len(shape))
        for part in parts:
            others = (shapes.replaced(each, axis) for each in (shape, part.shape))
            if part.ndim != len(shape) or any(map(shapes.differ, *others)):
                raise OpValueError(f"the shapes {shape} and {part.shape} cannot be joined")
        shape = shapes.replaced(shape, axis, sum(x.shape[axis] for x in parts))
        if self._skips(shape):
            return self._full(shape, 0, kind)
        if len(shape) > self._primitives.most_sliced:
            rows = [self._reshape(x, shapes.around(x.shape, axis)) for x in parts]
            return self._reshape(self.concat(rows, axis=1), shape)
        wide = self._wide(kind)
        tensors = [self._cast(x, wide).tensor for x in parts if not self._skips(x.shape)]
        return self._cast(self._made(self._primitives.concat(tensors, axis), shape, wide), kind)

    def stack(self, arrays: Sequence[Array], *, axis: int = 0) -> Array:
        return self.concat([self.expand_dims(x, axis=axis) for x in arrays], axis=axis)

    def flip(self, x: Array, *, axis: Axes = None) -> Array:
        x = self._array(x)
        for each in shapes.axes_of(axis, x.ndim):
            x = self._moved(functools.partial(self._primitives.along, "flip"), x, x.shape, each)
        return x

    def repeat(self, x: Array, repeats: int, *, axis: int | None = None) -> Array:
        x = self.reshape(x, (-1,)) if axis is None else self._array(x)
        axis, repeats = shapes.axis_of(axis or 0, x.ndim), self._operand(repeats)
        if isinstance(repeats, Array) or (is_known(repeats) and repeats < 0):
            raise OpValueError(f"'repeats' must be a count, got {repeats}")
        before, size, after = shapes.around(x.shape, axis)
        rows = self._reshape(x, (before, size, 1, after))
        copies = self._broadcast(rows, (before, size, repeats, after))
        return self._reshape(copies, shapes.replaced(x.shape, axis, size * repeats))

    # Sorting and indexing

    def argsort(
        self, x: Array, *, axis: int = -1, descending: Flag = False, stable: Flag = True
    ) -> Array:
        x = self._array(x)
        axis = shapes.axis_of(axis, x.ndim)
        if not descending:
            return self._along("argsort", x, axis)
        order = self._along("argsort", self.flip(x, axis=axis), axis)
        return (x.shape[axis] - 1) - self.flip(order, axis=axis)

    def sort(
        self, x: Array, *, axis: int = -1, descending: Flag = False, stable: Flag = True
    ) -> Array:
        return self.take_along_axis(x, self.argsort(x, axis=axis, descending=descending), axis=axis)

    def nonzero(self, x: Array) -> tuple[Array, ...]:
        x = self._array(x, BOOL)
        if not x.ndim:
            raise OpValueError("nonzero takes an array with at least one dimension")
        if shapes.is_empty(x.shape):
            return (self._full((0,), 0, INT64),) * x.ndim
        flat = self._reshape(x, (x.size,))
        rest, found = self._made(self._primitives.nonzero(flat.tensor), (None,), INT64), []
        for size in x.shape[:0:-1]:
            found.append(rest % size)
            rest = rest // size
        return (rest, *found[::-1])

    def take(self, x: Array, indices: Array, *, axis: int | None = None) -> Array:
        x = self._array(x)
        axis = shapes.axis_of(axis or 0, x.ndim)
        positions = self._positions(indices, x.shape[axis])
        flat = self._reshape(positions, (positions.size,))
        found = self._gathered(self._primitives.take, x, flat, axis, (flat.size,))
        return self._reshape(found, shapes.replaced(x.shape, axis, *positions.shape))

    def take_along_axis(self, x: Array, indices: Array, *, axis: int = -1) -> Array:
        x = self._array(x)
        axis = shapes.axis_of(axis, x.ndim)
        positions = self._positions(indices, x.shape[axis])
        if positions.ndim != x.ndim:
            raise OpValueError(f"indices of shape {positions.shape} do not fit the shape {x.shape}")
        rest = self._common_shape(*(shapes.replaced(a.shape, axis, 1) for a in (x, positions)))
        if all(dim is not None for dim in rest):
            x, positions = (
                self._broadcast(a, shapes.replaced(rest, axis, a.shape[axis]))
                for a in (x, positions)
            )
        return self._gathered(
            self._primitives.take_along, x, positions, axis, (positions.shape[axis],)
        )

    def _gathered(
        self,
        primitive: Callable[..., Any],
        x: Array,
        positions: Array,
        axis: int,
        count: tuple[int, ...],
    ) -> Array:
        shape = shapes.replaced(x.shape, axis, *count)
        if shapes.is_empty(x.shape) and all(map(is_known, shape)) and not shapes.is_empty(shape):
            raise OpValueError(f"nothing can be taken along the axis {axis} of the shape {x.shape}")
        return self._cast(
            self._moved(primitive, self._widened(x), shape, positions.tensor, axis), x.kind
        )

    def scatter(
        self,
        x: Array,
        indices: Array,
        values: ArrayOrNumber,
        *,
        axis: int = 0,
        accumulate: Flag = False,
    ) -> Array:
        x = self._array(x)
        axis = shapes.axis_of(axis, x.ndim)
        positions = self._positions(indices, x.shape[axis])
        count = positions.size
        spread = self.broadcast_to(
            self.asarray(values, dtype=x.dtype), shapes.replaced(x.shape, axis, *positions.shape)
        )
        if shapes.is_empty(spread.shape):
            return x
        if shapes.is_empty(x.shape):
            raise OpValueError(f"nothing can be put along the axis {axis} of the shape {x.shape}")
        rows = self._reshape(spread, shapes.replaced(x.shape, axis, count))
        target, rows = (self.moveaxis(self._widened(each), axis, 0) for each in (x, rows))
        flat = self._reshape(positions, (count,))
        tensor = self._primitives.scatter(target.tensor, flat.tensor, rows.tensor, accumulate)
        return self._cast(
            self.moveaxis(self._made(tensor, target.shape, target.kind), 0, axis), x.kind
        )
