"""An op's gradients in torch: from its backward, or from its reference."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from unified_ops.adapters.common.call_values import flatten, inputs_of, unflatten, with_inputs
from unified_ops.adapters.torch import amp, internals
from unified_ops.adapters.torch.reference import reference_outputs, require_same_draws
from unified_ops.adapters.torch.xp import namespace_for
from unified_ops.core.autodiff import gradient, policy
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpRuntimeError, describe
from unified_ops.core.schema.binding import Values, map_items
from unified_ops.core.xp.array import unwrap
from unified_ops.core.xp.functions import Namespace

Gradients = list[Tensor | None]
_Function = Callable[[list[Tensor]], Gradients]


def detach_constants(op: Definition, outputs: Values) -> list[Any]:
    pairs = zip(op.outputs, outputs, strict=True)
    return [y if each.differentiable else map_items(y, torch.detach) for each, y in pairs]


class Backward(policy.Backward[Gradients]):
    """Computes a gradient or None for each tensor slot of the call, including empty slots.

    `wanted` says which gradients are needed, and is nested like the tensor arguments. torch's
    autograd engine sums each gradient to its input's shape and casts it to its input's dtype.
    """

    def __init__(
        self, op: Definition, values: Values, outputs: Values, cotangents: Values, wanted: Values
    ) -> None:
        self._op, self._values, self._outputs = op, values, outputs
        self._cotangents, self._wanted = cotangents, wanted
        xp = namespace_for(cotangents)
        self.xp, self._device, self.is_recorded = xp, xp.device, torch.is_grad_enabled()

    def written(self, xp: Namespace) -> Gradients:
        return self._written(xp, self._values, self._outputs, self._cotangents)

    def derived(self) -> Gradients:
        op, wanted = self._op, self._wanted
        return _one_for_each_place(op, _derived(op, self._values, self._cotangents, wanted), wanted)

    def linked(self) -> Gradients:
        op, values, cotangents, wanted = self._op, self._values, self._cotangents, self._wanted
        constants = ([map_items(y, torch.detach) for y in ys] for ys in (self._outputs, cotangents))
        gradients = self._written(self.xp, op.map_tensors(values, torch.detach), *constants)
        inputs, present = inputs_of(op, values), flatten(gradients)
        refusal = policy.why_not_derived(op, policy.saved_arguments(op))
        if refusal is None:
            targets = _places([values[index] for index in op.tensor_arguments])
            pairs = zip(gradients, targets, strict=True)
            present = [g.sum_to_size(x.shape).to(x.dtype) for g, x in pairs if g is not None]
        # Forward mode, as under `hessian`, needs the tangents now, so the reference cannot wait.
        if internals.may_be_in_forward_mode():
            return unflatten(gradients, map(_WithValue.apply, flatten(self.derived()), present))

        def first_order(tensors: list[Tensor]) -> Gradients:
            if refusal:
                raise refusal
            given = with_inputs(op, values, tensors), unflatten(cotangents, tensors[len(inputs) :])
            return flatten(_one_for_each_place(op, _derived(op, *given, wanted), wanted))

        linked = _Linked.apply(first_order, len(present), *present, *inputs, *flatten(cotangents))
        return unflatten(gradients, linked)

    def _written(self, xp: Namespace, *given: Values) -> Gradients:
        flags = [any(each) if type(each) is list else each for each in self._wanted]
        values, outputs, cotangents = self.xp.wrap(given)
        with amp.turned_off(self._device):
            found = gradient.call_backward(self._op, xp, values, outputs, cotangents, flags)
        return _one_for_each_place(self._op, unwrap(found), self._wanted)


def _one_for_each_place(op: Definition, gradients: Values, wanted: Values) -> Gradients:
    flat = []
    for index, given, wants in zip(op.tensor_arguments, gradients, wanted, strict=True):
        if type(wants) is not list:
            given, wants = [given], [wants]
        elif given is None:
            given = [None] * len(wants)
        if not isinstance(given, list | tuple) or len(given) != len(wants):
            raise _misfit(op, index, given)
        for each, is_wanted in zip(given, wants, strict=True):
            if is_wanted and not isinstance(each, Tensor):
                raise _misfit(op, index, each)
            flat.append(None if not is_wanted else each.cpu() if index in op.host else each)
    return flat


def _misfit(op: Definition, index: int, given: object) -> Exception:
    argument = op.schema.arguments[index]
    if given is None:
        return gradient.missing_gradient(op, argument.name)
    return OpRuntimeError(f"{op.name}: the backward gave {describe(given)} for '{argument}'")


def _pull_back(
    function: _Function,
    inputs: Sequence[Tensor],
    cotangents: Values,
    wanted: Sequence[bool],
) -> Gradients:
    """The gradient of each of `inputs` that is `wanted`, recorded if gradients are on."""
    if any(map(internals.may_be_under_transform, inputs)):
        return _pull_back_under_transforms(function, inputs, cotangents)
    higher = torch.is_grad_enabled()
    with torch.enable_grad():
        aliases = [_alias(x) if wants else x for x, wants in zip(inputs, wanted, strict=True)]
        pairs = [
            (y, cotangent)
            for y, cotangent in zip(function(aliases), cotangents, strict=True)
            if y is not None and cotangent is not None and y.requires_grad
        ]
        leaves = list(itertools.compress(aliases, wanted))
        found: Sequence[Tensor | None] = [None] * len(leaves)
        if pairs and leaves:
            ys, grads = zip(*pairs, strict=True)
            for y, cotangent in pairs:
                _assume_one_shape(y, cotangent)
            found = torch.autograd.grad(ys, leaves, grads, create_graph=higher, allow_unused=True)
    supply = (torch.zeros_like(x) if g is None else g for x, g in zip(leaves, found, strict=True))
    return [next(supply) if wants else None for wants in wanted]


def _assume_one_shape(y: Tensor, cotangent: Tensor) -> None:
    """Tell the compiler that `y` and `cotangent` have the same shape.

    While a graph is traced, running the reference makes a new symbol for each data-dependent size.
    """
    for ours, theirs in zip(y.shape, cotangent.shape, strict=False):
        if isinstance(ours, torch.SymInt) and isinstance(theirs, torch.SymInt):
            internals.assume_equal(ours, theirs)


def _alias(x: Tensor) -> Tensor:
    """A new autograd handle on `x`, so that only the gradient through this one argument is counted.

    This matters if a tensor is passed twice, or if another input depends on it. Under compiled
    autograd, a saved tensor that a hook unpacked does not require a gradient, so it becomes a new
    leaf.
    """
    return x.view_as(x) if x.requires_grad else x.detach().requires_grad_()


def _pull_back_under_transforms(
    function: _Function, inputs: Sequence[Tensor], cotangents: Values
) -> Gradients:
    """`_pull_back` for torch.func, which hides `requires_grad`. It differentiates all floats."""
    leaves = [x if x.is_floating_point() else None for x in inputs]
    used: list[Tensor] = []

    def forward(*given: Tensor) -> Gradients:
        mixed = zip(inputs, unflatten(leaves, given), strict=True)
        pairs = zip(
            function([x if new is None else new for x, new in mixed]), cotangents, strict=True
        )
        kept = [
            (y, g) for y, g in pairs if y is not None and g is not None and y.is_floating_point()
        ]
        used.extend(g for _, g in kept)
        return [y for y, _ in kept]

    pull_back = torch.func.vjp(forward, *flatten(leaves))[1]
    return unflatten(leaves, pull_back(used))


def _places(values: Values) -> list[Any]:
    """Like `flatten`, but keeps each None."""
    return [item for value in values for item in (value if type(value) is list else [value])]


def _derived(op: Definition, values: Values, cotangents: Values, wanted: Values) -> list[Any]:
    """The reference's gradient for each tensor argument."""
    if refusal := policy.why_not_derived(op, policy.saved_arguments(op)):
        raise refusal
    require_same_draws(op, values, "this gradient")
    tensors = [values[index] for index in op.tensor_arguments]
    pairs = zip(_places(tensors), _places(wanted), strict=True)
    flags = [wants for x, wants in pairs if x is not None]

    def forward(aliases: list[Tensor]) -> Gradients:
        return _places(reference_outputs(op, with_inputs(op, values, aliases)))

    return unflatten(tensors, _pull_back(forward, flatten(tensors), _places(cotangents), flags))


class _WithValue(torch.autograd.Function):
    """Gives `value`, with the gradient and the tangent of `tensor`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(tensor: Tensor, value: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Values, output: object) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None]:
        return cotangent, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _: Tensor) -> Tensor:
        return tangent


class _Linked(torch.autograd.Function):
    """Returns the first `count` tensors unchanged, differentiated as `function` of the others."""

    generate_vmap_rule = True

    @staticmethod
    def forward(function: _Function, count: int, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(tensor.view_as(tensor) for tensor in tensors[:count])

    @staticmethod
    def setup_context(ctx: Any, inputs: Values, output: object) -> None:
        ctx.function, ctx.count, *tensors = inputs
        ctx.save_for_backward(*tensors[ctx.count :])

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        wanted = ctx.needs_input_grad[2 + ctx.count :]
        found = _pull_back(ctx.function, ctx.saved_tensors, cotangents, wanted)
        return *[None] * (2 + ctx.count), *found


internals.hide_from_dynamo(_Linked.backward)
