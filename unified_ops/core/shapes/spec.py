"""A tensor as inference sees it: a shape and a dtype, with no data."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable
from typing import Any

from unified_ops.core import dtypes
from unified_ops.core.errors import OpNotImplementedError, OpTypeError, OpValueError, describe
from unified_ops.core.limits import MAX_INT64, MAX_RANK
from unified_ops.core.shapes.dims import as_shape, is_known


class TensorSpec:
    """The shape and dtype of a tensor. A dimension is an int, or a symbol that acts as one.

    Symbols come while a graph is built. `format` is 0, unless the device stores the tensor in a
    layout of its own.
    """

    __slots__ = ("dtype", "format", "shape")

    def __init__(self, shape: Iterable[int], dtype: str, *, format: int = 0) -> None:
        if not isinstance(shape, Iterable):
            raise OpTypeError(f"a shape is a sequence of dimensions, got {describe(shape)}")
        self.shape: tuple[int, ...] = as_shape(map(_dimension, shape))
        self.dtype = dtypes.dtype(dtype)
        self.format = format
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


def _dimension(dim: Any) -> Any:
    if type(dim) is int or isinstance(dim, numbers.Integral):
        return int(dim)
    if dim is None:
        raise OpNotImplementedError("a result whose shape depends on data is not supported")
    if not hasattr(dim, "__index__"):
        raise OpTypeError(f"a dimension must be an int, got {describe(dim)}")
    return dim
