"""The calls that an op is checked on: its samples, and those samples at other sizes.

They are calls of the op's plain form, in which a random op gets a fixed seed and offset.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from unified_ops.adapters.common.call_values import inputs_of
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.inference import describe_call
from unified_ops.core.definition.samples import Case, Sampler, SampleTensor, cases_of, rounded
from unified_ops.core.dtypes import DTYPES, FLOATS, DType
from unified_ops.core.errors import UnifiedOpsError
from unified_ops.core.lowering.forms import Plain
from unified_ops.core.schema.binding import items_of

_DRAW = SampleTensor(np.array([20111112 << 24, 8], np.int64), DTYPES["int64"])
_ON_THE_DEVICE = SampleTensor(np.zeros(1, np.int32), DTYPES["int32"])


def plain_case(op: Definition, case: Case) -> Case:
    """A sample of the declared op, as a call of its plain form `op`."""
    if not isinstance(op, Plain):
        return case
    declared = op.declared
    values = [*case.values, *[None] * (len(op.schema.arguments) - len(case.values))]
    for index in declared.generators:
        values[index] = _DRAW
    for index in declared.placements if case.culprit is None else ():
        values[index] = None
    is_placed = any(items_of(values[i]) for i in declared.tensor_arguments if i not in op.host)
    for index in op.devices:
        values[index] = None if is_placed else _ON_THE_DEVICE
    return replace(case, values=tuple(values))


def as_declared(op: Definition, values: Sequence[Any], device: str | None = None) -> list[Any]:
    """Convert a plain call's values back to what a user passes, with the default generator."""
    found = list(values[: len(op.declared.schema.arguments)])
    for index, each in enumerate(op.declared.schema.arguments):
        if each.type.base in ("Generator", "Device"):
            found[index] = device if each.type.base == "Device" else None
        elif index in op.declared.placements and found[index] is None:
            found[index] = each.default
    return found


def specs_of(op: Definition, case: Case) -> tuple[Any, ...]:
    return op.map_tensors(case.values, lambda tensor: tensor.spec)


def size_of(op: Definition, case: Case) -> int:
    return sum(math.prod(tensor.shape) for tensor in inputs_of(op, case.values))


def describe(op: Definition, case: Case) -> str:
    """Describe the call, including its data if there are at most 16 elements."""
    text = f"{op.name}({describe_call(op, specs_of(op, case))})"
    if size_of(op, case) > 16:
        return text
    data = (
        np.array2string(x.array, precision=4, separator=", ") for x in inputs_of(op, case.values)
    )
    return f"{text} on " + " ".join(", ".join(data).split())


class Cases:
    def __init__(self, op: Definition) -> None:
        self._op = op
        self.samples = functools.cache(self._samples)
        self.resized = functools.cache(self._resized)

    def dtypes(self) -> list[DType]:
        """The dtypes that the samples name, or the floating-point dtypes that the op accepts."""
        op = self._op.declared
        if op.sample_dtypes is not None:
            return list(op.sample_dtypes)
        return [each for each in FLOATS if any(map(self.is_valid, self.good(each)))]

    def good(self, dtype: str) -> list[Case]:
        return [case for case in self.samples(dtype) if case.culprit is None]

    def bad(self, dtype: str) -> list[Case]:
        return [case for case in self.samples(dtype) if case.culprit is not None]

    def at_sizes(self, dtype: str, sizes: Iterable[int]) -> list[Case]:
        """The good samples with one size changed at a time, without those that the op rejects."""
        return [case for size in sizes for case in self.resized(dtype, size)]

    def is_valid(self, case: Case) -> bool:
        try:
            self._op.infer(specs_of(self._op, case))
        except UnifiedOpsError:
            return False
        return True

    def _samples(self, dtype: str) -> list[Case]:
        op = self._op.declared
        found = cases_of(op, dtype) if op.samples else [self._guess(dtype)]
        return [plain_case(self._op, case) for case in found]

    def _guess(self, dtype: str) -> Case:
        """For an op with no samples: matrices of one shape, and plain values for the rest."""
        sampler, op = Sampler(dtype, {}, 0), self._op.declared
        plain = {"float": 0.5, "bool": False, "str": "", "ScalarType": dtype}

        def value(kind: Any) -> Any:
            item = sampler.tensor(3, 8) if kind.is_tensor else plain.get(kind.base, 1)
            return [item] if kind.is_list else item

        values = [a.default if a.has_default else value(a.type) for a in op.schema.arguments]
        return Case((), {}, op.normalize(values))

    def _resized(self, dtype: str, size: int) -> list[Case]:
        op, sampler = self._op, Sampler(dtype, {}, 0)
        list(sampler.cases(op.declared))
        if sampler.defaults:
            found = [
                plain_case(op, case)
                for name in sampler.defaults
                for case in cases_of(op.declared, dtype, {name: size})
            ]
        else:
            found = [each for case in self.good(dtype) for each in self._stretched(case, size)]
        seen = {str(specs_of(op, case)) for case in self.good(dtype)}
        kept = []
        for case in found:
            if case.culprit is None and str(specs_of(op, case)) not in seen and self.is_valid(case):
                seen.add(str(specs_of(op, case)))
                kept.append(case)
        return kept

    def _stretched(self, case: Case, size: int) -> Iterator[Case]:
        """Resize a sample with fixed shapes: set all dimensions of one length to `size`."""
        tensors = inputs_of(self._op, case.values)
        if not all(tensor.dtype.is_floating and tensor.array.size for tensor in tensors):
            return  # Resizing could put an index out of range.
        for length in sorted({dim for tensor in tensors for dim in tensor.shape}):

            def stretch(tensor: SampleTensor, length: int = length) -> SampleTensor:
                shape: Sequence[int] = [size if dim == length else dim for dim in tensor.shape]
                return SampleTensor(
                    rounded(np.resize(tensor.array, shape), tensor.dtype), tensor.dtype
                )

            yield replace(case, values=self._op.map_tensors(case.values, stretch))
