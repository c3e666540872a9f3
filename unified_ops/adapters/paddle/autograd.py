"""An op's gradients in eager mode. csrc/autograd.h creates the autograd nodes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NoReturn

import paddle

from unified_ops.adapters.common import differentiation
from unified_ops.adapters.common.call_values import inputs_of
from unified_ops.adapters.common.differentiation import OpStep, Step
from unified_ops.adapters.paddle import amp, build, internals
from unified_ops.adapters.paddle.internals import GRADIENTS
from unified_ops.adapters.paddle.tensors import TENSORS, Tensor
from unified_ops.adapters.paddle.xp import namespace_for
from unified_ops.core.definition.definition import Definition
from unified_ops.core.schema.binding import Values


def start() -> None:
    """Define the custom ops that serve as autograd nodes.

    Call this before defining the nodes of graphs. It registers every custom op defined so far for
    eager mode, where each one makes every call of a custom op slower.
    """
    if bridge := build.module("eager"):
        with internals.trying(GRADIENTS):
            bridge.define_nodes(internals.run_custom_op, _backward, _overwritten, paddle.assign)
            internals.load_custom_ops(bridge.__spec__.origin)


def is_tracked(tensors: Sequence[Tensor]) -> bool:
    return not all(tensor.stop_gradient for tensor in tensors) and paddle.is_grad_enabled()


def record(op: Definition, values: Values, outputs: Values) -> None:
    """Attach the op's backward to `outputs`, which the op has already computed from `values`."""
    step = OpStep(ENGINE, op, values)
    _attacher(op.name)(step, inputs_of(op, values), *step.kept(values, outputs))


class _Engine(differentiation.Engine):
    tensors = TENSORS
    namespace = staticmethod(namespace_for)
    is_recording = staticmethod(paddle.is_grad_enabled)
    copy = staticmethod(paddle.assign)
    results_are_detached = True  # Results are saved before their autograd node exists.

    def run(self, step: Step, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        with paddle.set_grad_enabled(False):
            outputs, saved, constant = step.forward(inputs)
        _attacher(step.name)(step, list(inputs), outputs, saved, constant)
        return outputs


ENGINE = _Engine()


@internals.untraced
def _backward(
    step: Step, saved: list[Tensor], cotangents: list[Tensor], wanted: Sequence[bool], records: bool
) -> list[Tensor | None]:
    with paddle.set_grad_enabled(records), amp.turned_off():
        return step.backward(saved, cotangents, wanted)


def _overwritten(step: Step) -> NoReturn:
    raise differentiation.overwritten(step.name)


@functools.cache
def _attacher(op_name: str) -> Callable[..., None]:
    """The bridge's function that creates an autograd node. Raises if this release cannot."""
    _check_release()
    internals.require(op_name, GRADIENTS)
    return build.module("eager").attach


class _Square(Step):
    """The backward of x * x for a cotangent of 1. It saves nothing, so no hook is called."""

    name = "the probe of gradients"

    def __init__(self, x: Tensor) -> None:
        self._x = x

    def backward(self, *_: object) -> list[Tensor]:
        return [self._x.scale(2.0)]


@functools.cache
def _check_release() -> None:
    """On an untested release, check two things that Paddle's documentation does not promise.

    A node must connect its results to its inputs, and must find out whether `create_graph` is on.
    """
    if internals.RELEASE.is_proven or GRADIENTS in internals.lost:
        return
    with internals.trying(GRADIENTS):
        x, y = (paddle.to_tensor([each], place=paddle.CPUPlace()) for each in (3.0, 9.0))
        x.stop_gradient = False
        build.module("eager").attach(_Square(x), [x], [y], [], [])
        (plain,) = paddle.grad(y, x, retain_graph=True)
        (first,) = paddle.grad(y, x, create_graph=True)
        found = plain.item(), plain.is_leaf, paddle.grad(first, x)[0].item()
        if found != (6, True, 2):
            raise RuntimeError(f"a probe gave {found}, not (6, True, 2)")
