"""An op's gradients in PyNative mode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import mindspore
from mindspore import Tensor

from unified_ops.adapters.common import differentiation
from unified_ops.adapters.mindspore import amp, internals, profiling
from unified_ops.adapters.mindspore.tensors import TENSORS
from unified_ops.adapters.mindspore.xp import arrays
from unified_ops.core.autodiff import gradient
from unified_ops.core.definition.definition import Definition
from unified_ops.core.schema.binding import Values
from unified_ops.core.xp.functions import Namespace


def copy(tensor: Tensor) -> Tensor:
    """Copy a tensor. MindSpore's `clone` has no kernel on the CPU."""
    if tensor.dtype == mindspore.bfloat16 and internals.RELEASE.series < (2, 10):
        return tensor.astype(mindspore.float32).astype(tensor.dtype)  # It has no such product.
    return tensor.copy() if tensor.dtype == mindspore.bool_ else tensor * 1


def apply(op: Definition, values: Values, compute: Callable[..., Any]) -> list[Any]:
    """Run `compute`, which gives one value for each output, and record it for a gradient."""
    internals.require(internals.GRADIENTS, op.name)
    return differentiation.record(_ENGINE, op, values, compute)


class _Step(internals.Function):
    """One call in MindSpore's autograd.

    Outputs with no gradient are moved to the end, because MindSpore gives the wrong index to any
    output that follows one.
    """

    @staticmethod
    def forward(ctx: Any, step: differentiation.Step, order: list[int], *inputs: Tensor) -> Any:
        outputs, saved, constant = step.forward(inputs)
        ctx.step, ctx.order, ctx.floating = step, order, [x.is_floating_point() for x in inputs]
        ctx.save_for_backward(*saved)
        if not constant:
            return tuple(outputs)
        ctx.mark_non_differentiable(*constant)
        marked = set(map(id, constant))
        order += sorted(range(len(outputs)), key=lambda index: id(outputs[index]) in marked)
        return tuple(outputs[index] for index in order)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Any:
        pairs = zip(ctx.needs_input_grad[2:], ctx.floating, strict=True)
        wanted = [needed and floating for needed, floating in pairs]
        try:
            saved = ctx.saved_tensors
        except RuntimeError as error:
            if "modified by an inplace operation" not in str(error):
                raise
            raise differentiation.overwritten(ctx.step.name) from error
        step, arguments = ctx.step, (saved, _restored(cotangents, ctx.order), wanted)
        name = f"{step.name} backward"
        return None, None, *profiling.named(name, amp.switched_off, step.backward, *arguments)


def _restored(moved: Sequence[Tensor], order: Sequence[int]) -> Sequence[Tensor]:
    return [moved[order.index(index)] for index in range(len(order))] if order else moved


class _Engine(differentiation.Engine):
    tensors = TENSORS
    # `mindspore.grad` wants a gradient for every argument of its function, and then drops some.
    missing = staticmethod(gradient.not_a_number)
    copy, is_recording = staticmethod(copy), staticmethod(internals.is_recording)

    def namespace(self, tensors: Sequence[Tensor]) -> Namespace:
        return arrays.xp

    def run(self, step: differentiation.Step, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        order: list[int] = []
        return _restored(_Step.apply(step, order, *inputs), order)


_ENGINE = _Engine()
