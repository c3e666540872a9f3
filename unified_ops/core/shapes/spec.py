"""A tensor as inference sees it: a shape and a dtype, with no data."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable
from typing import Any

from unified_ops.core import dtypes
from unified_ops.core.errors import OpTypeError, OpValueError, describe
from unified_ops.core.limits import MAX_INT64, MAX_RANK
from unified_ops.core.shapes.dims import AtMost, as_shape, is_known
from unified_ops.core.shapes.formats import format_number


class TensorSpec:
    """The shape and dtype of a tensor, without its data. Inference takes and returns these.

    Args:
        shape: The size of each dimension. While a graph is built, a size may be a symbol that
            supports the arithmetic of an int.
        dtype: A dtype's name, such as `"float32"`, or the `dtype` of another spec.
        format: A private storage format of Ascend, such as `"FRACTAL_NZ"`. 0 is the plain format.

    Attributes:
        shape, dtype, format: As given. A dtype equals its name, and has `is_floating`, `is_integer`
            and `bits`.
        ndim: The number of dimensions.
        numel: The number of elements.

    Raises:
        ValueError: If a size is negative, or there are more than 16 dimensions.

    Example:
        >>> spec = uo.TensorSpec((2, 3), "float16")
        >>> spec.numel, spec.dtype.bits, str(spec)
        (6, 16, 'float16[2, 3]')
    """

    __slots__ = ("dtype", "format", "shape")

    def __init__(self, shape: Iterable[int], dtype: str | int, *, format: str | int = 0) -> None:
        if not isinstance(shape, Iterable):
            raise OpTypeError(f"a shape is a sequence of dimensions, got {describe(shape)}")
        self.shape: tuple[int, ...] = as_shape(map(_dimension, shape))
        self.dtype = dtypes.dtype(dtype)
        self.format = format_number(format) if format else 0
        if len(self.shape) > MAX_RANK:
            raise OpValueError(f"the shape {self.shape} has more than {MAX_RANK} dimensions")
        known = [dim for dim in self.shape if is_known(dim)]
        if known and min(known) < 0:
            raise OpValueError(f"the shape {self.shape} has a negative dimension")
        if math.prod(filter(None, known)) * self.dtype.bits // 8 > MAX_INT64:
            raise OpValueError(f"the size of a {self} tensor overflows 64 bits")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TensorSpec):
            return NotImplemented
        return self.dtype == other.dtype and self.shape == other.shape

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"

    def __repr__(self) -> str:
        return f"TensorSpec({self.shape}, '{self.dtype}')"


def bounded_axes(spec: TensorSpec) -> tuple[int, ...]:
    """The axes whose sizes depend on the data."""
    return tuple(axis for axis, dim in enumerate(spec.shape) if isinstance(dim, AtMost))


def largest(spec: TensorSpec) -> TensorSpec:
    """`spec` with each data-dependent size replaced by its upper bound."""
    if not bounded_axes(spec):
        return spec
    shape = (dim.bound if isinstance(dim, AtMost) else dim for dim in spec.shape)
    return TensorSpec(shape, spec.dtype, format=spec.format)


def _dimension(dim: Any) -> Any:
    if type(dim) is int or isinstance(dim, numbers.Integral):
        return int(dim)
    if dim is None:
        raise OpTypeError("a dimension is None. For one that depends on the data, use uo.at_most")
    if not hasattr(dim, "__index__"):
        raise OpTypeError(f"a dimension must be an int, got {describe(dim)}")
    return dim
