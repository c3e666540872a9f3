"""An op's gradients in eager mode."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import paddle

from unified_ops.adapters import differentiation
from unified_ops.adapters.paddle import array
from unified_ops.adapters.paddle.tensors import TENSORS
from unified_ops.adapters.paddle.xp import Namespace


def is_tracked(tensors: Sequence[Any]) -> bool:
    return not all(tensor.stop_gradient for tensor in tensors) and paddle.is_grad_enabled()


def unshared(gradients: Iterable[Any], saved: Sequence[Any]) -> list[Any]:
    """Paddle adds into a gradient in place, so none may share memory with another, or an input."""
    found: list[Any] = []
    for each in gradients:
        is_shared = any(each._is_shared_buffer_with(other) for other in (*saved, *found))
        found.append(paddle.assign(each) if is_shared else each)
    return found


class _Step(paddle.autograd.PyLayer):
    """The tracked inputs come as one list, and the call inside a function.

    Given several tensor arguments, a PyLayer fails if `paddle.grad` asks for only some of them.
    And it is never freed if it holds one of its own results, whether saved or marked.
    """

    @staticmethod
    def forward(ctx: Any, call: Callable[[], Any], tracked: Sequence[Any]) -> Any:
        step, inputs, wanted, marked = call()
        outputs, saved, constant = step.forward(inputs)
        saved = [x.detach() if any(x is y for y in outputs) else x for x in saved]
        # A PyLayer does not notice that a saved tensor has been written since.
        versions = [tensor.inplace_version for tensor in saved]
        ctx.state = step, wanted, versions, ENGINE.namespace(inputs)
        ctx.save_for_backward(*saved)
        marked += constant
        ctx.non_differentiable = marked
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        (step, wanted, versions, xp), saved = ctx.state, ctx.saved_tensor()
        if any(tensor.inplace_version > v for tensor, v in zip(saved, versions, strict=True)):
            raise differentiation.overwritten(step.name)
        gradients = step.backward(saved, cotangents, wanted)
        return (unshared(map(xp.placed, itertools.compress(gradients, wanted)), saved),)


class _Engine(differentiation.Engine):
    tensors = TENSORS
    is_recording = staticmethod(paddle.is_grad_enabled)
    wrap, unwrap = staticmethod(array.wrap), staticmethod(array.unwrap)
    results_are_detached = True  # By `_Step`.

    def namespace(self, tensors: Sequence[Any]) -> Any:
        # Paddle leaves some empty tensors on the host.
        places = [tensor.place for tensor in tensors]
        return Namespace(next((each for each in places if not each.is_cpu_place()), places[0]))

    def copy(self, tensor: Any) -> Any:
        return paddle.assign(tensor)

    def run(self, step: differentiation.Step, inputs: Sequence[Any]) -> Sequence[Any]:
        wanted = [not x.stop_gradient and TENSORS.our_dtypes[x.dtype].is_floating for x in inputs]
        if not any(wanted):
            with paddle.no_grad():
                return step.forward(inputs)[0]
        tracked = list(itertools.compress(inputs, wanted))
        marked: list[Any] = []
        outputs = _Step.apply(lambda: (step, inputs, wanted, marked), tracked)
        marked.clear()
        return outputs if isinstance(outputs, tuple | list) else [outputs]


ENGINE = _Engine()
