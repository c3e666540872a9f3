"""An `xp` on bare NumPy arrays, for the kit's float64 answers. It shares no rule with the rest."""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np

from unified_ops.adapters.common import facade
from unified_ops.adapters.numpy.tensors import TENSORS
from unified_ops.core.xp import subset


class Namespace:
    """What NumPy lacks or spells otherwise. The rest is NumPy's own."""

    bfloat16 = None
    ops = facade.operators("numpy")

    def __init__(self) -> None:
        for name in (*subset.CONSTANTS, *subset.function_names()):
            if not hasattr(self, name):
                setattr(self, name, getattr(np, name))
        vars(self).update(TENSORS.native_dtypes)

    pow, concat = staticmethod(np.power), staticmethod(np.concatenate)
    permute_dims = staticmethod(np.transpose)

    def astype(self, x: Any, dtype: Any, *, copy: builtins.bool = True) -> Any:
        return np.asarray(x).astype(dtype, copy=copy)

    def isdtype(self, dtype: Any, kind: Any) -> builtins.bool:
        return subset.is_kind(TENSORS.our_dtypes, dtype, kind)

    def erf(self, x: Any) -> Any:
        x = np.asarray(x)
        return np.vectorize(math.erf, otypes=[float])(x).astype(x.dtype)

    def clip(self, x: Any, min: Any = None, max: Any = None) -> Any:
        return x if min is None and max is None else np.clip(x, min, max)

    def matrix_transpose(self, x: Any) -> Any:
        return np.swapaxes(x, -1, -2)

    def expand_dims(self, x: Any, axis: int = 0) -> Any:
        return np.expand_dims(x, axis)

    def cumulative_sum(
        self,
        x: Any,
        *,
        axis: int | None = None,
        dtype: Any = None,
        include_initial: builtins.bool = False,
    ) -> Any:
        sums = np.cumsum(x, axis=axis or 0, dtype=dtype)
        return np.insert(sums, 0, 0, axis=axis or 0) if include_initial else sums

    def argsort(
        self, x: Any, *, axis: int = -1, descending: builtins.bool = False, stable: Any = True
    ) -> Any:
        if not descending:
            return np.argsort(x, axis=axis, kind="stable")
        return x.shape[axis] - 1 - np.flip(self.argsort(np.flip(x, axis), axis=axis), axis)

    def sort(
        self, x: Any, *, axis: int = -1, descending: builtins.bool = False, stable: Any = True
    ) -> Any:
        return np.take_along_axis(x, self.argsort(x, axis=axis, descending=descending), axis)

    def take_along_axis(self, x: Any, indices: Any, *, axis: int = -1) -> Any:
        return np.take_along_axis(x, indices, axis)

    def scatter(
        self, x: Any, indices: Any, values: Any, *, axis: int = 0, accumulate: builtins.bool = False
    ) -> Any:
        result = np.array(x)
        place: Any = (*[slice(None)] * (axis % x.ndim), indices)
        if accumulate:
            np.add.at(result, place, values)
        else:
            result[place] = values
        return result


xp = Namespace()
