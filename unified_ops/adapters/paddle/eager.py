"""An op in eager mode: all that the bridge leaves to Python."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle import _C_ops
from paddle.base import core

from unified_ops.adapters.common import call_values, differentiation, mutation, precision
from unified_ops.adapters.paddle import array, build
from unified_ops.adapters.paddle.autograd import ENGINE, is_tracked
from unified_ops.adapters.paddle.tensors import TENSORS
from unified_ops.core.autodiff import gradient
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpValueError
from unified_ops.core.schema.binding import map_items
from unified_ops.core.xp.reference import run_reference


@functools.cache
def fast_function(op: Definition) -> Callable[..., Any]:
    """Runs the kernel and records a gradient that has a shortcut, or gives NotImplemented."""
    return build.bridge().function(op.name)


def call(op: Definition, values: Sequence[Any]) -> Any:
    """What the facade returns for checked values."""
    tracked = is_tracked(call_values.inputs_of(op, values))
    if not op.mutated:
        compute = functools.partial(outputs_of, op)
        outputs = (
            differentiation.record(ENGINE, op, values, compute) if tracked else compute(values)
        )
        return call_values.packed(outputs)
    targets = mutation.targets(op, values)
    if tracked and any(each.differentiable for each in op.outputs):
        return _mutate_with_gradient(op, values)
    if tracked and is_tracked(targets):
        raise gradient.missing_gradient(op)
    with paddle.no_grad():
        returned = fast_function(op)(*values)
        return (
            _write(op, values, by_reference(op, values)) if returned is NotImplemented else returned
        )


def outputs_of(op: Definition, values: Sequence[Any]) -> list[Any]:
    """One value for each output, with no write in place. Gradients must be off."""
    if op.mutated:
        values = mutation.with_copies(op, values, _dense_copy)
    returned = fast_function(op)(*values)
    if returned is NotImplemented:
        return by_reference(op, values)
    return call_values.as_outputs(op, values, returned)


def by_reference(op: Definition, values: Sequence[Any]) -> list[Any]:
    inputs, specs = call_values.inputs_of(op, values), op.infer(TENSORS.specs(op, values))
    for index in op.tensor_arguments:
        if not all(map(_has_data, call_values.flatten([values[index]]))):
            name = op.schema.arguments[index].name
            raise OpValueError(f"{op.name}: '{name}' must be an ordinary tensor that has data")
    xp = ENGINE.namespace(inputs)
    with paddle.amp.auto_cast(enable=False):
        outputs = array.unwrap(list(run_reference(op, xp, array.wrap(values), specs)))
    return [map_items(output, lambda y: xp.placed(_dense_copy(y))) for output in outputs]


def for_mixed_precision(op: Definition, values: Sequence[Any]) -> Sequence[Any]:
    """`values`, cast as AMP would cast them. Paddle does that for its own ops alone."""
    if core._get_amp_attrs()._amp_level == core.AmpLevel.O0:
        return values
    dtype = precision.common_dtype(op, TENSORS.specs(op, values))
    if dtype is None:
        return values
    native = TENSORS.native_dtypes[dtype]
    needs_cast = lambda x: TENSORS.our_dtypes[x.dtype].is_floating and x.dtype != native  # noqa: E731
    return op.map_tensors(values, lambda x: x.astype(native) if needs_cast(x) else x)


def _mutate_with_gradient(op: Definition, values: Sequence[Any]) -> Any:
    for index in op.mutated:
        for tensor in call_values.flatten([values[index]]):
            if tensor.is_leaf and not tensor.stop_gradient:
                name = op.schema.arguments[index].name
                raise OpValueError(
                    f"{op.name}: '{name}' is a leaf that needs a gradient, so cannot be written"
                )
    old = mutation.for_backward(op, values, _dense_copy, ENGINE.saved_arguments(op))
    return _write(
        op, values, differentiation.record(ENGINE, op, old, functools.partial(outputs_of, op))
    )


def _write(op: Definition, values: Sequence[Any], outputs: Sequence[Any]) -> Any:
    for target, new in call_values.writes(op, values, outputs):
        if new.stop_gradient or new.dtype not in (paddle.float32, paddle.float64):
            paddle.assign(new, target)
        else:  # Unlike `assign`, this has a gradient of the second order.
            _C_ops.where_(paddle.zeros_like(target, paddle.bool), target, new)
    return call_values.as_returned(
        op, call_values.with_mutated(op, values, call_values.results_among(op, outputs))
    )


def _dense_copy(tensor: Any) -> Any:
    return paddle.assign(tensor).contiguous()


def _has_data(tensor: Any) -> bool:
    return tensor.is_dense() and (tensor._is_initialized() or 0 in tensor.shape)
