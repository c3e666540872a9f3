"""The checks of one call in one framework. Each raises if the op fails it.

A check that cannot judge a call returns the reason as a string.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from unified_ops.adapters.common import call_values
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.samples import Case, rounded
from unified_ops.core.errors import describe
from unified_ops.core.lowering.variant import declared_values
from unified_ops.core.plugins.harness import Harness
from unified_ops.core.schema.binding import map_items
from unified_ops.core.xp.reference import differs
from unified_ops.kernels.runtime import choice, planner
from unified_ops.testing.conformance import guards, layouts, randomness
from unified_ops.testing.conformance.cases import as_declared, specs_of
from unified_ops.testing.conformance.comparison import Mismatch, compare, tolerance_of
from unified_ops.testing.conformance.oracle import Oracle

oracle_of = functools.lru_cache(maxsize=4096)(Oracle)
_NOTHING_VARIES = "no sample has both an input and a result with a gradient"


class Checks:
    def __init__(self, op: Definition, harness: Harness, device: str) -> None:
        self._op, self._harness, self._device = op, harness, device
        # A device's own random numbers need not be those of the reference.
        has_kernels = bool(choice.kernels_on(op, device))
        self._draws_its_own = bool(op.declared.generators) and device != "cpu" and has_kernels

    def bounds(self, case: Case) -> None:
        self._verify(case, *guards.call_with_guards(self._harness, self._op, case))

    def values(self, case: Case, *, graph: bool = False) -> None:
        values = self._tensors(case.values, layouts.dense)
        self._verify(case, values, self._harness.call(self._op, values, graph=graph))

    def layout(self, case: Case, name: str) -> None:
        op, harness = self._op, self._harness
        if name == "broadcast":
            repeated = op.map_tensors(case.values, layouts.repeating)
            kept = [case.values[i] if i in op.mutated else v for i, v in enumerate(repeated)]
            case = replace(case, values=tuple(kept))
        values = list(self._tensors(case.values, layouts.LAYOUTS.get(name, layouts.broadcast)))
        for index in op.mutated if name == "broadcast" or harness.declines(op, "views") else ():
            values[index] = map_items(case.values[index], functools.partial(layouts.dense, harness))
        outputs = harness.call(op, values)
        self._verify(case, values, outputs)
        if op.reference is None or self._draws_its_own:
            plain = harness.call(op, self._tensors(case.values, layouts.dense))
            compared = (each[: len(op.declared.outputs)] for each in (outputs, plain))
            for actual, expected in zip(*map(call_values.flatten, compared), strict=True):
                tolerance = tolerance_of([harness.dtype(actual)])
                compare("a result", harness.array(actual), harness.array(expected), tolerance)

    def gradients(self, case: Case, *, graph: bool = False) -> str | None:
        op, harness, oracle = self._op, self._harness, oracle_of(self._op, case)
        wrt = oracle.varied
        if not (wrt and call_values.flatten(oracle.cotangents)):
            return _NOTHING_VARIES
        if self._draws_its_own:
            return randomness.slope(op, harness, case, oracle, graph)
        if oracle.gradients is None:
            return "it has no reference, and no sample that is small and that a CPU kernel takes"
        make = functools.partial(layouts.dense, harness)
        cotangents = [map_items(each, make) for each in oracle.cotangents]
        values = self._tensors(case.values, layouts.dense)
        found = harness.gradients(op, values, wrt, cotangents, graph=graph)
        # A gradient goes through about twice as many roundings as a result.
        tolerance = 2 * self._tolerance(case) if oracle.is_exact else 0.05
        for index, gradient in zip(wrt, found, strict=True):
            parts = gradient, oracle.gradients[oracle.wrt.index(index)], case.values[index]
            for actual, expected, sample in zip(
                *(call_values.flatten([p]) for p in parts), strict=True
            ):
                what = f"the gradient of '{op.argument_names[index]}'"
                self._check_kind(what, actual, sample.dtype)
                compare(what, harness.array(actual), expected, max(tolerance, 1e-5), least_scale=1)
        return None

    def second_order(self, case: Case) -> str | None:
        op, harness, oracle = self._op, self._harness, oracle_of(self._op, case)
        if not (oracle.varied and call_values.flatten(oracle.cotangents)):
            return _NOTHING_VARIES
        if self._draws_its_own:
            return "the device draws other numbers than the reference"
        if all(np.isnan(each).all() for each in call_values.flatten(oracle.second_gradients)):
            return "the reference's finite differences do not settle on its samples"
        make = functools.partial(layouts.dense, harness)
        found = harness.second_gradients(
            op,
            self._tensors(case.values, layouts.dense),
            oracle.varied,
            [map_items(each, make) for each in oracle.cotangents],
            [map_items(each, make) for each in oracle.directions],
        )
        names = [op.argument_names[index] for index in oracle.varied]
        names += [f"grad_{name}" for name in op.output_names]
        tolerance = max(4 * self._tolerance(case), 1e-3)
        for name, gradient, exact in zip(names, found, oracle.second_gradients, strict=True):
            for tensor, expected in zip(
                *map(call_values.flatten, ([gradient], [exact])), strict=True
            ):
                actual = harness.array(tensor)
                if actual.shape == expected.shape:
                    expected = np.where(np.isnan(expected), actual, expected)
                compare(
                    f"the second order for '{name}'", actual, expected, tolerance, least_scale=1
                )
        return None

    def numbers(self, case: Case, *, graph: bool = False) -> None:
        """Check the results that are numbers, as the op's public function returns them."""
        op, declared = self._op, self._op.declared
        values = as_declared(op, self._tensors(case.values, layouts.dense), self._device)
        outputs = self._harness.call(declared, values, graph=graph)
        inferred = declared.infer(declared_values(op, specs_of(op, case)))
        exact = oracle_of(op, case).numbers
        for index, output in enumerate(declared.outputs):
            if output.type.is_tensor:
                continue
            what, number = f"'{output.name}'", outputs[index]
            if not graph and type(number).__name__ != output.type.base.replace("SymInt", "int"):
                raise Mismatch(f"{what} is {describe(number)}, but should be {output.type.base}")
            # A number that a random kernel computes may depend on the draw, and this call's draw
            # differs from the oracle's.
            is_drawn = bool(declared.generators) and inferred[index] is None
            tolerance = self._tolerance(case) if output.type.base == "float" else 0
            for expected in (inferred[index], None if is_drawn else exact.get(index)):
                if expected is not None:
                    slack = case.tolerances.get(output.name, 0)
                    pair = np.asarray(number, np.float64), np.asarray(expected, np.float64)
                    compare(what, *pair, tolerance, slack=slack)

    def effect(self, case: Case) -> str | None:
        """Check that a graph runs the same kernel as an eager call, even with no results."""
        op, reached = self._op, []
        for graph in (False, True):
            values = as_declared(op, self._tensors(case.values, layouts.dense), self._device)
            with planner.observed(op.declared, self._device) as kernels:
                self._harness.call(op.declared, values, graph=graph)
            reached.append(kernels)
        if reached[0] and reached[0] != reached[1]:
            raise Mismatch(
                f"an eager call runs {reached[0]}, but a graph {reached[1] or 'no kernel'}"
            )
        return None if reached[0] else "no kernel takes its sample"

    def refusal(self, case: Case) -> None:
        op, harness = self._op, self._harness
        try:
            values = as_declared(op, self._tensors(case.values, layouts.dense), self._device)
            for output, value in zip(
                op.declared.outputs, harness.call(op.declared, values), strict=True
            ):
                if output.type.is_tensor:
                    map_items(value, harness.array)  # An asynchronous framework fails only now.
        except Exception as error:
            if op.name not in str(error) or str(case.culprit) not in str(error):
                message = f"the error should name the op and '{case.culprit}', but is: {error}"
                raise Mismatch(message) from error
        else:
            raise Mismatch(f"'{case.culprit}' is wrong, but the call raised no error")

    def _tensors(self, samples: Sequence[Any], layout: layouts.Layout) -> list[Any]:
        return layouts.tensors(self._harness, self._op, samples, layout)

    def _tolerance(self, case: Case) -> float:
        tensors = call_values.inputs_of(self._op, case.values) + call_values.flatten(
            oracle_of(self._op, case).specs
        )
        return tolerance_of(each.dtype for each in tensors)

    def _check_kind(self, what: str, tensor: Any, dtype: str) -> None:
        found = self._harness.dtype(tensor), self._harness.device(tensor)
        if found != (dtype, self._device) and (found[0] != dtype or 0 not in tensor.shape):
            raise Mismatch(f"{what} is {found[0]} on {found[1]}, not {dtype} on {self._device}")

    def _verify(self, case: Case, values: Sequence[Any], outputs: Sequence[Any]) -> None:
        op, harness, oracle = self._op, self._harness, oracle_of(self._op, case)
        for index in set(op.tensor_arguments).difference(op.mutated):
            pairs = zip(
                *(call_values.flatten([each[index]]) for each in (values, case.values)), strict=True
            )
            for tensor, sample in pairs:
                what = (
                    f"'{op.argument_names[index]}' is not marked as mutated, but after the call it"
                )
                compare(what, harness.array(tensor), sample.array, 0)
        references = (not self._draws_its_own and oracle.outputs) or [None] * len(outputs)
        # Skip any token after the declared outputs, since it holds no data.
        for name, output, spec, reference in zip(
            op.declared.output_names, outputs, oracle.specs, references, strict=False
        ):
            tensors, specs = call_values.flatten([output]), call_values.flatten([spec])
            shapes = [tuple(each.shape) for each in tensors]
            if len(shapes) != len(specs) or any(map(differs, shapes, specs)):
                raise Mismatch(f"'{name}' has other shapes than inference gave, {spec}: {shapes}")
            for item, (tensor, each) in enumerate(zip(tensors, specs, strict=True)):
                self._check_kind(f"'{name}'", tensor, each.dtype)
                if reference is not None:
                    self._compare_result(
                        case, name, tensor, call_values.flatten([reference])[item], each
                    )

    def _compare_result(
        self, case: Case, name: str, tensor: Any, exact: np.ndarray, spec: Any
    ) -> None:
        if differs(exact.shape, spec):
            raise Mismatch(
                f"inference gives '{name}' the shape {spec.shape}, but the reference {exact.shape}"
            )
        tolerance = self._tolerance(case) if spec.dtype.is_floating else 0
        actual, expected = self._harness.array(tensor), rounded(exact, spec.dtype)
        compare(f"'{name}'", actual, expected, tolerance, slack=case.tolerances.get(name, 0))
