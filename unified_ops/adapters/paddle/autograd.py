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
        ctx.state = (
            step,
            wanted,
            [tensor.inplace_version for tensor in saved],
            ENGINE.namespace(inputs),
        )
        ctx.save_for_backward(*saved)
        if constant:
            ctx.mark_non_differentiable(*constant)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        (step, wanted, versions, xp), saved = ctx.state, ctx.saved_tensor()
        if any(tensor.inplace_version > v for tensor, v in zip(saved, versions, strict=True)):
            raise step.overwritten()
        gradients = step.backward(saved, cotangents, wanted)
        return tuple(each if each is None else xp.placed(each) for each in gradients)


class _Engine(differentiation.Engine):
    tensors = TENSORS
    is_recording = staticmethod(paddle.is_grad_enabled)
    wrap, unwrap = staticmethod(array.wrap), staticmethod(array.unwrap)

    def namespace(self, tensors: Sequence[Any]) -> Any:
        # Paddle leaves some empty tensors on the host.
        places = [tensor.place for tensor in tensors]
        return Namespace(next((each for each in places if not each.is_cpu_place()), places[0]))

    def copy(self, tensor: Any) -> Any:
        return paddle.assign(tensor)

    def run(self, step: differentiation.Step, inputs: Sequence[Any]) -> Sequence[Any]:
        wanted = [not x.stop_gradient and TENSORS.our_dtypes[x.dtype].is_floating for x in inputs]
        outputs = _Step.apply(step, wanted, *inputs)
        return outputs if isinstance(outputs, tuple | list) else [outputs]


ENGINE = _Engine()
