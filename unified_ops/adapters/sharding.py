"""Which of an op's independent dimensions a mesh of processes can use, for any framework."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from unified_ops.adapters.values import flatten, inputs_of
from unified_ops.core.definition import Definition


class Cut(NamedTuple):
    """For each tensor of a call, the dimension that one mesh dimension shards, or None.

    An output may also be "sum": each process then holds a term of it.
    """

    inputs: list[Any]
    outputs: list[Any]


def cuts(op: Definition, specs: Sequence[Any], parts: int, *, uneven: bool) -> list[Cut]:
    """The ways to shard a call among `parts` processes. The first shards nothing.

    Dimensions of several lengths, such as query and key heads, must each divide evenly. With
    `uneven`, dimensions of one length need not.
    """
    inputs, outputs = inputs_of(op, specs), op.infer(specs)
    found = [Cut([None] * len(inputs), [None] * len(flatten(outputs)))]
    for split in op.splits(specs):
        cut = Cut(
            [split.arguments[i] for i in op.tensor_arguments for _ in flatten([specs[i]])],
            [
                dim
                for dim, spec in zip(split.outputs, outputs, strict=True)
                for _ in flatten([spec])
            ],
        )
        pairs = zip([*inputs, *flatten(outputs)], [*cut.inputs, *cut.outputs], strict=True)
        first, *lengths = (spec.shape[dim] for spec, dim in pairs if isinstance(dim, int))
        if (uneven and all(n == first for n in lengths)) or all(
            n % parts == 0 for n in (first, *lengths)
        ):
            found.append(cut)
    return found


def closest(
    candidates: Sequence[Cut], current: Sequence[int | None], fixed: Sequence[bool]
) -> Cut | None:
    """The cut that keeps most inputs sharded as they are, and leaves the `fixed` ones untouched."""

    def kept(cut: Cut) -> int:
        return sum(
            now is not None and dim == now for dim, now in zip(cut.inputs, current, strict=True)
        )

    def is_allowed(cut: Cut) -> bool:
        return all(
            dim == now for dim, now, held in zip(cut.inputs, current, fixed, strict=True) if held
        )

    return max(filter(is_allowed, candidates), key=kept, default=None)


def mutated_inputs(op: Definition, values: Sequence[Any]) -> list[bool]:
    """For each tensor of a call, whether it is written."""
    return [i in op.mutated for i in op.tensor_arguments for _ in flatten([values[i]])]
