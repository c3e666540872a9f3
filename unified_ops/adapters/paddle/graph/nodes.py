"""Add a call of an op to the static graph that is being built."""

from __future__ import annotations

import functools
from typing import Any

import paddle

from unified_ops.adapters.common import call_values, front, graph_call
from unified_ops.adapters.paddle import amp, build, internals
from unified_ops.adapters.paddle.autograd import is_tracked
from unified_ops.adapters.paddle.graph import custom_ops, effects, operands, probe, running, writes
from unified_ops.adapters.paddle.graph.xp import SEED, namespace
from unified_ops.adapters.paddle.internals import GRAPHS
from unified_ops.adapters.paddle.tensors import TENSORS
from unified_ops.core import lowering
from unified_ops.core.autodiff import gradient
from unified_ops.core.definition.definition import Definition
from unified_ops.core.schema.binding import Values, map_items
from unified_ops.core.xp.array import unwrap

# The names of the ops that some graph has called.
_traced_ops: set[str] = set()


def start() -> None:
    if bridge := build.module("graph"):
        bridge.start(running.run, operands.MARK, operands.FOLLOW, writes.COUNT, SEED)
        custom_ops.define_general()
        effects.start()
        with internals.trying("its guard against a crash in Paddle's tracer"):
            internals.copy_block_arguments()


def prepare(op: Definition, given: Values) -> tuple[Any, ...]:
    """Start a traced call, and return its values. Call this before anything that may raise.

    An eager tensor that the tracer has not seen, such as one from `parameters()`, is added to the
    graph here.
    """
    _check_release()
    internals.require(op.name, GRAPHS)
    internals.clean_up_after_this_trace()
    _traced_ops.add(op.name)
    return tuple(map(_traced, given))


def forget(op: Definition) -> None:
    """Discard the compiled graphs if any may call `op`, which is being replaced.

    A node would run the new definition, but the code around it was traced with the old shapes.
    """
    if op.name in _traced_ops:
        with internals.trying("compiling graphs again after an op is replaced"):
            internals.forget_compiled_graphs()


def _traced(value: Any) -> Any:
    if isinstance(value, list | tuple):
        is_changed = any(isinstance(item, paddle.Tensor) for item in value)
        return list(map(_traced, value)) if is_changed else value
    return internals.as_value(value) if isinstance(value, paddle.Tensor) else value


@functools.cache
def _check_release() -> None:
    if not internals.RELEASE.is_proven and build.module("graph"):
        with internals.trying(GRAPHS), amp.turned_off():
            probe.check_graphs()


def call(op: Definition, given: Values) -> Any:
    """Check the values, add the call of a plain op to the graph, and return its results."""
    numbers = TENSORS.runtime_numbers(op, given)
    variant = lowering.with_runtime_numbers(op, numbers)
    values = amp.cast_inputs(variant, TENSORS.checked(variant, given))
    with amp.turned_off():
        return _call_with_casts_done(op, variant, values)


def _call_with_casts_done(op: Definition, variant: Definition, values: Values) -> Any:
    """`variant` is `op`, but takes a tensor for each number that was given as one."""
    if op.mutated:
        writes.leave_sot(op)
    outputs = variant.infer(TENSORS.specs(variant, values))
    if not lowering.is_bounded(outputs):
        return _add(variant, values, outputs)
    xp = namespace()

    def run(twin: Definition, arrays: Values) -> Any:
        return xp.wrap(call(twin, unwrap(arrays)))

    returned = unwrap(front.trimmed(op, xp, xp.wrap(values), outputs, run))
    # A trimmed result is a view of the padded one, so copy it.
    found = call_values.as_outputs(op, values, returned)
    return call_values.as_returned(
        op,
        [
            map_items(y, operands.copy_of) if lowering.is_bounded([spec]) else y
            for y, spec in zip(found, outputs, strict=True)
        ],
    )


def _add(op: Definition, values: Values, outputs: Values) -> Any:
    for each in call_values.inputs_of(op, values) if internals.IS_3_2 else ():
        operands.declare_at_the_top(each)
    values = op.map_tensors(values, writes.latest_value)
    specs, inputs = TENSORS.specs(op, values), call_values.inputs_of(op, values)
    constant = not (is_tracked(inputs) and any(each.differentiable for each in op.outputs))
    # A node that writes in place has no gradient.
    written = call_values.flatten(values[index] for index in op.mutated) if constant else []
    if is_tracked(written):
        raise gradient.missing_gradient(op)
    # Paddle aborts if a custom op writes a tensor with no dimensions, so a native op writes it.
    is_assigned = any(each.ndim == 0 for each in written)
    written = [] if is_assigned else written
    writes.prepare(op, values, with_gradient=not constant)
    inputs = operands.for_node(inputs, has_gradient=not constant)
    text = graph_call.encode(op, specs, outputs)
    made = custom_ops.add(op, text, inputs, written, len(call_values.flatten(outputs)))
    results = graph_call.from_node_order(op, outputs, made)
    for each, result in zip(op.outputs, results, strict=True):
        for value in call_values.flatten([result]):
            is_floating = TENSORS.our_dtypes[value.dtype].is_floating
            value.stop_gradient = constant or not (each.differentiable and is_floating)
    for target, new in call_values.writes(op, values, results):
        stored = internals.native_op("assign_out_")(new, target) if is_assigned else new
        writes.finish(target, stored, with_gradient=not constant)
    latest = op.map_tensors(values, writes.latest_value)
    return call_values.as_returned(
        op, call_values.with_mutated(op, latest, call_values.results_among(op, results))
    )
