"""The part of an eager call that the C++ bridge leaves to Python."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import paddle

from unified_ops.adapters.common import call_values, mutation
from unified_ops.adapters.paddle import amp, autograd, build, fallback, internals
from unified_ops.adapters.paddle.autograd import ENGINE, is_tracked
from unified_ops.adapters.paddle.fallback import dense_copy
from unified_ops.adapters.paddle.tensors import TENSORS
from unified_ops.core.autodiff import gradient
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpValueError
from unified_ops.core.schema.binding import Values


@functools.cache
def direct_call(op: Definition) -> Callable[..., Any]:
    """The bridge's function for `op`, which runs the kernel and records the gradient.

    That function returns NotImplemented for a call that Python must handle.
    """
    if not (bridge := build.module("eager")):
        return lambda *_: NotImplemented

    def record(values: Values, returned: Any) -> None:
        autograd.record(op, values, returned if len(op.outputs) > 1 else [returned])

    return bridge.function(
        op.key,
        None if op.mutated else internals.untraced(record),
        functools.partial(amp.may_cast, op) if op.autocast else None,
    )


def call(op: Definition, values: Values) -> Any:
    """Call a plain op, and return its results. The values must be checked, and AMP must be off."""
    tracked = is_tracked(call_values.inputs_of(op, values))
    if not op.mutated:
        return call_values.packed(_outputs(op, values, tracked=tracked))
    targets = mutation.targets(op, values)
    if tracked and any(each.differentiable for each in op.outputs):
        return _mutate_with_gradient(op, values)
    if tracked and is_tracked(targets):
        raise gradient.missing_gradient(op)
    with paddle.no_grad():
        returned = direct_call(op)(*values)
        if returned is NotImplemented:
            return _write(op, values, _without_compiled_kernel(op, values))
        return returned


def with_numbers_read(op: Definition, values: Values) -> list[Any]:
    """`values`, where each tensor given for a float, SymInt or SymInt[] is read into numbers."""
    for index in TENSORS.runtime_numbers(op, values):
        if is_tracked([values[index]]) and any(each.differentiable for each in op.outputs):
            raise OpValueError(
                f"{op.name}: '{op.argument_names[index]}' is used as a plain number, so it cannot "
                "get a gradient, but its tensor has stop_gradient=False. Detach the tensor"
            )
    return TENSORS.with_numbers_read(op, values)


def _outputs(op: Definition, values: Values, *, tracked: bool) -> list[Any]:
    """One value for each output. A written argument is left as it is, and a copy is written."""
    with paddle.set_grad_enabled(False):
        given = mutation.with_copies(op, values, dense_copy) if op.mutated else values
        returned = direct_call(op)(*given)
        if returned is NotImplemented:
            outputs = _without_compiled_kernel(op, given)
        else:
            outputs = call_values.as_outputs(op, given, returned)
    if tracked:
        autograd.record(op, values, outputs)
    return outputs


def _without_compiled_kernel(op: Definition, values: Values) -> list[Any]:
    """Run the reference or a kernel in Python, under the op's name in Paddle's profiler."""
    run = functools.partial(fallback.outputs, op, values)
    return bridge.profiled(op.name, run) if (bridge := build.module("eager")) else run()


def _mutate_with_gradient(op: Definition, values: Values) -> Any:
    for index in op.mutated:
        for tensor in call_values.flatten([values[index]]):
            if tensor.is_leaf and not tensor.stop_gradient:
                name = op.schema.arguments[index].name
                raise OpValueError(
                    f"{op.name}: '{name}' is a leaf that needs a gradient, so it cannot be written "
                    "in place. Write to a copy, or call the op under paddle.no_grad()"
                )
    fallback.refuse_tiled_writes(op, values, "a call with a gradient")
    old = mutation.for_backward(op, values, dense_copy, ENGINE.saved_arguments(op))
    return _write(op, values, _outputs(op, old, tracked=True))


def _write(op: Definition, values: Values, outputs: Values) -> Any:
    for target, new in call_values.writes(op, values, outputs):
        if new is target:
            continue
        if new.stop_gradient or new.dtype not in (paddle.float32, paddle.float64):
            paddle.assign(new, target)
        else:  # Unlike `assign`, `where_` has a second-order gradient.
            internals.native_op("where_")(paddle.zeros_like(target, paddle.bool), target, new)
    return call_values.as_returned(
        op, call_values.with_mutated(op, values, call_values.results_among(op, outputs))
    )
