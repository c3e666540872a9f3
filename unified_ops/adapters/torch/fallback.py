"""An op with no bridge: its reference and its backward, through torch's public Python API."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from unified_ops.adapters.common import call_values, differentiation
from unified_ops.adapters.torch import amp, autograd
from unified_ops.adapters.torch.eager import Binding
from unified_ops.adapters.torch.graph import opaque
from unified_ops.adapters.torch.graph.fake import tag_compile_caches
from unified_ops.adapters.torch.internals import RELEASE, Overload, is_traced
from unified_ops.adapters.torch.reference import dense_outputs
from unified_ops.adapters.torch.tensors import TENSORS, bound
from unified_ops.adapters.torch.xp import Namespace, namespace_for
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.schema.binding import Values
from unified_ops.kernels.runtime import choice, tracing


def register(binding: Binding, library: torch.library.Library) -> None:
    """Register the op as a composite, which either propagates forward-mode tangents or raises.

    `register_autograd` would drop the tangents silently.
    """
    bodies: dict[Overload, Callable[[Values], Values]] = {
        binding.public: binding.mutate_with_gradient,
        binding.kernel: functools.partial(_results, binding),
        # This entry must come last: unless the op writes in place, all three keys are the same.
        binding.functional: functools.partial(_outputs, binding.op),
    }
    for overload, body in bodies.items():
        kernel = functools.partial(_kernel, binding.op, body)
        library.impl(overload, kernel, "CompositeImplicitAutograd")


def _kernel(op: Definition, body: Callable[[Values], Values], /, *args: Any, **kwargs: Any) -> Any:
    tag_compile_caches()
    return call_values.packed(body(amp.cast_if_on(op, bound(op, args, kwargs))))


def _results(binding: Binding, values: Values) -> Values:
    return binding.write(values, _computed(binding.op, values))


def _outputs(op: Definition, values: Values) -> Values:
    if op.backward is None and not _is_opaque(op, values):
        return autograd.detach_constants(op, _by_reference(op, values))
    if not (torch.is_grad_enabled() and any(each.differentiable for each in op.outputs)):
        return autograd.detach_constants(op, _computed(op, values))
    return recorded(op, values, _computed)


def _is_opaque(op: Definition, values: Values) -> bool:
    """Whether a compiler must not trace into the call."""
    kind = namespace_for(call_values.inputs_of(op, values)).device.type
    frameworks = {kernel.framework for kernel in choice.kernels_on(op, kind)}
    if op.effect and None in frameworks:
        raise OpNotImplementedError(
            f"{op.name}: its kernels cannot run on {RELEASE}. It has an effect, so its reference "
            "cannot stand in"
        )
    return op.effect or "torch" in frameworks


def _computed(op: Definition, values: Values) -> Values:
    return opaque.outputs(op, values) if _is_opaque(op, values) else _by_reference(op, values)


def _by_reference(op: Definition, values: Values) -> Values:
    """Run the reference. An open trace records that, and strict mode refuses it."""
    if tracing.is_on() or choice.is_strict(op):
        inputs = call_values.inputs_of(op, values)
        device, is_eager = namespace_for(inputs).runtime_device, not any(map(is_traced, inputs))
        if is_eager or choice.is_strict(op):
            reason = choice.reason_for_reference(op, TENSORS.specs(op, values), device, "torch")
            tracing.record(op.name, "torch", device, reason)
    return dense_outputs(op, values)


def recorded(
    op: Definition, values: Values, compute: Callable[[Definition, Values], Values]
) -> Values:
    """Run `compute` in a Python autograd node that has the op's gradient. Return its outputs."""
    return differentiation.record(_Engine(), op, values, functools.partial(compute, op))


class _Engine(differentiation.Engine):
    tensors = TENSORS
    is_recording, copy = staticmethod(torch.is_grad_enabled), staticmethod(torch.clone)

    def namespace(self, tensors: Sequence[Tensor]) -> Namespace:
        return namespace_for(tensors)

    def run(self, step: differentiation.Step, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        try:
            return _Node.apply(step, *inputs)
        except RuntimeError as error:
            # `_Node` does not define these two methods.
            if not re.search("setup_context|jvp", str(error)):
                raise
        raise OpNotImplementedError(
            f"{step.name}: on {RELEASE}, with no kernels, it has no forward-mode gradient and none "
            f"under torch.func. The proven releases are {', '.join(RELEASE.proven)}"
        )


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: differentiation.Step, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs, saved, constants = step.forward(inputs)
        ctx.step = step
        ctx.save_for_backward(*saved)
        ctx.mark_non_differentiable(*constants)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.step.backward(ctx.saved_tensors, cotangents, ctx.needs_input_grad[1:])
