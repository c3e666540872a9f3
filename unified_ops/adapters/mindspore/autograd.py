"""An op's gradients in PyNative mode."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import mindspore
from mindspore.ops.primitive import _pynative_executor as _executor

from unified_ops.adapters import differentiation
from unified_ops.adapters.mindspore import xp
from unified_ops.adapters.mindspore.tensors import TENSORS
from unified_ops.core import gradient

if TYPE_CHECKING:
    from unified_ops.adapters.mindspore.eager import Eager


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


def apply(eager: Eager, values: Sequence[Any]) -> list[Any]:
    """One value for each output, recorded for a gradient."""
    return differentiation.record(_ENGINE, eager.op, values, eager.outputs)


class _Step(mindspore._Function):
    @staticmethod
    def forward(ctx: Any, step: differentiation.Step, *inputs: Any) -> Any:
        outputs, saved, constant = step.forward(inputs)
        ctx.step, ctx.floating = step, [x.is_floating_point() for x in inputs]
        ctx.save_for_backward(*saved)
        if constant:
            ctx.mark_non_differentiable(*constant)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        pairs = zip(ctx.needs_input_grad[1:], ctx.floating, strict=True)
        wanted = [needed and floating for needed, floating in pairs]
        return None, *ctx.step.backward(ctx.saved_tensors, cotangents, wanted)


class _Engine(differentiation.Engine):
    tensors = TENSORS
    # `mindspore.grad` wants a gradient for every argument of its function, and then drops some.
    missing = staticmethod(gradient.not_a_number)

    def copy(self, tensor: Any) -> Any:
        return copy(tensor)

    def namespace(self, tensors: Sequence[Any]) -> Any:
        return xp

    def run(self, step: differentiation.Step, inputs: Sequence[Any]) -> Sequence[Any]:
        return _Step.apply(step, *inputs)

    def is_recording(self) -> bool:
        return _executor.requires_grad()


_ENGINE = _Engine()
