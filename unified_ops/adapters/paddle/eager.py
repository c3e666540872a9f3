"""An op in eager mode: all that the bridge leaves to Python."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import paddle

from unified_ops.adapters.common import call_values, mutation, precision
from unified_ops.adapters.paddle import autograd, build, internals
from unified_ops.adapters.paddle.autograd import ENGINE, is_tracked
from unified_ops.adapters.paddle.tensors import TENSORS, Tensor
from unified_ops.adapters.paddle.xp import namespace_for
from unified_ops.core.autodiff import gradient
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpValueError
from unified_ops.core.schema.binding import Values, map_items
from unified_ops.core.xp.array import unwrap
from unified_ops.core.xp.reference import run_reference


@functools.cache
def direct_call(op: Definition) -> Callable[..., Any]:
    """Runs the kernel and records its gradient, or gives NotImplemented to leave the call here."""
    if not (bridge := build.module("eager")):
        return lambda *_: NotImplemented

    def record(values: Values, returned: Any) -> None:
        autograd.record(op, values, returned if len(op.outputs) > 1 else [returned])

    return bridge.function(op.name, None if op.mutated else internals.untraced(record))


def call(op: Definition, values: Values) -> Any:
    """What the facade returns for checked values."""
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
        return (
            _write(op, values, by_reference(op, values)) if returned is NotImplemented else returned
        )


def _outputs(op: Definition, values: Values, *, tracked: bool) -> list[Any]:
    """One value for each output, with no write in place."""
    with paddle.set_grad_enabled(False):
        given = mutation.with_copies(op, values, _dense_copy) if op.mutated else values
        returned = direct_call(op)(*given)
        if returned is NotImplemented:
            outputs = by_reference(op, given)
        else:
            outputs = call_values.as_outputs(op, given, returned)
    if tracked:
        autograd.record(op, values, outputs)
    return outputs


def by_reference(op: Definition, values: Values) -> list[Any]:
    inputs, specs = call_values.inputs_of(op, values), op.infer(TENSORS.specs(op, values))
    for index in op.tensor_arguments:
        if not all(map(_has_data, call_values.flatten([values[index]]))):
            name = op.schema.arguments[index].name
            raise OpValueError(f"{op.name}: '{name}' must be an ordinary tensor that has data")
    xp = namespace_for(inputs)
    with paddle.amp.auto_cast(enable=False):
        outputs = unwrap(list(run_reference(op, xp, xp.wrap(values), specs)))
    return [map_items(output, lambda y: xp.placed(_dense_copy(y))) for output in outputs]


def for_mixed_precision(op: Definition, values: Values) -> Values:
    """`values`, cast as AMP would cast them. Paddle does that for its own ops alone."""
    if not paddle.is_autocast_enabled():
        return values
    dtype = precision.common_dtype(op, TENSORS.specs(op, values))
    if dtype is None:
        return values
    native = TENSORS.native_dtypes[dtype]
    needs_cast = lambda x: TENSORS.our_dtypes[x.dtype].is_floating and x.dtype != native  # noqa: E731
    return op.map_tensors(values, lambda x: x.astype(native) if needs_cast(x) else x)


def _mutate_with_gradient(op: Definition, values: Values) -> Any:
    for index in op.mutated:
        for tensor in call_values.flatten([values[index]]):
            if tensor.is_leaf and not tensor.stop_gradient:
                name = op.schema.arguments[index].name
                raise OpValueError(
                    f"{op.name}: '{name}' is a leaf that needs a gradient, so cannot be written"
                )
    old = mutation.for_backward(op, values, _dense_copy, ENGINE.saved_arguments(op))
    return _write(op, values, _outputs(op, old, tracked=True))


def _write(op: Definition, values: Values, outputs: Values) -> Any:
    for target, new in call_values.writes(op, values, outputs):
        if new.stop_gradient or new.dtype not in (paddle.float32, paddle.float64):
            paddle.assign(new, target)
        else:  # Unlike `assign`, this has a gradient of the second order.
            internals.native_op("where_")(paddle.zeros_like(target, paddle.bool), target, new)
    return call_values.as_returned(
        op, call_values.with_mutated(op, values, call_values.results_among(op, outputs))
    )


def _dense_copy(tensor: Tensor) -> Tensor:
    return paddle.assign(tensor).contiguous()


def _has_data(tensor: Tensor) -> bool:
    return tensor.is_dense() and (internals.is_initialized(tensor) or 0 in tensor.shape)
