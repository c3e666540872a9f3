"""Helpers for adapters that write the new values of an in-place op themselves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from unified_ops.adapters.common.call_values import flatten
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpValueError
from unified_ops.core.schema.binding import Values, map_items

Copy = Callable[[Any], Any]


def targets(op: Definition, values: Values) -> list[Any]:
    """The tensors that the call writes. Passing one twice raises, since a write would be lost."""
    found = flatten(values[index] for index in op.mutated)
    if len(set(map(id, found))) < len(found):
        names = " and ".join(f"'{op.schema.arguments[index].name}'" for index in op.mutated)
        raise OpValueError(f"{op.name}: {names} are written in place, but share memory")
    return found


def with_copies(op: Definition, values: Values, copy: Copy) -> list[Any]:
    """`values` with a copy of each written tensor, for the kernel to write to."""
    targets(op, values)
    return [map_items(v, copy) if i in op.mutated else v for i, v in enumerate(values)]


def for_backward(op: Definition, values: Values, copy: Copy, saved: Sequence[int]) -> list[Any]:
    """`values` with a copy of each tensor in the `saved` arguments that the call overwrites."""
    written = set(map(id, targets(op, values)))
    return [
        map_items(value, lambda x: copy(x) if id(x) in written else x) if i in saved else value
        for i, value in enumerate(values)
    ]
