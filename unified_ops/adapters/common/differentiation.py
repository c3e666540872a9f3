"""Gradients of every order in an eager framework that can run Python as one autograd step.

MindSpore and Paddle each supply an `Engine`. Everything here works on flat lists of tensors.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from unified_ops.adapters.common.call_values import (
    Tensors,
    flatten,
    inputs_of,
    refilled,
    unflatten,
    with_inputs,
)
from unified_ops.core.autodiff import gradient, policy, tape
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpRuntimeError
from unified_ops.core.schema.binding import Values
from unified_ops.core.xp.array import Array, DataType, unwrap
from unified_ops.core.xp.functions import Namespace
from unified_ops.kernels.runtime import choice

# A tensor of whichever framework the engine is for.
Tensor = Any
HIGHER_ORDER = "a gradient of a higher order"


class Engine:
    """A framework's autograd."""

    tensors: Tensors

    def namespace(self, tensors: Sequence[Tensor]) -> Namespace:
        """The `xp` for the device of these tensors."""
        raise NotImplementedError

    def run(self, step: Step, inputs: Sequence[Tensor]) -> Sequence[Any]:
        """Run `step.forward` as one node of the graph, whose gradient is `step.backward`."""
        raise NotImplementedError

    def is_recording(self) -> bool:
        """During a backward: whether autograd is recording it, for a higher-order gradient."""
        raise NotImplementedError

    def copy(self, tensor: Tensor) -> Tensor:
        raise NotImplementedError

    # Whether the framework returns a saved result detached from its gradient.
    results_are_detached = False

    def saved_arguments(self, op: Definition) -> tuple[int, ...]:
        return policy.saved_arguments(op, self.results_are_detached)

    # Returns a placeholder for a gradient that does not exist. If None, a missing gradient is an
    # error.
    missing: Callable[[Any, Any], Any] | None = None


def overwritten(name: str) -> Exception:
    return OpRuntimeError(
        f"{name}: a tensor that its gradient needs was modified in place after the call"
    )


class Step:
    """A node of the graph, for the op `name`."""

    name: str

    def forward(self, inputs: Sequence[Tensor]) -> tuple[list[Any], list[Any], list[Any]]:
        """The outputs, the tensors to save, and the outputs that have no gradient."""
        raise NotImplementedError

    def backward(
        self, saved: Sequence[Tensor], cotangents: Sequence[Tensor], wanted: Sequence[bool]
    ) -> list[Any]:
        """A gradient for each input that is `wanted`, and None for the others."""
        raise NotImplementedError


def record(
    engine: Engine,
    op: Definition,
    values: Values,
    compute: Callable[[Values], Values],
) -> list[Any]:
    """Run `compute(values)` as one autograd node that has the op's gradient. Return its outputs."""
    step = _ComputedStep(engine, op, values)
    step.compute = compute
    outputs = engine.run(step, inputs_of(op, values))
    return unflatten(step.outputs, outputs)


class Form:
    """The shape and dtype of a tensor that is not saved."""

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: Sequence[int], dtype: DataType) -> None:
        self.shape, self.dtype = shape, dtype


def _forms(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_forms(item) for item in value]
    return None if value is None else Form(value.shape, value.dtype)


class OpStep(Step):
    """The node for one call of an op. It keeps no reference to the call's tensors."""

    def __init__(self, engine: Engine, op: Definition, values: Values) -> None:
        self.engine, self.op, self.name = engine, op, op.name
        self.saved, self.saved_outputs = _saved(op, engine.results_are_detached)
        self.values = list(values)
        for index in op.tensor_arguments:
            self.values[index] = _forms(values[index])
        self.outputs: list[Any] = []

    def kept(self, values: Values, outputs: Values) -> tuple[list[Any], list[Any], list[Any]]:
        """The return value of `forward`, for a call whose outputs are already computed."""
        dtypes, tensors, constant = self.engine.tensors.our_dtypes, [], []
        for each, output in zip(self.op.outputs, outputs, strict=True):
            self.outputs.append(_forms(output))
            for tensor in flatten((output,)):
                tensors.append(tensor)
                if not (each.differentiable and dtypes[tensor.dtype].is_floating):
                    constant.append(tensor)
        saved = [
            *map(values.__getitem__, self.saved),
            *map(outputs.__getitem__, self.saved_outputs),
        ]
        return tensors, flatten(saved), constant

    def backward(
        self, saved: Sequence[Tensor], cotangents: Sequence[Tensor], wanted: Sequence[bool]
    ) -> list[Any]:
        return policy.gradients(self.op, _Backward(self, saved, cotangents, wanted))


class _ComputedStep(OpStep):
    compute: Callable[[Values], Values]

    def forward(self, inputs: Sequence[Tensor]) -> tuple[list[Any], list[Any], list[Any]]:
        values = with_inputs(self.op, self.values, inputs)
        return self.kept(values, self.compute(values))


@functools.cache
def _saved(op: Definition, results_are_detached: bool) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The indices of the arguments to save, and of the outputs."""
    return policy.saved_arguments(op, results_are_detached), gradient.needs(op).outputs


class _Backward(policy.Backward[list[Any]]):
    """Computes the gradients that `OpStep.backward` returns."""

    def __init__(
        self,
        step: OpStep,
        saved: Sequence[Tensor],
        cotangents: Sequence[Tensor],
        wanted: Sequence[bool],
    ) -> None:
        self._step, self._saved, self._cotangents, self._wanted = step, saved, cotangents, wanted
        engine = step.engine
        self.xp, self.is_recorded = engine.namespace(cotangents), engine.is_recording()
        # Detaching matters only for floating-point results. An integer result has no gradient.
        self.results_are_detached = (
            self.is_recorded
            and engine.results_are_detached
            and any(
                engine.tensors.our_dtypes[form.dtype].is_floating
                for form in flatten(step.outputs[index] for index in step.saved_outputs)
            )
        )

    def written(self, xp: Namespace) -> list[Any]:
        return unwrap(self._written(xp))

    def derived(self) -> list[Any]:
        return self._as_one_step(self._reference_gradient())

    def linked(self) -> list[Any]:
        return self._as_one_step(lambda xp, _: flatten(self._written(xp)))

    def _as_one_step(self, value: tape.Function) -> list[Any]:
        step = self._step
        count = len(flatten([step.values[index] for index in step.saved]))
        node = FunctionStep(step.engine, step.name, self._reference_gradient(), value)
        supply = iter(node.run([*self._saved[:count], *self._cotangents]))
        return [next(supply) if wants else None for wants in self._wanted]

    def _reference_gradient(self) -> tape.Function:
        op, values, saved, wanted = self._step.op, self._step.values, self._step.saved, self._wanted
        device = self.xp._primitives.device_type()

        def function(xp: Namespace, arrays: Sequence[Array]) -> list[Array]:
            if refusal := policy.why_not_derived(op, saved):
                raise refusal
            # With no backward, the kernel declined the call, and the reference drew the numbers.
            if op.backward and (refusal := choice.why_draws_differ(op, device, HIGHER_ORDER)):
                raise refusal
            return list(itertools.compress(tape.reference_gradient(op, values)(xp, arrays), wanted))

        return function

    def _written(self, xp: Namespace) -> list[Any]:
        step, op, wrap = self._step, self._step.op, self.xp.wrap
        values, outputs, supply = step.values.copy(), step.outputs.copy(), map(wrap, self._saved)
        for index in step.saved:
            values[index] = refilled(values[index], supply)
        for index in step.saved_outputs:
            outputs[index] = refilled(outputs[index], supply)
        specs = forms = [step.values[index] for index in op.tensor_arguments]
        if not all(self._wanted):
            pairs = zip(flatten(forms), self._wanted, strict=True)
            specs = unflatten(forms, [form if wants else None for form, wants in pairs])
        grads = unflatten(step.outputs, map(wrap, self._cotangents))
        found = gradient.run_backward(op, xp, values, outputs, grads, specs, step.engine.missing)
        gradients: list[Any] = []
        for form, given in zip(forms, found, strict=True):
            if type(form) is list:
                gradients += itertools.compress(given or [None] * len(form), form)
            elif form is not None:
                gradients.append(given)
        return gradients


class FunctionStep(Step):
    """A node that computes `value`, but is differentiated as `function`. The two are equivalent."""

    def __init__(
        self, engine: Engine, name: str, function: tape.Function, value: tape.Function
    ) -> None:
        self.name = name
        self._engine, self._function, self._value = engine, function, value

    def run(self, inputs: Sequence[Tensor]) -> Sequence[Any]:
        engine = self._engine
        return engine.run(self, inputs) if engine.is_recording() else self._computed(inputs)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[list[Any], list[Any], list[Any]]:
        # Copy, because each output of a node must be a separate tensor, and two gradients are often
        # the same tensor.
        outputs = [self._engine.copy(each) for each in self._computed(inputs)]
        del self._value  # `_value` may hold tensors, and only the framework should keep those.
        dtypes = self._engine.tensors.our_dtypes
        return outputs, list(inputs), [y for y in outputs if not dtypes[y.dtype].is_floating]

    def backward(
        self, saved: Sequence[Tensor], cotangents: Sequence[Tensor], wanted: Sequence[bool]
    ) -> list[Any]:
        function = tape.pulled_back(self._function, len(saved))
        gradients = FunctionStep(self._engine, self.name, function, function).run(
            [*saved, *cotangents]
        )
        return [each if wants else None for each, wants in zip(gradients, wanted, strict=True)]

    def _computed(self, inputs: Sequence[Tensor]) -> list[Any]:
        xp = self._engine.namespace(inputs)
        return unwrap(list(self._value(xp, xp.wrap(list(inputs)))))
