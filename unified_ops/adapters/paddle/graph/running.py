"""The Python that a graph's node calls as it runs: for a call with no kernel, or for a gradient."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import paddle

from unified_ops.adapters.common import call_values, differentiation, graph_call, mutation
from unified_ops.adapters.paddle import amp, fallback, internals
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
    """Run one node. `kind` is one of:

    - "forward": compute the outputs, and change no input.
    - "write": the same, but the written arguments may be changed in place.
    - "gradient": compute the gradients of the inputs.
    - "second": a second-order gradient, which is refused.
    """
    held, template = graph_call.decode(text)
    if kind == "second":
        raise OpNotImplementedError(
            f"{held.name}: in Paddle, a second-order gradient works only in eager mode, and not in "
            "a static graph"
        )
    count = len(call_values.inputs_of(held, template))
    given = call_values.with_inputs(held, template, tensors[:count])
    xp = namespace_for(tensors[:count])
    # The executor may call this from its own thread, or while Paddle is in static mode.
    with (
        naming(held.name),
        internals.eager_mode(xp.place),
        paddle.no_grad(),
        amp.turned_off(),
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
    """Read the tensors that stand for numbers, so that the op gets what it gets in eager mode."""
    if not isinstance(op, RuntimeNumbers):
        return op, values
    return op.base, op.base.normalize(TENSORS.with_numbers_read(op.base, values))


def _gradients(op: Definition, values: Values, rest: Sequence[Tensor]) -> list[Any]:
    """`values`, with each tensor replaced by its gradient.

    `rest` holds the outputs, and then their cotangents.
    """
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
    """The value for a gradient that does not exist: NaN, or zeros for an integer tensor.

    We cannot raise an error, because Paddle does not say which gradients the graph will use.
    """
    is_floating = TENSORS.our_dtypes[spec.dtype].is_floating
    return gradient.not_a_number(xp, spec) if is_floating else xp.zeros_like(spec)


_GRAPH_ENGINE = copy.copy(ENGINE)
_GRAPH_ENGINE.missing = _missing
