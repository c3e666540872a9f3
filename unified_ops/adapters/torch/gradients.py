"""An op's gradients in torch: from its backward, or from its reference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from unified_ops.adapters.torch.tensors import infer
from unified_ops.adapters.torch.xp import namespace_for
from unified_ops.adapters.values import flatten, inputs_of, unflatten, with_inputs
from unified_ops.core import gradient
from unified_ops.core.definition import Definition
from unified_ops.core.errors import OpRuntimeError, describe
from unified_ops.core.reference import run_reference


def backward(
    op: Definition,
    values: Sequence[Any],
    outputs: Sequence[Any],
    cotangents: Sequence[Any],
    wanted: Sequence[Any],
) -> list[Any]:
    """A gradient or None for each place of a tensor. `wanted` has their truth values, nested.

    torch's engine sums each gradient to its input's shape, and casts it.
    """
    if op.backward and not (torch.is_grad_enabled() and gradient.is_opaque(op)):
        return _written(op, values, outputs, cotangents, wanted)
    # In forward mode, as under `hessian`, a gradient needs tangents that only the reference has.
    if op.backward is None or torch.autograd.forward_ad._current_level >= 0:
        return _one_for_each_place(op, _derived(op, values, cotangents), wanted)
    with torch.no_grad():
        gradients = _written(op, values, outputs, cotangents, wanted)
    return _with_higher_orders(op, values, cotangents, gradients, wanted)


def _written(
    op: Definition,
    values: Sequence[Any],
    outputs: Sequence[Any],
    cotangents: Sequence[Any],
    wanted: Sequence[Any],
) -> list[Any]:
    xp = namespace_for(cotangents)
    flags = [any(each) if type(each) is list else each for each in wanted]
    gradients = gradient.call_backward(op, xp, values, outputs, cotangents, flags)
    return _one_for_each_place(op, gradients, wanted)


def _one_for_each_place(
    op: Definition, gradients: Sequence[Any], wanted: Sequence[Any]
) -> list[Any]:
    flat = []
    for index, given, wants in zip(op.tensor_arguments, gradients, wanted, strict=True):
        if type(wants) is not list:
            given, wants = [given], [wants]
        elif given is None:
            given = [None] * len(wants)
        if not isinstance(given, list | tuple) or len(given) != len(wants):
            raise _misfit(op, index, given)
        for each, is_wanted in zip(given, wants, strict=True):
            if is_wanted and not isinstance(each, torch.Tensor):
                raise _misfit(op, index, each)
            flat.append(each if is_wanted else None)
    return flat


def _misfit(op: Definition, index: int, given: Any) -> Exception:
    argument = op.schema.arguments[index]
    if given is None:
        return gradient.missing_gradient(op, argument.name)
    return OpRuntimeError(f"{op.name}: the backward gave {describe(given)} for '{argument}'")


def _pull_back(
    function: Callable[[list[Any]], Sequence[Any]], inputs: Sequence[Any], cotangents: Sequence[Any]
) -> list[Any]:
    """The gradient of each of `inputs` that requires one, recorded if gradients are on."""
    if any(map(torch._C._functorch.is_functorch_wrapped_tensor, inputs)):
        return _pull_back_under_transforms(function, inputs, cotangents)
    higher = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases keep apart a tensor that is passed twice, or that another input depends on.
        aliases = [x.view_as(x) if x.requires_grad else x for x in inputs]
        pairs = [
            (y, cotangent)
            for y, cotangent in zip(function(aliases), cotangents, strict=True)
            if y is not None and cotangent is not None and y.requires_grad
        ]
        leaves = [x for x in aliases if x.requires_grad]
        found: Sequence[Any] = [None] * len(leaves)
        if pairs:
            ys, grads = zip(*pairs, strict=True)
            found = torch.autograd.grad(ys, leaves, grads, create_graph=higher, allow_unused=True)
    supply = (torch.zeros_like(x) if g is None else g for x, g in zip(leaves, found, strict=True))
    return [next(supply) if x.requires_grad else None for x in aliases]


def _pull_back_under_transforms(
    function: Callable[[list[Any]], Sequence[Any]], inputs: Sequence[Any], cotangents: Sequence[Any]
) -> list[Any]:
    """Under torch.func a tensor does not say whether it requires a gradient, so all get one."""
    leaves = [x if x.is_floating_point() else None for x in inputs]
    used: list[Any] = []

    def forward(*given: Any) -> list[Any]:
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


def _places(values: Sequence[Any]) -> list[Any]:
    """As `flatten`, but None keeps its place."""
    return [item for value in values for item in (value if type(value) is list else [value])]


def _derived(op: Definition, values: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    """The reference's gradient for each tensor argument."""
    if op.reference is None:
        raise gradient.missing_gradient(op)
    inputs, specs = inputs_of(op, values), infer(op, values)

    def forward(aliases: list[Any]) -> list[Any]:
        with torch._C._DisableAutocast():
            xp = namespace_for(aliases)
            return _places(run_reference(op, xp, with_inputs(op, values, aliases), specs))

    gradients = _pull_back(forward, inputs, _places(cotangents))
    return unflatten([values[index] for index in op.tensor_arguments], gradients)


def _with_higher_orders(
    op: Definition,
    values: Sequence[Any],
    cotangents: Sequence[Any],
    gradients: list[Any],
    wanted: Sequence[Any],
) -> list[Any]:
    """`gradients`, linked to a graph in which the forward reference gives their own gradients."""
    inputs, present = inputs_of(op, values), [each for each in gradients if each is not None]

    def first_order(tensors: list[Any]) -> list[Any]:
        if op.reference is None:
            raise gradient.missing_higher_order(op)
        given = with_inputs(op, values, tensors), unflatten(cotangents, tensors[len(inputs) :])
        return flatten(_one_for_each_place(op, _derived(op, *given), wanted))

    if op.reference is not None:
        targets = _places([values[index] for index in op.tensor_arguments])
        pairs = zip(gradients, targets, strict=True)
        present = [g.sum_to_size(x.shape).to(x.dtype) for g, x in pairs if g is not None]
    linked = _Linked.apply(first_order, len(present), *present, *inputs, *flatten(cotangents))
    return unflatten(gradients, linked)


class _Linked(torch.autograd.Function):
    """Gives `count` tensors as they are, with the gradient of `function` of the other tensors."""

    generate_vmap_rule = True

    @staticmethod
    def forward(function: Any, count: int, *tensors: Any) -> tuple[Any, ...]:
        return tuple(tensor.view_as(tensor) for tensor in tensors[:count])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.function, ctx.count, *tensors = inputs
        ctx.save_for_backward(*tensors[ctx.count :])

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        return *[None] * (2 + ctx.count), *_pull_back(ctx.function, ctx.saved_tensors, cotangents)
