"""Gradients of every order in an eager framework that can run Python as one autograd step.

MindSpore and Paddle each supply an `Engine`. Everything here works on flat lists of tensors.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from unified_ops.adapters.common.call_values import (
    Tensors,
    flatten,
    inputs_of,
    unflatten,
    with_inputs,
)
from unified_ops.core.autodiff import gradient, policy, tape
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpRuntimeError
from unified_ops.core.schema.binding import Values, map_items
from unified_ops.core.xp.array import Array, DataType
from unified_ops.core.xp.functions import Namespace

# A tensor of whichever framework the engine is for.
Tensor = Any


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
        """During a backward, whether its own gradient may be asked for."""
        raise NotImplementedError

    def copy(self, tensor: Tensor) -> Tensor:
        raise NotImplementedError

    # Whether a saved result comes back with no gradient.
    results_are_detached = False

    def saved_arguments(self, op: Definition) -> tuple[int, ...]:
        return policy.saved_arguments(op, self.results_are_detached)

    # Gives a stand-in for a gradient that does not exist. Without it, that is an error.
    missing: Callable[[Any, Any], Any] | None = None

    def wrap(self, value: Any) -> Any:
        """`value`, with an array of `xp` in place of each tensor. `unwrap` is the inverse."""
        return value

    unwrap = wrap


def overwritten(name: str) -> Exception:
    return OpRuntimeError(f"{name}: a tensor that its gradient needs was modified in place since")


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
    """What `compute(values)` gives for each output, with the op's gradient."""
    step = OpStep(engine, op, values, compute)
    outputs = engine.run(step, inputs_of(op, values))
    return unflatten(step.outputs, outputs)


class Form:
    """What is kept of a tensor that is not saved."""

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: Sequence[int], dtype: DataType) -> None:
        self.shape, self.dtype = shape, dtype


def _form(tensor: Any) -> Form:
    return Form(tensor.shape, tensor.dtype)


class OpStep(Step):
    def __init__(
        self,
        engine: Engine,
        op: Definition,
        values: Values,
        compute: Callable[[Values], Values],
    ) -> None:
        self.engine, self.op, self._compute = engine, op, compute
        self.name, self.saved = op.name, engine.saved_arguments(op)
        self.values = op.map_tensors(values, _form)
        self.outputs: list[Any] = []

    def forward(self, inputs: Sequence[Tensor]) -> tuple[list[Any], list[Any], list[Any]]:
        op, dtypes = self.op, self.engine.tensors.our_dtypes
        values = with_inputs(op, self.values, inputs)
        outputs = self._compute(values)
        self.outputs = [map_items(each, _form) for each in outputs]
        constant = [
            tensor
            for each, output in zip(op.outputs, outputs, strict=True)
            for tensor in flatten([output])
            if not (each.differentiable and dtypes[tensor.dtype].is_floating)
        ]
        saved = [values[index] for index in self.saved]
        saved += [outputs[index] for index in gradient.needs(op).outputs]
        return flatten(outputs), flatten(saved), constant

    def backward(
        self, saved: Sequence[Tensor], cotangents: Sequence[Tensor], wanted: Sequence[bool]
    ) -> list[Any]:
        return policy.gradients(self.op, _Backward(self, saved, cotangents, wanted))


class _Backward(policy.Backward[list[Any]]):
    """Gives what `OpStep.backward` does."""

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
        self.results_are_detached = engine.results_are_detached

    def written(self, xp: Namespace) -> list[Any]:
        return self._step.engine.unwrap(self._written(xp))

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

        def function(xp: Namespace, arrays: Sequence[Array]) -> list[Array]:
            if refusal := policy.why_not_derived(op, saved):
                raise refusal
            return list(itertools.compress(tape.reference_gradient(op, values)(xp, arrays), wanted))

        return function

    def _written(self, xp: Namespace) -> list[Any]:
        step, op, wrap = self._step, self._step.op, self._step.engine.wrap
        values, outputs = list(step.values), list(step.outputs)
        supply = iter(wrap(list(self._saved)))
        for table, indices in ((values, step.saved), (outputs, gradient.needs(op).outputs)):
            for index in indices:
                table[index] = map_items(table[index], lambda _: next(supply))
        forms = [step.values[index] for index in op.tensor_arguments]
        pairs = zip(flatten(forms), self._wanted, strict=True)
        specs = unflatten(forms, [form if wants else None for form, wants in pairs])
        grads = unflatten(step.outputs, wrap(list(self._cotangents)))
        found = gradient.run_backward(op, xp, values, outputs, grads, specs, step.engine.missing)
        return [
            each
            for form, given in zip(forms, found, strict=True)
            for place, each in zip(_places(form), _places(given, form), strict=True)
            if place is not None
        ]


def _places(value: Any, form: Any = None) -> list[Any]:
    if value is None and isinstance(form, list):
        return [None] * len(form)
    return value if isinstance(value, list) else [value]


class FunctionStep(Step):
    """`value` of some tensors, with the gradient of `function`, the same thing in other terms."""

    def __init__(
        self, engine: Engine, name: str, function: tape.Function, value: tape.Function
    ) -> None:
        self.name = name
        self._engine, self._function, self._value = engine, function, value

    def run(self, inputs: Sequence[Tensor]) -> Sequence[Any]:
        engine = self._engine
        return engine.run(self, inputs) if engine.is_recording() else self._computed(inputs)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[list[Any], list[Any], list[Any]]:
        # A node's outputs must be tensors of their own, and two gradients are often the same one.
        outputs = [self._engine.copy(each) for each in self._computed(inputs)]
        del self._value  # It may hold tensors, which only the framework should save.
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
        engine = self._engine
        return engine.unwrap(list(self._value(engine.namespace(inputs), engine.wrap(list(inputs)))))
