"""An op on DTensors: sharding strategies from its independent dimensions."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from unified_ops.adapters.common import call_values, mutation, sharding
from unified_ops.adapters.torch import internals
from unified_ops.adapters.torch.eager import Binding
from unified_ops.adapters.torch.tensors import TENSORS, bound
from unified_ops.core import lowering
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError, OpTypeError, OpValueError
from unified_ops.core.schema.binding import Values, map_items
from unified_ops.core.shapes.spec import TensorSpec


def register(binding: Binding) -> None:
    if obstacle := _obstacle(binding.op):
        for overload in dict.fromkeys((binding.kernel, binding.functional)):
            internals.add_dtensor_handler(
                overload, functools.partial(_refuse, binding.op, obstacle)
            )
        return
    if binding.op.outputs[0].type.optional and not binding.op.mutated:
        internals.add_dtensor_handler(binding.functional, functools.partial(_call, binding))
        return
    keywords = [each.name for each in binding.op.schema.arguments if each.keyword_only]
    internals.add_sharding_rule(binding.functional, keywords, functools.partial(_rule, binding.op))
    if binding.op.mutated:
        internals.add_dtensor_handler(binding.kernel, functools.partial(_write, binding))
        binding.fitted = _fitted


def _obstacle(op: Definition) -> str | None:
    if op.effect:
        return "it has an effect"
    if op.declared.generators:
        return "it draws random numbers"
    return f"'{op.schema.arguments[op.host[0]].name}' stays on the host" if op.host else None


def _refuse(op: Definition, reason: str, *_: object) -> NoReturn:
    raise OpNotImplementedError(f"{op.name}: {reason}, so it takes no DTensor. Pass to_local()")


def _placement(dim: int | str | None) -> Placement:
    return Replicate() if dim is None else Shard(dim) if isinstance(dim, int) else Partial()


def _rule(
    op: Definition, args: Values, kwargs: dict[str, Any], processes: int
) -> tuple[list[list[Placement | None]], int]:
    specs = op.normalize(op.bind(args, kwargs), TENSORS.symbols)
    outputs = op.infer(specs)
    if lowering.is_bounded(outputs):
        _refuse(op, "the size of its result depends on the data")
    cuts = sharding.candidates(op, specs, processes, uneven=True)
    # An absent result keeps its place among the outputs.
    places = [y for output in outputs for y in (output if isinstance(output, list) else [output])]
    rows = [
        [*call_values.unflatten(places, map(_placement, cut.outputs)), *map(_placement, cut.inputs)]
        for cut in cuts
    ]
    return rows, len(places)


def _call(binding: Binding, overload: object, args: Values, kwargs: dict[str, Any]) -> Any:
    """Run an op whose first result is optional. torch's rules take it for an op with no result."""
    op, values = binding.op, _distributed(binding.op, bound(binding.op, args, kwargs))
    inputs = call_values.inputs_of(op, values)
    mesh, free = inputs[0].device_mesh, [False] * len(inputs)
    cuts = _closest_cuts(op, values, free)  # Every input may move, so each axis has one.
    parts = _local_parts(inputs, cuts, free)
    local = binding.outputs(call_values.with_inputs(op, values, parts))

    def joined(place: int, y: Tensor, spec: TensorSpec) -> DTensor:
        placements = [_placement(cut.outputs[place]) for cut in cuts]
        whole = torch.empty(spec.shape, device="meta")
        return DTensor.from_local(y, mesh, placements, shape=whole.shape, stride=whole.stride())

    flat = call_values.flatten(local), call_values.flatten(op.infer(TENSORS.specs(op, values)))
    return call_values.packed(call_values.unflatten(local, map(joined, itertools.count(), *flat)))


def _write(binding: Binding, overload: object, args: Values, kwargs: dict[str, Any]) -> Any:
    """Run an in-place op.

    A written tensor cannot be redistributed, so the others are made to match.
    """
    op, values = binding.op, _distributed(binding.op, bound(binding.op, args, kwargs))
    inputs = call_values.inputs_of(op, values)
    mutation.targets(op, values)
    mesh, fixed = inputs[0].device_mesh, sharding.mutated_inputs(op, values)
    cuts = _closest_cuts(op, values, fixed)
    if op.results or len(cuts) < mesh.ndim:
        return call_values.packed(binding.write(values, binding.outputs(values)))
    if mesh.get_coordinate() is None:
        return None
    parts = _local_parts(inputs, cuts, fixed)
    return binding.call(binding.kernel, call_values.with_inputs(op, values, parts))


def _closest_cuts(op: Definition, values: Values, fixed: Sequence[bool]) -> list[sharding.Sharding]:
    """For each axis of the mesh, the cut that moves the fewest inputs and no `fixed` one.

    An axis that has no such cut is left out.
    """
    inputs = call_values.inputs_of(op, values)
    mesh = inputs[0].device_mesh
    offered = sharding.candidates(op, TENSORS.specs(op, values), mesh.size(), uneven=True)
    chosen = (
        sharding.closest(offered, [_dim(x.placements[axis]) for x in inputs], fixed)
        for axis in range(mesh.ndim)
    )
    return [cut for cut in chosen if cut is not None]


def _local_parts(
    inputs: Sequence[DTensor], cuts: Sequence[sharding.Sharding], fixed: Sequence[bool]
) -> list[Tensor]:
    """This process's part of each input, once those that are not `fixed` follow `cuts`."""
    moved = (
        x if held else x.redistribute(x.device_mesh, [_placement(cut.inputs[i]) for cut in cuts])
        for i, (x, held) in enumerate(zip(inputs, fixed, strict=True))
    )
    return list(map(internals.local_part, moved))


def _distributed(op: Definition, values: Values) -> list[Any]:
    """`values` with each tensor as a DTensor.

    As in torch's ops, a plain scalar input is replicated.
    """
    mesh = next(x.device_mesh for x in call_values.inputs_of(op, values) if isinstance(x, DTensor))

    def distributed(index: int, x: Tensor) -> DTensor:
        name = op.schema.arguments[index].name
        if isinstance(x, DTensor):
            if x.device_mesh != mesh:
                raise OpValueError(
                    f"{op.name}: '{name}' is on {x.device_mesh}, but another tensor is on {mesh}"
                )
            return x
        is_implicit = x.numel() == 1 or internals.replicates_implicitly()
        if index in op.mutated or not is_implicit:
            raise OpTypeError(f"{op.name}: '{name}' must be a DTensor, since another tensor is")
        return DTensor.from_local(x, mesh, [Replicate()] * mesh.ndim, run_check=False)

    return [
        map_items(value, functools.partial(distributed, i)) if i in op.tensor_arguments else value
        for i, value in enumerate(values)
    ]


def _fitted(target: Tensor, new: Tensor) -> Tensor:
    """Prepare `new` to be copied into `target`, which may have a partial placement.

    `copy_` makes a partial tensor only from a replicated one, and it does so by dividing.
    """
    if not isinstance(target, DTensor) or not any(p.is_partial() for p in target.placements):
        return new
    mesh, placements = target.device_mesh, target.placements
    new = new.redistribute(mesh, [Replicate() if p.is_partial() else p for p in placements])
    if new.is_floating_point() or new.is_complex():
        return new
    # Dividing integers would truncate them. So the first process takes the whole sum, and the
    # others take zeros.
    pairs = zip(placements, mesh.get_coordinate() or (), strict=False)
    is_zero = any(p.is_partial("sum") and position for p, position in pairs)
    term = torch.zeros_like(new.to_local()) if is_zero else new.to_local()
    return DTensor.from_local(term, mesh, placements, shape=new.shape, stride=new.stride())


def _dim(placement: Placement) -> int | None:
    """The sharded dimension, None if replicated, or -1 for any other placement."""
    return placement.dim if type(placement) is Shard else None if placement.is_replicate() else -1
