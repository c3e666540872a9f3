"""An `xp` on bare NumPy arrays, for the kit's float64 answers.

It is independent of core/xp's rules.
"""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from unified_ops.adapters.common import facade
from unified_ops.adapters.numpy.tensors import TENSORS
from unified_ops.core.xp import random, subset


class Bare:
    """Defines the functions that NumPy lacks or names differently. The others are NumPy's own."""

    bfloat16 = None
    ops = facade.operators("numpy")

    def __init__(self) -> None:
        for name in (*subset.CONSTANTS, *subset.function_names()):
            if not hasattr(self, name):
                setattr(self, name, getattr(np, name))
        vars(self).update(TENSORS.native_dtypes)

    pow, concat = staticmethod(np.power), staticmethod(np.concatenate)
    permute_dims = staticmethod(np.transpose)

    def astype(self, x: np.ndarray, dtype: DTypeLike, *, copy: builtins.bool = True) -> np.ndarray:
        return np.asarray(x).astype(dtype, copy=copy)

    def isdtype(self, dtype: DTypeLike, kind: Any) -> builtins.bool:
        return subset.is_kind(TENSORS.our_dtypes, dtype, kind)

    def random_uniform(self, generator: random.Generator, shape: Any) -> np.ndarray:
        return random.uniform(self, generator, shape)

    def erf(self, x: np.ndarray) -> np.ndarray:
        x = np.asarray(x)
        return np.vectorize(math.erf, otypes=[float])(x).astype(x.dtype)

    def clip(
        self, x: np.ndarray, min: ArrayLike | None = None, max: ArrayLike | None = None
    ) -> np.ndarray:
        return x if min is None and max is None else np.clip(x, min, max)

    def matrix_transpose(self, x: np.ndarray) -> np.ndarray:
        return np.swapaxes(x, -1, -2)

    def expand_dims(self, x: np.ndarray, axis: int = 0) -> np.ndarray:
        return np.expand_dims(x, axis)

    def cumulative_sum(
        self,
        x: np.ndarray,
        *,
        axis: int | None = None,
        dtype: DTypeLike = None,
        include_initial: builtins.bool = False,
    ) -> np.ndarray:
        sums = np.cumsum(x, axis=axis or 0, dtype=dtype)
        return np.insert(sums, 0, 0, axis=axis or 0) if include_initial else sums

    def argsort(
        self,
        x: np.ndarray,
        *,
        axis: int = -1,
        descending: builtins.bool = False,
        stable: builtins.bool = True,
    ) -> np.ndarray:
        if not descending:
            return np.argsort(x, axis=axis, kind="stable")
        return x.shape[axis] - 1 - np.flip(self.argsort(np.flip(x, axis), axis=axis), axis)

    def sort(
        self,
        x: np.ndarray,
        *,
        axis: int = -1,
        descending: builtins.bool = False,
        stable: builtins.bool = True,
    ) -> np.ndarray:
        return np.take_along_axis(x, self.argsort(x, axis=axis, descending=descending), axis)

    def take_along_axis(self, x: np.ndarray, indices: np.ndarray, *, axis: int = -1) -> np.ndarray:
        return np.take_along_axis(x, indices, axis)

    def scatter(
        self,
        x: np.ndarray,
        indices: np.ndarray,
        values: ArrayLike,
        *,
        axis: int = 0,
        accumulate: builtins.bool = False,
    ) -> np.ndarray:
        result = np.array(x)
        place: Any = (*[slice(None)] * (axis % x.ndim), indices)
        if accumulate:
            np.add.at(result, place, values)
        else:
            result[place] = values
        return result


# Typed as Any because it is used wherever an `xp` is, although its arrays are not `Array`s.
xp: Any = Bare()
