"""Which of an op's independent dimensions a mesh of processes can use, for any framework."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from unified_ops.adapters.common.call_values import flatten, inputs_of
from unified_ops.core.definition import independent
from unified_ops.core.definition.definition import Definition
from unified_ops.core.schema.binding import Values


class Sharding(NamedTuple):
    """For each tensor of a call, the dimension that one mesh dimension shards, or None.

    An output may also be "sum", which means that each process holds a partial sum.
    """

    inputs: list[Any]
    outputs: list[Any]


def candidates(op: Definition, specs: Values, parts: int, *, uneven: bool) -> list[Sharding]:
    """The ways to shard a call among `parts` processes. The first shards nothing.

    If the sharded dimensions have different lengths, as query and key heads do, each must divide
    evenly by `parts`. If they all have the same length and `uneven` is set, that length need not.
    """
    inputs, outputs = inputs_of(op, specs), op.infer(specs)
    found = [Sharding([None] * len(inputs), [None] * len(flatten(outputs)))]
    for cut in independent.cuts(op, specs):
        sharding = Sharding(
            [cut.arguments[i] for i in op.tensor_arguments for _ in flatten([specs[i]])],
            [dim for dim, spec in zip(cut.outputs, outputs, strict=True) for _ in flatten([spec])],
        )
        pairs = zip(
            [*inputs, *flatten(outputs)], [*sharding.inputs, *sharding.outputs], strict=True
        )
        first, *lengths = (spec.shape[dim] for spec, dim in pairs if isinstance(dim, int))
        if (uneven and all(n == first for n in lengths)) or all(
            n % parts == 0 for n in (first, *lengths)
        ):
            found.append(sharding)
    return found


def closest(
    offered: Sequence[Sharding], current: Sequence[int | None], fixed: Sequence[bool]
) -> Sharding | None:
    """The sharding that keeps the most inputs sharded as they are, and changes no `fixed` one."""

    def kept(sharding: Sharding) -> int:
        return sum(
            now is not None and dim == now
            for dim, now in zip(sharding.inputs, current, strict=True)
        )

    def is_allowed(sharding: Sharding) -> bool:
        return all(
            dim == now
            for dim, now, held in zip(sharding.inputs, current, fixed, strict=True)
            if held
        )

    return max(filter(is_allowed, offered), key=kept, default=None)


def mutated_inputs(op: Definition, values: Values) -> list[bool]:
    """For each tensor of a call, whether it is written."""
    return [i in op.mutated for i in op.tensor_arguments for _ in flatten([values[i]])]
