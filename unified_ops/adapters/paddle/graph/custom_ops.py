"""The custom ops that represent calls in a static graph. csrc/node.h describes the two kinds.

A saved model may contain any of them, so they are all defined before a model can be loaded.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from unified_ops.adapters.paddle import build, internals
from unified_ops.adapters.paddle.graph import effects, operands
from unified_ops.adapters.paddle.internals import EFFECTS, IN_ORDER, Value
from unified_ops.core.definition.definition import Definition

# An op that returns a list has its own node for each of these numbers of outputs. Longer lists use
# a general node.
_OWN_SIZES = range(1, 17)
_GENERAL_SIZES = [2**power for power in range(13)]
_defined: set[str] = set()


def define_own(op: Definition) -> None:
    """Define the op's own nodes: one for each number of outputs and of tensors written in place."""
    varies = any(each.type.is_list or each.type.optional for each in op.outputs)
    counts = _OWN_SIZES if varies else [len(op.outputs)]
    written = _OWN_SIZES if varies and op.mutated else [len(op.mutated)]
    for count in counts:
        for each in {0, *written}:
            if each <= count:
                _define(_own_name(op, count, each), count, each)


def define_general() -> None:
    for size in _GENERAL_SIZES:
        for has_effect in False, True:
            _general(size, has_effect)


def add(
    op: Definition, text: str, inputs: Sequence[Value], written: Sequence[Value], count: int
) -> list[Value]:
    """Add a node to the graph, and return its `count` outputs.

    The last outputs are the new values of the `written` tensors, which the node writes in place.
    """
    name = _own_name(op, count, len(written))
    if name in _defined and not op.effect and op.key == op.name:
        return internals.run_custom_op(name, inputs, *written, text)
    return _add_general(op, text, inputs, written, count - len(written))


def _add_general(
    op: Definition, text: str, inputs: Sequence[Value], written: Sequence[Value], fresh: int
) -> list[Value]:
    """Add a general node.

    Paddle does not know that such a node writes. So for each written tensor, a helper op before the
    node and another after it tell Paddle that they write it.
    """
    if op.effect:
        internals.require(op.name, EFFECTS)
    tickets = [effects.take_turn()] if op.effect else [effects.unfoldable()] if written else []
    claimed = [operands.following(each, *tickets) for each in written]
    size = 1 << max(fresh - 1, 0).bit_length()
    attributes = text, len(written), size, *([-1] if op.effect else [])
    members = [*inputs, *claimed, *tickets]
    made = internals.run_custom_op(_general(size, op.effect), members, *attributes)
    for each in made[fresh:]:
        each.stop_gradient = True
    if op.effect:
        effects.end_turn(made[0])
    return [*made[:fresh], *(operands.following(each, made[0]) for each in written)]


def _own_name(op: Definition, outputs: int, written: int) -> str:
    """The name of an op's own node. Saved models store it, so it must never change.

    It is escaped, because Paddle refuses a name that contains `_grad` or ends in `_`.
    """
    escaped = re.sub(r"[^A-Ya-z0-9_]|g(?=rad)", lambda found: f"Z{ord(found[0]):02x}", op.name)
    return f"unified_ops_{escaped}_{outputs}" + (f"w{written}" if written else "")


def _general(size: int, has_effect: bool) -> str:
    """The name of a general node, which this defines if needed. It cannot clash with an op's."""
    name = f"unified_ops_Z_{'effect' if has_effect else 'call'}_{size}"
    in_order = [f"{IN_ORDER}: int"] if has_effect else []
    _define(name, size, 0, "written: int", "size: int", *in_order)
    return name


def _define(name: str, outputs: int, written: int, *attributes: str) -> None:
    if name not in _defined and (bridge := build.module("graph")):
        bridge.define(name, outputs, written, "call: std::string", *attributes)
        _defined.add(name)
