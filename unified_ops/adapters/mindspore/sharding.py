"""The layouts of an op's results in MindSpore's parallel mode, from those of its inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from unified_ops.adapters.common import graph_call, sharding
from unified_ops.adapters.common.call_values import flatten, unflatten
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError, OpValueError
from unified_ops.core.schema.binding import Values

_WHOLE = -1


def layouts(op: Definition, specs: Values, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that a node needs besides the input layouts that the user gave to `shard`."""
    if "in_strategy" in settings:
        raise OpNotImplementedError(
            f"{op.name}: MindSpore cannot shard a custom op by a strategy. Pass Layouts to shard()"
        )
    if "in_layout" not in settings:
        return {}
    given, outputs = settings["in_layout"], op.infer(specs)
    mesh = given[0]["device_matrix"]
    maps = [[_WHOLE] * spec.ndim for spec in flatten(outputs)]
    # A tensor map counts the mesh's dimensions from the last.
    for axis, parts in enumerate(reversed(mesh)):
        current = [_dim(op, each["tensor_map"], axis) for each in given]
        usable = [
            c for c in sharding.candidates(op, specs, parts, uneven=False) if "sum" not in c.outputs
        ]
        cut = sharding.closest(usable, current, [True] * len(current))
        if cut is None:
            raise OpValueError(
                f"{op.name}: the layouts shard its inputs on the dimensions {current}, but the "
                f"independent ones are {[each.inputs for each in usable[1:]]}"
            )
        for tensor_map, dim in zip(maps, cut.outputs, strict=True):
            if dim is not None:
                tensor_map[dim] = axis
    results = unflatten(outputs, ({**given[0], "tensor_map": tuple(each)} for each in maps))
    return {"self_define_shard": True, "out_layout": tuple(graph_call.in_node_order(op, results))}


def _dim(op: Definition, tensor_map: Sequence[Any], axis: int) -> int | None:
    if any(isinstance(entry, tuple | list) for entry in tensor_map):
        raise OpNotImplementedError(
            f"{op.name}: a layout shards one dimension of a tensor over several dimensions of the "
            f"mesh, which is not supported. Its tensor map is {tuple(tensor_map)}"
        )
    return tensor_map.index(axis) if axis in tensor_map else None
