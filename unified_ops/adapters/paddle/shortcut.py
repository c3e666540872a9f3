"""The cheapest eager call that has a gradient: for a kernel whose backward only calls other ops.

csrc/shortcut.h records and runs such a backward. Here is its recipe, and what is unusual.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from unified_ops.adapters.common import differentiation, facade
from unified_ops.adapters.common.call_values import call_with
from unified_ops.adapters.paddle import array, sot
from unified_ops.adapters.paddle.autograd import ENGINE, unshared
from unified_ops.adapters.paddle.tensors import TENSORS
from unified_ops.core.autodiff import gradient
from unified_ops.core.autodiff.backward_trace import BackwardTrace, trace_backward
from unified_ops.core.definition.definition import Definition
from unified_ops.core.plugins import registry

_DTYPES = {ours.code: native for ours, native in TENSORS.native_dtypes.items()}
# The shape and the code of the dtype of each tracked argument.
Forms = Sequence[tuple[list[int], int]]


def find_recipe(name: str, absent: int, tracked: int) -> Recipe | None:
    """Bit i of a mask stands for argument i."""
    op = registry.get(name)
    program = trace_backward(op, absent, tracked)
    return program and Recipe(op, program, absent, tracked)


class Recipe:
    """A program, renumbered for registers that hold attributes, saved tensors, then the rest."""

    def __init__(self, op: Definition, program: BackwardTrace, absent: int, tracked: int) -> None:
        self._op, count, outputs = op, len(op.schema.arguments), len(op.outputs)
        self.name = op.name
        present = [index for index in op.tensor_arguments if not absent >> index & 1]
        self.tracked = [index for index in present if tracked >> index & 1]
        self.attributes = [index for index in range(count) if index not in present]
        self.saved = [index for index in ENGINE.saved_arguments(op) if index in present]
        self.saved += [count + index for index in gradient.needs(op).outputs]
        self.statistics = [not each.differentiable for each in op.outputs]
        self.constants = [value for _, _, value in program.constants]
        self.conditions = program.conditions

        made = len(program.constants) + sum(len(s.outputs) if s else 1 for s, _ in program.steps)
        order = [*self.attributes, *self.saved, *range(count + outputs, count + 2 * outputs + made)]
        self.steps = [
            (step and step.name, _positional(step) if step else _zeros, [*map(order.index, taken)])
            for step, taken in program.steps
        ]
        given = [number for number in program.gradients if number is not None]
        self.gradients = [*map(order.index, given)]
        first_made = len(order) - made
        self.shared = [
            each < first_made or each in self.gradients[:index]
            for index, each in enumerate(self.gradients)
        ]

    @sot.untraced
    def in_general(
        self, attributes: Sequence[Any], forms: Forms, saved: Any, cotangents: Any
    ) -> list[Any]:
        """The gradients by the general route, which gives them gradients of their own."""
        op = self._op
        values: list[Any] = [differentiation.Form(None, None)] * len(op.schema.arguments)
        given = *attributes, *map(_form, forms)
        for index, value in zip(self.attributes + self.tracked, given, strict=True):
            values[index] = value
        step = differentiation.OpStep(ENGINE, op, op.normalize(values), None)
        step.outputs = list(cotangents)
        wanted = [i in self.tracked for i in op.tensor_arguments if i not in self.attributes]
        found = step.backward(saved, cotangents, wanted)
        return unshared((each for each in found if each is not None), (*saved, *cotangents))

    def fitted(
        self, gradients: Sequence[Any], forms: Forms, saved: Any, cotangents: Any
    ) -> list[Any]:
        op, xp = self._op, ENGINE.namespace(gradients)
        fitted = (
            gradient.fit(op, xp, op.argument_names[index], array.wrap(each), _form(form))
            for index, each, form in zip(self.tracked, gradients, forms, strict=True)
        )
        return unshared(map(array.unwrap, fitted), (*saved, *cotangents))


def _form(form: tuple[list[int], int]) -> differentiation.Form:
    return differentiation.Form(form[0], _DTYPES[form[1]])


def _zeros(like: Any) -> Any:
    return ENGINE.namespace([like]).zeros_like(like).tensor


def _positional(op: Definition) -> Callable[..., Any]:
    function = facade.function_of("paddle", op)
    if any(each.keyword_only for each in op.schema.arguments):
        return lambda *values: call_with(function, op, values)
    return function
