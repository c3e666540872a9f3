"""The vmap rule of our primitives."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import Any

from unified_ops.adapters.common import call_values, graph_call, mutation
from unified_ops.adapters.common.batching import Batch
from unified_ops.adapters.mindspore import internals
from unified_ops.adapters.mindspore.graph import generated, tracing
from unified_ops.adapters.mindspore.graph.descriptions import DESCRIBED, Described
from unified_ops.adapters.mindspore.graph.generated import Function
from unified_ops.adapters.mindspore.graph.nodes import node_for
from unified_ops.adapters.mindspore.graph.primitives import CALL_ATTRIBUTE, IN_PLACE, Selector
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.schema.binding import Values
from unified_ops.core.xp.array import Array
from unified_ops.core.xp.functions import Namespace


def register() -> None:
    previous = internals.vmap_rules.get("Custom", None)

    def get_rule(primitive: Any, size: int) -> Any:
        text = getattr(primitive, "attrs", {}).get(CALL_ATTRIBUTE, "!")
        if text.startswith("!"):
            return previous(primitive, size) if previous else None
        select = Selector(None, functools.partial(_rule_for, text, size))

        def rule(*pairs: Any) -> Any:
            return select(*pairs)(*pairs)

        return rule

    internals.vmap_rules["Custom"] = get_rule


def _rule_for(text: str, size: int, *pairs: dict[str, Any]) -> Function:
    op, template = graph_call.decode(text.removeprefix(IN_PLACE))
    if text.startswith(IN_PLACE):
        raise OpNotImplementedError(
            f"{op.name}: MindSpore's vmap cannot batch an op that writes in place"
        )
    if op.effect or op.declared.generators or op.key != op.name:
        raise OpNotImplementedError(
            f"{op.name}: MindSpore's vmap cannot batch an op that has an effect, draws random "
            "numbers, or gives a size that depends on the data"
        )
    axes = [pair["value"][1] for pair in pairs]
    axis = None if all(each is None for each in axes) else 0

    def batched(xp: Namespace, arrays: Sequence[Array]) -> list[Array]:
        def call(values: Values) -> list[Any]:
            copies = mutation.with_copies(op, values, copy.copy)
            return call_values.as_outputs(op, copies, tracing.writer_of(xp).run(op, copies))

        values = call_values.with_inputs(op, template, arrays)
        if axis is None:
            return graph_call.in_node_order(op, call(values))
        outputs = Batch(op, tracing.ARRAYS, xp, values, axes, size, call).run()
        return graph_call.in_node_order(op, outputs)

    described = (Described(pair["shape"][0], pair["dtype"][0].element_type()) for pair in pairs)
    specs = [DESCRIBED.spec(each) for each in described]
    count = len(text.rpartition("->")[2].split())
    parameters = generated.names("p", len(pairs))
    lines = [
        f"out = _uo_traced({', '.join(f'{each}[0]' for each in parameters)})",
        f"return {generated.packed([f'(out[{index}], {axis})' for index in range(count)])}",
    ]
    return generated.function(parameters, lines, traced=tracing.trace(batched, specs, node_for))
