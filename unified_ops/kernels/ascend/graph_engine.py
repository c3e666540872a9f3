"""A call as one node of GE, CANN's graph engine, for a kernel that declares one with `ge=`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from unified_ops.core.definition.signature import Signature
from unified_ops.core.errors import OpTypeError, describe
from unified_ops.core.schema.binding import items_of
from unified_ops.kernels.ascend.live import plain
from unified_ops.kernels.ascend.operands import Operand, Slot

Slots: TypeAlias = "Slot | list[Slots] | None"


class Node(NamedTuple):
    """The dicts are keyed by the names in the type's `REG_OP`, and are in its order.

    A tensor is a `Slot`. None leaves an optional input out, or an output unused.
    """

    type: str
    inputs: Mapping[str, Slots]
    attributes: Mapping[str, object]
    outputs: Mapping[str, Slots]


def checked_node(op: Signature, declared: object, produced: Sequence[Operand]) -> Node:
    """Check what a `ge=` function returned. Its outputs must include all of `produced`."""
    parts = declared if isinstance(declared, tuple) else ()
    if [type(each) for each in parts] != [str, dict, dict, dict]:
        raise OpTypeError(
            f"{op.name}: ge= must return (type, inputs, attributes, outputs), a str and three "
            f"dicts, got {describe(declared)}"
        )
    kind, inputs, attributes, outputs = parts
    node = Node(
        kind,
        {name: _slots(op, name, value) for name, value in inputs.items()},
        {name: plain(value) for name, value in attributes.items()},
        {name: _slots(op, name, value) for name, value in outputs.items()},
    )
    written = {slot for each in node.outputs.values() for slot in items_of(each)}
    read = {slot for each in node.inputs.values() for slot in items_of(each)}
    if written != {each.source for each in produced} or any(slot.is_result for slot in read):
        raise OpTypeError(
            f"{op.name}: the outputs of ge= must be the op's outputs, "
            f"{', '.join(op.output_names)}, and its inputs must be arguments"
        )
    return node


def _slots(op: Signature, name: str, value: object) -> Slots:
    if isinstance(value, list | tuple):
        return [_slots(op, name, item) for item in value]
    if value is None:
        return None
    if isinstance(value, Operand) and value.is_whole and isinstance(value.source, Slot):
        return value.source
    raise OpTypeError(
        f"{op.name}: ge= gives {describe(value)} for '{name}', but must give one of the op's own "
        "tensors, a list of them, or None"
    )
