"""Run an op on a batch of calls, for vmap: as one call where its independent dimensions allow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from unified_ops.adapters.common.call_values import (
    Tensors,
    flatten,
    inputs_of,
    unflatten,
    with_inputs,
)
from unified_ops.core.definition import independent
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.independent import SUM, Cut
from unified_ops.core.errors import UnifiedOpsError
from unified_ops.core.schema.binding import Values
from unified_ops.core.shapes.spec import TensorSpec
from unified_ops.core.xp.array import Facade
from unified_ops.core.xp.functions import Namespace


class Batch:
    """A batch of `size` calls.

    `axes` has the batch axis of each input tensor, or None if all calls share the tensor. `call`
    takes a value for each argument and returns one for each output. It writes nothing in place.
    """

    def __init__(
        self,
        op: Definition,
        tensors: Tensors,
        xp: Namespace | Facade,
        values: Values,
        axes: Sequence[int | None],
        size: int,
        call: Callable[[Values], Values],
    ) -> None:
        self._op, self._tensors, self._xp, self._size, self._call = op, tensors, xp, size, call
        self._values = values
        self._batched = [axis is not None for axis in axes]
        self._inputs = [
            x if axis is None else xp.moveaxis(x, axis, 0)
            for x, axis in zip(inputs_of(op, values), axes, strict=True)
        ]
        self._samples = [
            TensorSpec(spec.shape[batched:], spec.dtype)
            for spec, batched in zip(map(tensors.spec, self._inputs), self._batched, strict=True)
        ]
        self._specs = with_inputs(op, values, self._samples)
        self._forms = op.infer(self._specs)

    def run(self) -> list[Any]:
        """One value for each output, with the batch as its first dimension."""
        op = self._op
        if op.elementwise:
            rank = max(spec.ndim for spec in self._samples)
            return self._one_call([self._spread(i, rank) for i in range(len(self._inputs))])
        cuts = independent.cuts(op, self._specs)
        for cut in filter(self._covers, cuts):
            return self._folded(cut)
        # There is no dimension to merge the batch into. Try it as a new leading dimension.
        if not cuts and self._leads():
            return self._one_call(self._inputs)
        return self._looped()

    def _one_call(self, inputs: Sequence[Any]) -> list[Any]:
        return list(self._call(with_inputs(self._op, self._values, inputs)))

    def _spread(self, index: int, rank: int) -> Any:
        x, shape = self._inputs[index], self._samples[index].shape
        padded = (*(1,) * (rank - len(shape)), *shape)
        if self._batched[index]:
            return self._xp.reshape(x, (self._size, *padded))
        return self._xp.broadcast_to(x, (self._size, *padded))

    def _input_dims(self, cut: Cut) -> list[int | None]:
        op = self._op
        return [cut.arguments[i] for i in op.tensor_arguments for _ in flatten([self._values[i]])]

    def _covers(self, cut: Cut) -> bool:
        pairs = zip(self._batched, self._input_dims(cut), strict=True)
        return SUM not in cut.outputs and all(dim is not None for batched, dim in pairs if batched)

    def _folded(self, cut: Cut) -> list[Any]:
        xp, size, inputs = self._xp, self._size, []
        for x, spec, dim in zip(self._inputs, self._samples, self._input_dims(cut), strict=True):
            if dim is not None:
                merged = (*spec.shape[:dim], size * spec.shape[dim], *spec.shape[dim + 1 :])
                x = xp.reshape(xp.moveaxis(xp.broadcast_to(x, (size, *spec.shape)), 0, dim), merged)
            inputs.append(x)
        parts = []
        for output, form, at in zip(self._one_call(inputs), self._forms, cut.outputs, strict=True):
            for y, spec in zip(flatten([output]), flatten([form]), strict=True):
                if not isinstance(at, int):
                    parts.append(xp.broadcast_to(y, (size, *spec.shape)))
                    continue
                apart = xp.reshape(y, (*spec.shape[:at], size, *spec.shape[at:]))
                parts.append(xp.moveaxis(apart, at, 0))
        return unflatten(self._forms, parts)

    def _leads(self) -> bool:
        """Whether the op accepts the batch as a leading dimension that is independent."""
        specs = with_inputs(self._op, self._values, map(self._tensors.spec, self._inputs))
        dims = [0 if batched else None for batched in self._batched]
        try:
            shapes = [spec.shape for spec in flatten(self._op.infer(specs))]
            cuts = independent.cuts(self._op, specs)
        except UnifiedOpsError:
            return False
        return shapes == [(self._size, *spec.shape) for spec in flatten(self._forms)] and any(
            self._input_dims(cut) == dims and set(cut.outputs) <= {0, None} for cut in cuts
        )

    def _looped(self) -> list[Any]:
        xp, pairs = self._xp, list(zip(self._inputs, self._batched, strict=True))
        if self._size == 0:
            dtypes = self._tensors.native_dtypes
            empty = [xp.zeros((0, *s.shape), dtype=dtypes[s.dtype]) for s in flatten(self._forms)]
            return unflatten(self._forms, empty)
        calls = [
            flatten(self._one_call([x[i] if batched else x for x, batched in pairs]))
            for i in range(self._size)
        ]
        return unflatten(self._forms, [xp.stack(list(each)) for each in zip(*calls, strict=True)])
