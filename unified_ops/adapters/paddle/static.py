"""An op in a static graph: the custom op that stands for it, and what that op asks of Python."""

from __future__ import annotations

import contextlib
import copy
import re
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import paddle
from paddle import _C_ops

from unified_ops.adapters.common import call_values, differentiation, graph_call
from unified_ops.adapters.paddle import build, eager, operands, sot, writes
from unified_ops.adapters.paddle.autograd import ENGINE, is_tracked
from unified_ops.adapters.paddle.internals import IS_3_2, PARAMETERS, WRITES
from unified_ops.adapters.paddle.tensors import TENSORS
from unified_ops.core.autodiff import gradient
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError

# A saved model can hold any of these, so they are defined before it is loaded.
_USUAL_OUTPUTS = range(1, 17)
_defined: set[str] = set()
_watched: set[int] = set()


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
        if (name := node_name(op, *variant)) not in _defined:
            build.bridge().define(name, *variant)
            _defined.add(name)


def clean_up_after_this_trace() -> None:
    """A trace that fails leaves its values behind, filed under the address of its program.

    The next program that gets that address would use them after they are freed.
    """
    program = paddle.static.default_main_program()
    if id(program) not in _watched:
        _watched.add(id(program))
        weakref.finalize(program, _forget, id(program))


def _forget(address: int) -> None:
    _watched.remove(address)
    for table in (WRITES.params_dict, PARAMETERS.params_dict, PARAMETERS.tensor2value):
        table.pop(address, None)


def call(op: Definition, values: Sequence[Any]) -> Any:
    """Add the call to the program that is being built."""
    if op.mutated:
        sot.leave_for_write(op)
    for each in call_values.inputs_of(op, values) if IS_3_2 else ():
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
    made = _C_ops._run_custom_op(node_name(op, *variant), inputs, *written, text)
    results = graph_call.from_node_order(op, outputs, made)
    for each, result in zip(op.outputs, results, strict=True):
        for value in call_values.flatten([result]):
            is_floating = TENSORS.our_dtypes[value.dtype].is_floating
            value.stop_gradient = constant or not (each.differentiable and is_floating)
    for target, new in call_values.writes(op, values, results):
        stored = _C_ops.assign_out_(new, target) if is_assigned else new
        writes.finish(target, stored, with_gradient=not constant)
    latest = op.map_tensors(values, writes.latest_value)
    return call_values.as_returned(
        op, call_values.with_mutated(op, latest, call_values.results_among(op, results))
    )


def run_in_python(kind: str, text: str, tensors: list[Any]) -> list[Any]:
    """Run a node that has no kernel, or a gradient."""
    op, template = graph_call.decode(text)
    count = len(call_values.inputs_of(op, template))
    values = call_values.with_inputs(op, template, tensors[:count])
    if kind == "second":
        raise OpNotImplementedError(f"{op.name}: in Paddle, a second order needs eager mode")
    with _eager_mode(tensors[0].place):
        if kind == "reference":
            return graph_call.in_node_order(op, eager.by_reference(op, values))
        return _gradients(op, values, tensors[count:])


@contextlib.contextmanager
def _eager_mode(place: Any) -> Iterator[None]:
    """The executor may call from a thread of its own, or from static mode."""
    with paddle.base.dygraph.guard(place), paddle.no_grad(), paddle.amp.auto_cast(enable=False):
        yield


def _gradients(op: Definition, values: Sequence[Any], rest: Sequence[Any]) -> list[Any]:
    inputs, half = call_values.inputs_of(op, values), len(rest) // 2
    xp, specs = ENGINE.namespace(inputs), op.infer(TENSORS.specs(op, values))
    filled = [
        xp.zeros_like(y).tensor if g is None else g
        for y, g in zip(rest[:half], rest[half:], strict=True)
    ]
    outputs = graph_call.from_node_order(op, specs, rest[:half])
    step = differentiation.OpStep(_GRAPH_ENGINE, op, values, lambda _: outputs)
    cotangents = call_values.flatten(graph_call.from_node_order(op, specs, filled))
    found = step.backward(step.forward(inputs)[1], cotangents, [True] * len(inputs))
    return [paddle.assign(each).contiguous() for each in found]


def _missing(xp: Any, spec: Any) -> Any:
    """A gradient node is not told which of its results the graph uses."""
    is_floating = TENSORS.our_dtypes[spec.dtype].is_floating
    return gradient.not_a_number(xp, spec) if is_floating else xp.zeros_like(spec)


_GRAPH_ENGINE = copy.copy(ENGINE)
_GRAPH_ENGINE.missing = _missing
