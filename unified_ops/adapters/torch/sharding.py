"""An op on DTensors: sharding strategies from its independent dimensions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor._op_schema import OpStrategy, RuntimeSchemaInfo, TupleStrategy
from torch.distributed.tensor._ops.utils import expand_to_full_mesh_op_strategy

from unified_ops.adapters.common import call_values, mutation, sharding
from unified_ops.adapters.torch.tensors import TENSORS
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpTypeError, OpValueError
from unified_ops.core.schema.binding import map_items

if TYPE_CHECKING:
    from unified_ops.adapters.torch.binding import Binding


def register(binding: Binding) -> None:
    dispatcher, (_, write, functional) = DTensor._op_dispatcher, binding.overloads
    keywords = [each.name for each in binding.op.schema.arguments if each.keyword_only]
    # Any attribute may change which dimensions are independent, so all key DTensor's cache.
    info = RuntimeSchemaInfo(0, keywords or None, needs_pytree=True)
    strategy = functools.partial(_strategy, binding)
    dispatcher.sharding_propagator.register_op_strategy(functional, strategy, info)
    if binding.op.mutated:
        dispatcher._custom_op_handlers[write] = functools.partial(_write, binding)
        binding.fitted = _fitted


def _placement(dim: Any) -> Any:
    return Replicate() if dim is None else Shard(dim) if isinstance(dim, int) else Partial()


def _strategy(binding: Binding, *given: Any) -> Any:
    op, call = binding.op, given[-1]  # Before torch 2.7 the mesh comes first.
    meshes = []

    def described(value: Any) -> Any:
        if isinstance(value, TupleStrategy):
            value = getattr(value, "children", None) or value.childs
        if isinstance(value, list | tuple):
            return [described(item) for item in value]
        if not isinstance(value, OpStrategy):
            return TENSORS.our_dtypes.get(value, value)
        spec = value.strategies[0].output_spec
        meshes.append(spec.mesh)
        return TENSORS.spec(spec.tensor_meta)

    named = {name: described(value) for name, value in call.kwargs_schema.items()}
    specs = op.normalize(op.bind(described(call.args_schema), named), TENSORS.symbols)
    cuts = sharding.candidates(op, specs, meshes[0].size(), uneven=True)
    # An absent result keeps its place among the outputs.
    outputs = op.infer(specs)
    places = [y for output in outputs for y in (output if isinstance(output, list) else [output])]
    rows = [
        [*call_values.unflatten(places, map(_placement, cut.outputs)), *map(_placement, cut.inputs)]
        for cut in cuts
    ]
    return expand_to_full_mesh_op_strategy(meshes[0], call, rows, input_index=len(places))


def _write(binding: Binding, overload: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A tensor that is written cannot be moved, so the others are brought to it."""
    op, values = binding.op, _distributed(binding.op, binding.bound(args, kwargs))
    inputs = call_values.inputs_of(op, values)
    mutation.targets(op, values)
    mesh, fixed = inputs[0].device_mesh, sharding.mutated_inputs(op, values)
    cuts = sharding.candidates(op, TENSORS.specs(op, values), mesh.size(), uneven=True)
    chosen = [
        sharding.closest(cuts, [_dim(x.placements[axis]) for x in inputs], fixed)
        for axis in range(mesh.ndim)
    ]
    found = [cut for cut in chosen if cut is not None]
    if op.results or len(found) < mesh.ndim:
        return call_values.packed(binding.write(values, binding.outputs(values)))
    if mesh.get_coordinate() is None:
        return None
    moved = [
        x if held else x.redistribute(mesh, [_placement(cut.inputs[i]) for cut in found])
        for i, (x, held) in enumerate(zip(inputs, fixed, strict=True))
    ]
    return binding.call(
        overload, call_values.with_inputs(op, values, [x._local_tensor for x in moved])
    )


def _distributed(op: Definition, values: Sequence[Any]) -> list[Any]:
    """`values` with only DTensors. As in torch's ops, a plain scalar that is read is replicated."""
    mesh = next(x.device_mesh for x in call_values.inputs_of(op, values) if isinstance(x, DTensor))

    def distributed(index: int, x: Any) -> Any:
        name = op.schema.arguments[index].name
        if isinstance(x, DTensor):
            if x.device_mesh != mesh:
                raise OpValueError(
                    f"{op.name}: '{name}' is on {x.device_mesh}, but another tensor is on {mesh}"
                )
            return x
        is_implicit = x.numel() == 1 or DTensor._op_dispatcher._allow_implicit_replication
        if index in op.mutated or not is_implicit:
            raise OpTypeError(f"{op.name}: '{name}' must be a DTensor, since another tensor is")
        return DTensor.from_local(x, mesh, [Replicate()] * mesh.ndim, run_check=False)

    return [
        map_items(value, functools.partial(distributed, i)) if i in op.tensor_arguments else value
        for i, value in enumerate(values)
    ]


def _fitted(target: Any, new: Any) -> Any:
    """`copy_` makes a partial tensor only from a replicated one, and divides to make a sum."""
    if not isinstance(target, DTensor) or not any(p.is_partial() for p in target.placements):
        return new
    mesh, placements = target.device_mesh, target.placements
    new = new.redistribute(mesh, [Replicate() if p.is_partial() else p for p in placements])
    if new.is_floating_point() or new.is_complex():
        return new
    # A quotient of integers would be cut short, so the first process takes the whole sum.
    pairs = zip(placements, mesh.get_coordinate() or (), strict=False)
    is_zero = any(p.is_partial("sum") and position for p, position in pairs)
    term = torch.zeros_like(new.to_local()) if is_zero else new.to_local()
    return DTensor.from_local(term, mesh, placements, shape=new.shape, stride=new.stride())


def _dim(placement: Any) -> int | None:
    """-1 for a placement that no cut has."""
    return placement.dim if type(placement) is Shard else None if placement.is_replicate() else -1
