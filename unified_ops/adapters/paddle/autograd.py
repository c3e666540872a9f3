"""An op's gradients in eager mode. csrc/autograd.h makes the nodes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import paddle

from unified_ops.adapters.common import differentiation
from unified_ops.adapters.paddle import array, build, sot
from unified_ops.adapters.paddle.tensors import TENSORS
from unified_ops.adapters.paddle.xp import Namespace


def is_tracked(tensors: Sequence[Any]) -> bool:
    return not all(tensor.stop_gradient for tensor in tensors) and paddle.is_grad_enabled()


def unshared(gradients: Iterable[Any], given: Sequence[Any]) -> list[Any]:
    """Paddle adds into a gradient in place, so none may share memory with any other tensor."""
    found: list[Any] = []
    for each in gradients:
        is_shared = any(each._is_shared_buffer_with(other) for other in (*given, *found))
        found.append(paddle.assign(each) if is_shared else each)
    return found


def refuse_overwritten(name: str) -> NoReturn:
    raise differentiation.overwritten(name)


class _Engine(differentiation.Engine):
    tensors = TENSORS
    is_recording = staticmethod(paddle.is_grad_enabled)
    wrap, unwrap = staticmethod(array.wrap), staticmethod(array.unwrap)
    results_are_detached = True  # They are saved before they have a gradient.

    def namespace(self, tensors: Sequence[Any]) -> Any:
        # Paddle leaves some empty tensors on the host.
        places = [tensor.place for tensor in tensors]
        return Namespace(next((each for each in places if not each.is_cpu_place()), places[0]))

    def copy(self, tensor: Any) -> Any:
        return paddle.assign(tensor)

    def run(self, step: differentiation.Step, inputs: Sequence[Any]) -> Sequence[Any]:
        wanted = [not x.stop_gradient and TENSORS.our_dtypes[x.dtype].is_floating for x in inputs]
        with paddle.no_grad():
            outputs, saved, constant = step.forward(inputs)
        if not any(wanted):
            return outputs
        xp = self.namespace(inputs)

        @sot.untraced
        def backward(saved: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
            gradients = itertools.compress(step.backward(saved, cotangents, wanted), wanted)
            return unshared(map(xp.placed, gradients), (*saved, *cotangents))

        tracked = list(itertools.compress(inputs, wanted))
        differentiable = [all(y is not each for each in constant) for y in outputs]
        build.bridge().attach(step.name, backward, tracked, saved, outputs, differentiable)
        return outputs


ENGINE = _Engine()
