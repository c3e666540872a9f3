"""The NumPy adapter's `xp`. Unlike NumPy 1, it never promotes dtypes based on values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from unified_ops.adapters.common import facade
from unified_ops.adapters.numpy.tensors import TENSORS
from unified_ops.adapters.numpy.xp import xp as bare
from unified_ops.core.dtypes import DType
from unified_ops.core.errors import OpTypeError, OpValueError, describe
from unified_ops.core.limits import MAX_INT64
from unified_ops.core.xp import formulas
from unified_ops.core.xp.functions import Namespace
from unified_ops.core.xp.primitives import WIDENED, Formula, Primitives, Shape

_RENAMED = {
    "bitwise_invert": "invert",
    "bitwise_left_shift": "left_shift",
    "bitwise_right_shift": "right_shift",
}


class _Primitives(Primitives[np.ndarray]):
    dtypes, our_dtypes = TENSORS.native_dtypes, TENSORS.our_dtypes
    tensor_class = np.ndarray
    computed_in = WIDENED

    def formula(self, name: str, dtype: DType) -> Formula | None:
        # NumPy raises for a negative exponent, where the other frameworks round to zero.
        return formulas.integer_pow if name == "pow" and dtype.is_integer else None

    def operators(self, xp: Namespace) -> facade.ArrayOperators:
        return facade.ArrayOperators("numpy", xp)

    def draw(self, generator: Any) -> np.ndarray:
        if generator is None:
            seed = np.random.randint(MAX_INT64, dtype=np.int64)
        elif isinstance(generator, np.random.Generator):
            seed = generator.integers(MAX_INT64)
        else:
            raise OpTypeError(f"a generator is a numpy.random.Generator, got {describe(generator)}")
        return np.array([seed, 0], np.int64)

    def empty_on(self, device: Any) -> np.ndarray:
        if device not in (None, "cpu"):
            raise OpValueError(f"NumPy's only device is 'cpu', got {describe(device)}")
        return np.zeros(1, np.int32)

    def nonzero(self, tensor: np.ndarray) -> np.ndarray:
        return np.flatnonzero(tensor)

    def full(self, shape: Shape, value: Any, dtype: DType, like: object = None) -> np.ndarray:
        return np.full(shape, value, self.dtypes[dtype])

    def constant(self, data: np.ndarray) -> np.ndarray:
        return data

    def count_to(self, stop: int) -> np.ndarray:
        return np.arange(stop)

    def cast(self, tensor: np.ndarray, dtype: DType) -> np.ndarray:
        return tensor.astype(self.dtypes[dtype])

    def elementwise(self, name: str, *tensors: np.ndarray) -> np.ndarray:
        function = getattr(bare, name, None) or getattr(np, _RENAMED.get(name, name))
        return np.asarray(function(*tensors))

    def where(self, condition: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.where(condition, first, second)

    def reduce(self, name: str, tensor: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
        return np.asarray(getattr(np, name)(tensor, axes), tensor.dtype)

    def along(self, name: str, tensor: np.ndarray, axis: int) -> np.ndarray:
        dtype = np.int64 if name.startswith("arg") else tensor.dtype
        return np.asarray(getattr(bare, name)(tensor, axis=axis), dtype)

    def matmul(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return first @ second

    def reshape(self, tensor: np.ndarray, shape: Shape) -> np.ndarray:
        return tensor.reshape(shape)

    def permute(self, tensor: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
        return tensor.transpose(axes)

    def broadcast(self, tensor: np.ndarray, shape: Shape, dtype: DType) -> np.ndarray:
        return np.broadcast_to(tensor, shape)

    def concat(self, tensors: Sequence[np.ndarray], axis: int) -> np.ndarray:
        return np.concatenate(tensors, axis)

    def slice(self, tensor: np.ndarray, shape: Shape, axis: int, part: slice) -> np.ndarray:
        return tensor[(*[slice(None)] * axis, part)]

    def take(self, tensor: np.ndarray, positions: np.ndarray, axis: int) -> np.ndarray:
        return np.take(tensor, positions, axis)

    def take_along(self, tensor: np.ndarray, positions: np.ndarray, axis: int) -> np.ndarray:
        return np.take_along_axis(tensor, positions, axis)

    def scatter(
        self, tensor: np.ndarray, positions: np.ndarray, rows: np.ndarray, accumulate: bool
    ) -> np.ndarray:
        return bare.scatter(tensor, positions, rows, accumulate=accumulate)


xp = Namespace(_Primitives())
