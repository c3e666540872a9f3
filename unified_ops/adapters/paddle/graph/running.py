"""What a node of a static graph asks of Python as it runs: a call with no kernel, or a gradient."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import paddle

from unified_ops.adapters.common import call_values, differentiation, graph_call, mutation
from unified_ops.adapters.paddle import fallback, internals
from unified_ops.adapters.paddle.autograd import ENGINE
from unified_ops.adapters.paddle.tensors import TENSORS, Tensor
from unified_ops.adapters.paddle.xp import namespace_for
from unified_ops.core.autodiff import gradient
from unified_ops.core.definition.callback import naming
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.lowering.numbers import RuntimeNumbers
from unified_ops.core.schema.binding import Values
from unified_ops.core.xp.array import Array
from unified_ops.core.xp.functions import Namespace


@internals.untraced
def run(kind: str, text: str, tensors: list[Tensor]) -> list[Tensor]:
    """`kind` is "forward", "write" for one that may write its inputs, "gradient" or "second"."""
    held, template = graph_call.decode(text)
    if kind == "second":
        raise OpNotImplementedError(f"{held.name}: in Paddle, a second order needs eager mode")
    count = len(call_values.inputs_of(held, template))
    given = call_values.with_inputs(held, template, tensors[:count])
    xp = namespace_for(tensors[:count])
    # The executor may call from a thread of its own, or from static mode.
    with (
        naming(held.name),
        internals.eager_mode(xp.place),
        paddle.no_grad(),
        paddle.amp.auto_cast(enable=False),
    ):
        op, values = _with_numbers_read(held, given)
        if kind == "gradient":
            found = _gradients(op, values, tensors[count:])
            for index in set(held.tensor_arguments).difference(op.tensor_arguments):
                found[index] = _missing(xp, given[index]).tensor
            return [fallback.dense_copy(each) for each in call_values.inputs_of(held, found)]
        if kind == "forward" and op.mutated:
            values = mutation.with_copies(op, values, fallback.dense_copy)
        return graph_call.in_node_order(op, fallback.outputs(op, values))


def _with_numbers_read(op: Definition, values: Values) -> tuple[Definition, Values]:
    """So that a reference, a backward or a kernel in Python gets what it would in eager mode."""
    if not isinstance(op, RuntimeNumbers):
        return op, values
    return op.base, op.base.normalize(TENSORS.with_numbers_read(op.base, values))


def _gradients(op: Definition, values: Values, rest: Sequence[Tensor]) -> list[Any]:
    """`values` with a gradient for each tensor. `rest` has the outputs, then their cotangents."""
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
    return list(call_values.with_inputs(op, values, found))


def _missing(xp: Namespace, spec: Any) -> Array:
    """A gradient node is not told which of its results the graph uses."""
    is_floating = TENSORS.our_dtypes[spec.dtype].is_floating
    return gradient.not_a_number(xp, spec) if is_floating else xp.zeros_like(spec)


_GRAPH_ENGINE = copy.copy(ENGINE)
_GRAPH_ENGINE.missing = _missing
