"""Run a kernel on NumPy arrays that have guard bytes around them, to see what it touches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from unified_ops.adapters.common import call_values
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.samples import Case
from unified_ops.core.plugins.harness import Harness
from unified_ops.kernels.runtime.native import native
from unified_ops.testing.conformance.comparison import Mismatch

# These bytes are NaN in any float dtype. So a kernel that reads a guard, or leaves part of a result
# unwritten, gives NaN.
_POISON = 0xFF
_LEAST_GUARD = 1 << 14


class _Guarded:
    def __init__(self, shape: Sequence[int], dtype: np.dtype[Any]) -> None:
        size = math.prod(shape) * dtype.itemsize
        self._guard = _LEAST_GUARD + size // 64 * 64
        self._bytes = np.full(size + 2 * self._guard, _POISON, np.uint8)
        self.array = self._bytes[self._guard : -self._guard].view(dtype).reshape(shape)

    def check(self, name: str) -> None:
        for side, guard in (
            ("before", self._bytes[: self._guard]),
            ("after", self._bytes[-self._guard :]),
        ):
            if count := np.count_nonzero(guard != _POISON):
                raise Mismatch(f"the kernel wrote out of bounds: {count} bytes {side} '{name}'")


def call_with_guards(
    harness: Harness, op: Definition, case: Case
) -> tuple[Sequence[Any], list[Any]]:
    """Make the call and return its values and outputs. Raises if the kernel wrote to a guard."""
    guarded: list[_Guarded] = []

    def empty(shape: Sequence[int], dtype: Any) -> np.ndarray:
        guarded.append(_Guarded(shape, dtype))
        return guarded[-1].array

    def copy(sample: Any) -> np.ndarray:
        given = harness.tensor(sample.array, sample.dtype)
        array = empty(given.shape, given.dtype)
        array[...] = given
        return array

    values = op.map_tensors(case.values, copy)
    native.allocate_numpy_with(empty)
    try:
        outputs = harness.call(op, values)
    finally:
        native.allocate_numpy_with(None)
    named = [(op.argument_names[i], values[i]) for i in op.tensor_arguments]
    named += zip(op.output_names, outputs, strict=True)
    names = {id(array): name for name, value in named for array in call_values.flatten([value])}
    for each in guarded:
        # A result with a data-dependent size is a copy, so the kernel's buffer has no known name.
        each.check(names.get(id(each.array), op.output_names[0]))
    return values, outputs
