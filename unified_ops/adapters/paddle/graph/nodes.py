"""An op in a static graph: the custom op that stands for it, and what that op asks of Python."""

from __future__ import annotations

import copy
import functools
import re
from collections.abc import Sequence
from typing import Any

import paddle

from unified_ops.adapters.common import call_values, differentiation, graph_call
from unified_ops.adapters.paddle import build, eager, internals
from unified_ops.adapters.paddle.autograd import ENGINE, is_tracked
from unified_ops.adapters.paddle.graph import operands, probe, writes
from unified_ops.adapters.paddle.internals import GRAPHS
from unified_ops.adapters.paddle.tensors import TENSORS, Tensor
from unified_ops.core.autodiff import gradient
from unified_ops.core.definition.callback import naming
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.schema.binding import Values
from unified_ops.core.xp.array import Array
from unified_ops.core.xp.functions import Namespace

# A saved model can hold any of these, so they are defined before it is loaded.
_USUAL_OUTPUTS = range(1, 17)
_defined: set[str] = set()


def start() -> None:
    if bridge := build.module("graph"):
        bridge.start(_run_in_python, operands.MARK, writes.COUNT)


def node_name(op: Definition, outputs: int, written: int) -> str:
    """Saved models store it. Paddle takes no name that has `_grad` in it or ends in `_`."""
    escaped = re.sub(r"[^A-Ya-z0-9_]|g(?=rad)", lambda found: f"Z{ord(found[0]):02x}", op.name)
    return f"unified_ops_{escaped}_{outputs}" + (f"w{written}" if written else "")


def define(op: Definition, variants: Sequence[tuple[int, int]] = ()) -> None:
    """Register the op's nodes. A variant counts its outputs, and those it writes in place."""
    if not variants:
        varies = any(each.type.is_list or each.type.optional for each in op.outputs)
        counts = _USUAL_OUTPUTS if varies else [len(op.outputs)]
        written = _USUAL_OUTPUTS if varies and op.mutated else [len(op.mutated)]
        variants = [(count, each) for count in counts for each in {0, *written} if each <= count]
    for variant in variants:
        if (name := node_name(op, *variant)) not in _defined and (bridge := build.module("graph")):
            bridge.define(name, *variant)
            _defined.add(name)


def prepare(op: Definition) -> None:
    """Comes before anything that may fail in a call that is traced."""
    _check_release()
    internals.require(op.name, GRAPHS)
    internals.clean_up_after_this_trace()


@functools.cache
def _check_release() -> None:
    if not internals.RELEASE.is_proven and build.module("graph"):
        with internals.trying(GRAPHS):
            probe.check_graphs()


def call(op: Definition, values: Values) -> Any:
    """Add the call to the graph that is being built."""
    if op.mutated:
        writes.leave_sot(op)
    for each in call_values.inputs_of(op, values) if internals.IS_3_2 else ():
        operands.declare_at_the_top(each)
    values = op.map_tensors(values, writes.latest_value)
    specs = TENSORS.specs(op, values)
    outputs, inputs = op.infer(specs), call_values.inputs_of(op, values)
    constant = not (is_tracked(inputs) and any(each.differentiable for each in op.outputs))
    # A node that writes in place has no gradient.
    written = call_values.flatten(values[index] for index in op.mutated) if constant else []
    if is_tracked(written):
        raise gradient.missing_gradient(op)
    # Paddle aborts if a custom op writes a scalar in place, so its own op makes that write.
    is_assigned = any(each.ndim == 0 for each in written)
    written = [] if is_assigned else written
    writes.prepare(op, values, with_gradient=not constant)
    inputs = operands.for_node(inputs, has_gradient=not constant)
    variant = len(call_values.flatten(outputs)), len(written)
    define(op, [variant])
    text = graph_call.encode(op, specs, outputs)
    made = internals.run_custom_op(node_name(op, *variant), inputs, *written, text)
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


@internals.untraced
def _run_in_python(kind: str, text: str, tensors: list[Tensor]) -> list[Tensor]:
    """Run a node that has no kernel, or a gradient."""
    op, template = graph_call.decode(text)
    count = len(call_values.inputs_of(op, template))
    values = call_values.with_inputs(op, template, tensors[:count])
    if kind == "second":
        raise OpNotImplementedError(f"{op.name}: in Paddle, a second order needs eager mode")
    # The executor may call from a thread of its own, or from static mode.
    with (
        naming(op.name),
        internals.eager_mode(tensors[0].place),
        paddle.no_grad(),
        paddle.amp.auto_cast(enable=False),
    ):
        if kind == "reference":
            return graph_call.in_node_order(op, eager.by_reference(op, values))
        return _gradients(op, values, tensors[count:])


def _gradients(op: Definition, values: Values, rest: Sequence[Tensor]) -> list[Tensor]:
    inputs, half = call_values.inputs_of(op, values), len(rest) // 2
    xp, specs = ENGINE.namespace(inputs), op.infer(TENSORS.specs(op, values))
    filled = [
        xp.zeros_like(y).tensor if g is None else g
        for y, g in zip(rest[:half], rest[half:], strict=True)
    ]
    outputs = graph_call.from_node_order(op, specs, rest[:half])
    step = differentiation.OpStep(_GRAPH_ENGINE, op, values)
    cotangents = call_values.flatten(graph_call.from_node_order(op, specs, filled))
    found = step.backward(step.kept(values, outputs)[1], cotangents, [True] * len(inputs))
    return [paddle.assign(each).contiguous() for each in found]


def _missing(xp: Namespace, spec: Any) -> Array:
    """A gradient node is not told which of its results the graph uses."""
    is_floating = TENSORS.our_dtypes[spec.dtype].is_floating
    return gradient.not_a_number(xp, spec) if is_floating else xp.zeros_like(spec)


_GRAPH_ENGINE = copy.copy(ENGINE)
_GRAPH_ENGINE.missing = _missing
