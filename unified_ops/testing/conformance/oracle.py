"""What a call should give: the reference in float64 NumPy, and its finite differences."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

import unified_ops.numpy  # noqa: F401  # It fills `xp.ops`.
from unified_ops.adapters.common import call_values, facade
from unified_ops.adapters.numpy.xp import xp
from unified_ops.core import lowering
from unified_ops.core.autodiff import tape
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.samples import Case, Sampler, SampleTensor
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.schema.binding import map_items
from unified_ops.core.shapes.spec import TensorSpec
from unified_ops.core.xp.reference import differs, evaluate
from unified_ops.testing.conformance.cases import as_declared, size_of, specs_of

# Above this many elements, the oracle differentiates the reference with a tape instead of using
# finite differences.
_MOST_DIFFERENCES = 256
# The second order is worked out for at most this many elements of each input.
_MOST_SECOND_DIFFERENCES = 24


class Oracle:
    def __init__(self, op: Definition, case: Case) -> None:
        self._op, self._case = op, case
        self._inferred = op.infer(specs_of(op, case))
        self._values = op.map_tensors(case.values, _exact)
        # `wrt` lists the arguments that have gradients. `varied` lists those that the sample lets
        # us check.
        self.wrt = [
            index
            for index in op.tensor_arguments
            if index not in op.host
            and (tensors := call_values.flatten([case.values[index]]))
            and all(each.dtype.is_floating for each in tensors)
        ]
        self.varied = [i for i in self.wrt if op.argument_names[i] not in case.constants]

    @functools.cached_property
    def specs(self) -> Sequence[Any]:
        """What inference gave, with the sizes that depend on the data if they can be known."""
        if not lowering.is_bounded(self._inferred):
            return self._inferred
        try:
            arrays = call_values.flatten(self.outputs or self._evaluate(self._values))
        except OpNotImplementedError:
            return self._inferred
        pairs = zip(call_values.flatten(self._inferred), arrays, strict=True)
        return call_values.unflatten(
            self._inferred,
            [
                spec if differs(y.shape, spec) else TensorSpec(y.shape, spec.dtype)
                for spec, y in pairs
            ],
        )

    @functools.cached_property
    def outputs(self) -> list[Any] | None:
        """The reference's outputs, or None if the op has no reference."""
        return self._evaluate(self._values) if self._op.reference else None

    @functools.cached_property
    def numbers(self) -> dict[int, Any]:
        """What the reference gives for each result that is a number, by its index."""
        op = self._op
        outputs = evaluate(op, xp, self._values) if op.reference else ()
        return {i: y for i, y in enumerate(outputs) if op.outputs[i].holds_number}

    def drawn_with(self, seed: int) -> list[Any]:
        """What the reference gives for another draw."""
        values = list(self._values)
        for index in self._op.declared.generators:
            values[index] = np.array([seed, 4 * index], np.int64)
        return self._evaluate(values)

    @functools.cached_property
    def cotangents(self) -> list[Any]:
        """Random data for each output that has a gradient, and None for the others."""
        sampler, op = Sampler("float32", {}, 1), self._op
        constants = op.declared.constants_in(as_declared(op, self._case.values))
        return [
            map_items(spec, lambda each: sampler.tensor(*each.shape, dtype=each.dtype))
            if index not in constants
            and not lowering.is_bounded([spec])
            and all(s.dtype.is_floating for s in call_values.flatten([spec]))
            else None
            for index, spec in enumerate(self.specs)
        ]

    @functools.cached_property
    def gradients(self) -> list[Any] | None:
        """One for each of `wrt`, or None if they cannot be known."""
        op, inputs = self._op, [self._values[index] for index in self.wrt]
        if size_of(op, self._case) <= _MOST_DIFFERENCES:
            try:
                return [map_items(each, self._differences) for each in inputs]
            except OpNotImplementedError:
                return None  # It has no reference, and no kernel for this data on the CPU.
        if op.reference is None:
            return None

        def loss(on: Any, arrays: Sequence[Any]) -> list[Any]:
            outputs = evaluate(op, on, call_values.with_inputs(op, self._values, arrays))
            return call_values.flatten(
                y for y, g in zip(outputs, self.cotangents, strict=True) if g is not None
            )

        arrays = call_values.inputs_of(op, self._values)
        with np.errstate(all="ignore"):
            given: list[Any] = [*arrays, *map(_exact, call_values.flatten(self.cotangents))]
            found = call_values.with_inputs(
                op, self._values, tape.pulled_back(loss, len(arrays))(xp, given)
            )
        return [found[index] for index in self.wrt]

    @functools.cached_property
    def directions(self) -> list[Any]:
        """Random data in the shape of each argument in `varied`."""
        sampler = Sampler("float32", {}, 2)
        return [
            map_items(self._case.values[i], lambda x: sampler.tensor(*x.shape, dtype=x.dtype))
            for i in self.varied
        ]

    @functools.cached_property
    def second_gradients(self) -> list[Any]:
        """What `Harness.second_gradients` should give, and NaN where that is not known.

        Only finite differences are used, because adapters use the tape for their own second order.
        """
        inputs = [map_items(self._values[i], self._second_differences) for i in self.varied]
        with np.errstate(all="ignore"):
            slopes = map(_settled, self._slopes(4e-6), self._slopes(1e-6))
            return [*inputs, *call_values.unflatten(self.cotangents, slopes)]

    @property
    def is_exact(self) -> bool:
        """Whether `gradients` were computed in float64."""
        return self._op.reference is not None

    def _evaluate(self, values: Sequence[Any]) -> list[Any]:
        op = self._op
        if op.reference is None:
            narrow = iter(call_values.inputs_of(op, self._case.values))
            values = op.map_tensors(values, lambda x: x.astype(next(narrow).array.dtype))
            returned = call_values.call_with(facade.function_of("numpy", op), op, values)
            return call_values.as_outputs(op, values, returned)
        with np.errstate(all="ignore"):
            pairs = zip(evaluate(op, xp, values), self._inferred, strict=True)
            return [None if spec is None else map_items(y, np.array) for y, spec in pairs]

    def _differences(self, array: np.ndarray) -> np.ndarray:
        cotangents = [_exact(each) for each in call_values.flatten(self.cotangents)]
        gradient = np.zeros(array.shape)
        for place in np.ndindex(array.shape):
            centre, sides = array[place], []
            step = (1e-6 if self.is_exact else 2**-7) * max(1, abs(centre))
            for array[place] in (centre + step, centre - step):
                pairs = zip(self._evaluate(self._values), self.cotangents, strict=True)
                sides.append(call_values.flatten(y for y, g in pairs if g is not None))
            array[place] = centre
            triples = zip(*sides, cotangents, strict=True)
            gradient[place] = sum(((up - down) * g).sum() for up, down, g in triples) / (2 * step)
        return gradient

    def _slopes(self, step: float) -> list[np.ndarray]:
        """The derivative along `directions` of each result that has a cotangent."""
        inputs = [self._values[index] for index in self.varied]
        sides = []
        for shift in (step, -step):
            pairs = zip(
                call_values.flatten(inputs), call_values.flatten(self.directions), strict=True
            )
            moved = call_values.unflatten(
                inputs, [np.asarray(x + shift * _exact(v)) for x, v in pairs]
            )
            given = dict(zip(self.varied, moved, strict=True))
            outputs = self._evaluate([given.get(i, each) for i, each in enumerate(self._values)])
            results = zip(outputs, self.cotangents, strict=True)
            sides.append(call_values.flatten(y for y, g in results if g is not None))
        return [(up - down) / (2 * step) for up, down in zip(*sides, strict=True)]

    def _second_differences(self, array: np.ndarray) -> np.ndarray:
        cotangents = [_exact(each) for each in call_values.flatten(self.cotangents)]

        def difference(place: tuple[Any, ...], step: float) -> float:
            centre, sides = array[place], []
            for array[place] in (centre + step, centre - step):
                sides.append(self._slopes(step))
            array[place] = centre
            triples = zip(*sides, cotangents, strict=True)
            return sum(((up - down) * g).sum() for up, down, g in triples) / (2 * step)

        found = np.full(array.shape, np.nan)
        count = min(array.size, _MOST_SECOND_DIFFERENCES)
        with np.errstate(all="ignore"):
            for position in np.linspace(0, array.size - 1, count).round().astype(int):
                place = np.unravel_index(position, array.shape)
                found[place] = _settled(difference(place, 4e-4), difference(place, 1e-4))
        return found


def _settled(coarse: Any, fine: Any) -> np.ndarray:
    """A finite difference, or NaN where it depends on the step size, as it does near a kink."""
    return np.where(np.isclose(coarse, fine, 1e-4, 1e-4), fine, np.nan)


def _exact(tensor: SampleTensor) -> np.ndarray:
    return tensor.array.astype(np.float64 if tensor.dtype.is_floating else tensor.array.dtype)
