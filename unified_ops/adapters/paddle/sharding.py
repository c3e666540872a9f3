"""Run an op on the distributed tensors of Paddle's auto-parallel mode, and name its groups."""

from __future__ import annotations

import math
from typing import Any

from paddle import distributed as dist

from unified_ops.adapters.common import call_values, sharding
from unified_ops.adapters.paddle import eager, internals
from unified_ops.adapters.paddle.autograd import is_tracked
from unified_ops.adapters.paddle.tensors import TENSORS
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError, OpValueError
from unified_ops.core.schema.binding import Values


def call(op: Definition, values: Values) -> Any:
    """Shard all inputs along the same independent dimension, and run the op on the local parts."""
    inputs = call_values.inputs_of(op, values)
    mesh = next(x.process_mesh for x in inputs if x.is_dist())
    whole = [dist.Replicate()] * mesh.ndim
    inputs = [x if x.is_dist() else internals.from_local(x, mesh, whole) for x in inputs]
    candidates = sharding.candidates(
        op, TENSORS.specs(op, values), math.prod(mesh.shape), uneven=False
    )
    fixed = sharding.mutated_inputs(op, values)
    chosen = [
        sharding.closest(candidates, [_dim(x.placements[axis]) for x in inputs], fixed)
        for axis in range(mesh.ndim)
    ]
    cuts = [cut for cut in chosen if cut is not None]
    if len(cuts) < mesh.ndim or (op.mutated and is_tracked(inputs)):
        raise OpNotImplementedError(
            f"{op.name}: a distributed tensor can be written only with no gradient, and only if it "
            "is replicated or evenly sharded on an independent dimension"
        )
    parts = []
    for index, x in enumerate(inputs):
        placements = [_placement(cut.inputs[index]) for cut in cuts]
        # If every process uses the whole tensor, each one computes a partial sum of its gradient.
        gradient = [
            dist.Partial() if cut.inputs[index] is None and cut is not candidates[0] else each
            for cut, each in zip(cuts, placements, strict=True)
        ]
        moved = x if fixed[index] else dist.reshard(x, mesh, placements)
        parts.append(
            internals.local_part(moved)
            if fixed[index]
            else internals.to_local(moved, mesh, gradient)
        )
    local = call_values.with_inputs(op, values, parts)
    outputs = call_values.as_outputs(op, local, eager.call(op, local))
    joined = [
        internals.from_local(y, mesh, [_placement(cut.outputs[index]) for cut in cuts])
        for index, y in enumerate(call_values.flatten(outputs))
    ]
    results = call_values.results_among(op, call_values.unflatten(outputs, joined))
    return call_values.as_returned(op, call_values.with_mutated(op, values, results))


def communicator_name(group: Any) -> str | None:
    """HCCL's name for one of Paddle's groups, or None for any other object."""
    if not isinstance(group, internals.GROUP_CLASS):
        return None
    if not group.is_member() or group.backend != "XCCL":
        raise OpValueError(
            f"communicator_name: the group of the ranks {group.ranks} has no HCCL communicator "
            "in this process. Create the group on the npu device, with this rank and at least one "
            "other"
        )
    return group.process_group.get_comm_name(group.rank)


def _placement(dim: int | str | None) -> dist.Placement:
    return (
        dist.Replicate()
        if dim is None
        else dist.Shard(dim)
        if isinstance(dim, int)
        else dist.Partial()
    )


def _dim(placement: dist.Placement) -> int | None:
    """The sharded dimension, None if replicated, or -1 for a placement that matches no cut."""
    return (
        placement.get_dim() if placement.is_shard() else None if placement.is_replicated() else -1
    )
