"""The cheapest eager call that has a gradient: for a kernel whose backward only calls other ops."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import paddle

from unified_ops.adapters import differentiation, facade
from unified_ops.adapters.paddle import array, build
from unified_ops.adapters.paddle.autograd import ENGINE, unshared
from unified_ops.adapters.paddle.tensors import TENSORS
from unified_ops.adapters.values import call_with
from unified_ops.core import gradient
from unified_ops.core.backward_program import Program, backward_program
from unified_ops.core.definition import Definition

_FLOATING = {native for native, ours in TENSORS.our_dtypes.items() if ours.is_floating}
Picker = Callable[[tuple[Any, ...]], tuple[Any, ...]]


def shortcut(op: Definition) -> Callable[..., Any]:
    """A function of the op's values. It gives NotImplemented for a call that it cannot take."""
    kernel = build.bridge().function(op.name, True)
    recipes: dict[tuple[Any, ...], _Recipe | None] = {}

    def call(*values: Any) -> Any:
        key = tuple([None if v is None else getattr(v, "stop_gradient", 1) != 0 for v in values])
        if key not in recipes:
            wanted = [key[index] is False for index in op.tensor_arguments]
            program = any(wanted) and backward_program(op, [k is None for k in key], wanted)
            recipes[key] = _Recipe(op, program, key) if program else None
        recipe = recipes[key]
        returned = NotImplemented if recipe is None else kernel(*values)
        if recipe is None or returned is NotImplemented:
            return NotImplemented
        return _Node.apply(lambda: (recipe, values, returned), recipe.tracked(values))

    return call


def _picker(indices: Sequence[int]) -> Picker:
    """Unlike a bare `itemgetter`, it gives a tuple of any length."""
    if len(indices) > 1:
        return operator.itemgetter(*indices)
    return operator.itemgetter(slice(indices[0], indices[0] + 1) if indices else slice(0))


def _with_tuples(pick: Picker) -> Picker:
    """The caller may change a list before the backward runs."""
    return lambda values: tuple(
        tuple(each) if type(each) is list else each for each in pick(values)
    )


class _Recipe:
    """A program, renumbered for registers that hold attributes, saved tensors, then the rest."""

    def __init__(self, op: Definition, program: Program, key: Sequence[bool | None]) -> None:
        self.op, self.key = op, key
        count, outputs = len(key), len(op.outputs)
        attributes = [i for i in range(count) if i not in op.tensor_arguments or key[i] is None]
        saved = [index for index in gradient.saved_arguments(op) if key[index] is not None]
        saved += [count + index for index in gradient.needs(op).outputs]
        made = len(program.constants) + sum(len(step.outputs) for step, _ in program.steps)
        order = [*attributes, *saved, *range(count + outputs, count + 2 * outputs + made)]

        self.tracked = _picker([index for index in op.tensor_arguments if key[index] is False])
        self.attributes, self.saved = _picker(attributes), _picker(saved)
        self.statistics = [not each.differentiable for each in op.outputs]
        self.constants = tuple(value for _, _, value in program.constants)
        self.steps = [
            (_positional(step), _picker([*map(order.index, taken)]), len(step.outputs) > 1)
            for step, taken in program.steps
        ]
        given = [number for number in program.gradients if number is not None]
        self.gradients = _picker([*map(order.index, given)])
        self.shares = len(set(given).difference(saved)) < len(given)
        if any(op.schema.arguments[index].type.is_list for index in attributes):
            self.attributes = _with_tuples(self.attributes)

    def in_general(
        self, attributes: Sequence[Any], forms: Sequence[Any], saved: Any, cotangents: Any
    ) -> list[Any]:
        """The gradients by the general route, which gives them gradients of their own."""
        op, attribute, form = self.op, iter(attributes), iter(forms)
        values = [
            next(attribute)
            if index not in op.tensor_arguments or stops is None
            else differentiation.Form(*((None, None) if stops else next(form)))
            for index, stops in enumerate(self.key)
        ]
        step = differentiation.OpStep(ENGINE, op, op.normalize(values), None)
        step.outputs = list(cotangents)
        wanted = [not self.key[i] for i in op.tensor_arguments if self.key[i] is not None]
        found = step.backward(saved, cotangents, wanted)
        return unshared((each for each in found if each is not None), saved)

    def fitted(self, gradients: Sequence[Any], forms: Sequence[Any]) -> list[Any]:
        op, xp = self.op, ENGINE.namespace(gradients)
        names = self.tracked(op.argument_names)
        return [
            array.unwrap(gradient.fit(op, xp, name, array.wrap(g), differentiation.Form(*form)))
            for name, g, form in zip(names, gradients, forms, strict=True)
        ]


def _positional(op: Definition) -> Callable[..., Any]:
    function = facade.function_of("paddle", op)
    if any(each.keyword_only for each in op.schema.arguments):
        return lambda *values: call_with(function, op, values)
    return function


class _Node(paddle.autograd.PyLayer):
    """As `autograd._Step`. The call comes inside a function, where Paddle looks for no tensors."""

    @staticmethod
    def forward(ctx: Any, call: Callable[[], Any], tracked: Sequence[Any]) -> Any:
        recipe, values, returned = call()
        outputs = returned if type(returned) is tuple else (returned,)
        saved = recipe.saved(values + outputs)
        ctx.save_for_backward(*saved)
        forms = [(x.shape, x.dtype) for x in tracked]
        ctx.state = recipe, recipe.attributes(values), forms, [x.inplace_version for x in saved]
        pairs = zip(outputs, recipe.statistics, strict=False)
        if constant := [y for y, is_statistic in pairs if is_statistic or y.dtype not in _FLOATING]:
            ctx.mark_non_differentiable(*constant)
        return returned

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        (recipe, attributes, forms, versions), saved = ctx.state, ctx.saved_tensor()
        for tensor, version in zip(saved, versions, strict=False):
            if tensor.inplace_version > version:
                raise differentiation.overwritten(recipe.op.name)
        if paddle.is_grad_enabled():
            return (recipe.in_general(attributes, forms, saved, cotangents),)
        registers = (*attributes, *saved, *cotangents, *recipe.constants)
        for function, taken, has_several in recipe.steps:
            made = function(*taken(registers))
            registers += made if has_several else (made,)
        gradients = recipe.gradients(registers)
        if recipe.shares:
            gradients = unshared(gradients, saved)
        if [(g.shape, g.dtype) for g in gradients] != forms:
            return (recipe.fitted(gradients, forms),)
        return (list(gradients),)
