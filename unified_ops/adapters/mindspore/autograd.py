"""An op's gradients in PyNative mode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import mindspore
from mindspore.ops.primitive import _pynative_executor as _executor

from unified_ops.adapters.common import differentiation
from unified_ops.adapters.mindspore import arrays
from unified_ops.adapters.mindspore.tensors import TENSORS
from unified_ops.core.autodiff import gradient
from unified_ops.core.definition.definition import Definition


def is_tracked(*values: Any) -> bool:
    """Whether MindSpore records an op on these tensors, or lists of them, for a gradient."""
    for value in values:
        if isinstance(value, list | tuple):
            if is_tracked(*value):
                return True
        elif getattr(value, "_requires_grad", False):
            return _executor.enable_grad()
    return False


def copy(tensor: Any) -> Any:
    """`clone` has no kernel on the CPU."""
    return tensor.copy() if tensor.dtype == mindspore.bool_ else tensor * 1


def apply(op: Definition, values: Sequence[Any], compute: Callable[..., Any]) -> list[Any]:
    """One value for each output, recorded for a gradient."""
    return differentiation.record(_ENGINE, op, values, compute)


class _Step(mindspore._Function):
    """Its constant outputs come last, since MindSpore miscounts any output that follows one."""

    @staticmethod
    def forward(ctx: Any, step: differentiation.Step, order: list[int], *inputs: Any) -> Any:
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
    def backward(ctx: Any, *cotangents: Any) -> Any:
        pairs = zip(ctx.needs_input_grad[2:], ctx.floating, strict=True)
        wanted = [needed and floating for needed, floating in pairs]
        try:
            saved = ctx.saved_tensors
        except RuntimeError as error:
            if "modified by an inplace operation" not in str(error):
                raise
            raise differentiation.overwritten(ctx.step.name) from error
        return None, None, *ctx.step.backward(saved, _restored(cotangents, ctx.order), wanted)


def _restored(moved: Sequence[Any], order: Sequence[int]) -> Sequence[Any]:
    return [moved[order.index(index)] for index in range(len(order))] if order else moved


class _Engine(differentiation.Engine):
    tensors = TENSORS
    # `mindspore.grad` wants a gradient for every argument of its function, and then drops some.
    missing = staticmethod(gradient.not_a_number)
    wrap, unwrap = staticmethod(arrays.wrap), staticmethod(arrays.unwrap)

    def copy(self, tensor: Any) -> Any:
        return copy(tensor)

    def namespace(self, tensors: Sequence[Any]) -> Any:
        return arrays.xp

    def run(self, step: differentiation.Step, inputs: Sequence[Any]) -> Sequence[Any]:
        order: list[int] = []
        return _restored(_Step.apply(step, order, *inputs), order)

    def is_recording(self) -> bool:
        return _executor.requires_grad()


_ENGINE = _Engine()
