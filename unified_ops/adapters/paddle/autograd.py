"""An op's gradients in eager mode."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import paddle

from unified_ops.adapters import differentiation
from unified_ops.adapters.paddle import array
from unified_ops.adapters.paddle.tensors import TENSORS
from unified_ops.adapters.paddle.xp import Namespace


def is_tracked(tensors: Sequence[Any]) -> bool:
    return not all(tensor.stop_gradient for tensor in tensors) and paddle.is_grad_enabled()


class _Step(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: Any, step: differentiation.Step, wanted: list[bool], *inputs: Any) -> Any:
        outputs, saved, constant = step.forward(inputs)
        # A PyLayer does not notice that a saved tensor has been written since.
        ctx.state = step, wanted, [tensor.inplace_version for tensor in saved]
        ctx.save_for_backward(*saved)
        if constant:
            ctx.mark_non_differentiable(*constant)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        (step, wanted, versions), saved = ctx.state, ctx.saved_tensor()
        if any(tensor.inplace_version > v for tensor, v in zip(saved, versions, strict=True)):
            raise step.overwritten()
        return tuple(step.backward(saved, cotangents, wanted))


class _Engine(differentiation.Engine):
    tensors = TENSORS
    is_recording = staticmethod(paddle.is_grad_enabled)
    wrap, unwrap = staticmethod(array.wrap), staticmethod(array.unwrap)

    def namespace(self, tensors: Sequence[Any]) -> Any:
        return Namespace(tensors[0].place)

    def copy(self, tensor: Any) -> Any:
        return paddle.assign(tensor)

    def run(self, step: differentiation.Step, inputs: Sequence[Any]) -> Sequence[Any]:
        wanted = [not x.stop_gradient and TENSORS.our_dtypes[x.dtype].is_floating for x in inputs]
        outputs = _Step.apply(step, wanted, *inputs)
        return outputs if isinstance(outputs, tuple | list) else [outputs]


ENGINE = _Engine()
