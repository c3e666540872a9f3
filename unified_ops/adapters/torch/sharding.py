"""An op on DTensors: sharding strategies from its independent dimensions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor._op_schema import OpStrategy, RuntimeSchemaInfo, TupleStrategy
from torch.distributed.tensor._ops.utils import expand_to_full_mesh_op_strategy

from unified_ops.adapters import sharding
from unified_ops.adapters import values as forms
from unified_ops.adapters.torch.tensors import TENSORS
from unified_ops.core.errors import OpTypeError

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
    cuts = sharding.cuts(op, specs, meshes[0].size(), uneven=True)
    # An absent result keeps its place among the outputs.
    outputs = op.infer(specs)
    places = [y for output in outputs for y in (output if isinstance(output, list) else [output])]
    rows = [
        [*forms.unflatten(places, map(_placement, cut.outputs)), *map(_placement, cut.inputs)]
        for cut in cuts
    ]
    return expand_to_full_mesh_op_strategy(meshes[0], call, rows, input_index=len(places))


def _write(binding: Binding, overload: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A tensor that is written cannot be moved, so the others are brought to it."""
    op, values = binding.op, binding.bound(args, kwargs)
    inputs = forms.inputs_of(op, values)
    if not all(isinstance(each, DTensor) for each in inputs):
        raise OpTypeError(f"{op.name}: its tensors must all be DTensors, or none of them")
    mesh, fixed = inputs[0].device_mesh, sharding.mutated_inputs(op, values)
    cuts = sharding.cuts(op, TENSORS.specs(op, values), mesh.size(), uneven=True)
    chosen = [
        sharding.closest(cuts, [_dim(x.placements[axis]) for x in inputs], fixed)
        for axis in range(mesh.ndim)
    ]
    found = [cut for cut in chosen if cut is not None]
    if op.results or len(found) < mesh.ndim:
        outputs = binding.outputs(values)
        for target, new in forms.writes(op, values, outputs):
            target.copy_(new)
        return forms.packed(forms.results_among(op, outputs))
    moved = [
        x if held else x.redistribute(mesh, [_placement(cut.inputs[i]) for cut in found])
        for i, (x, held) in enumerate(zip(inputs, fixed, strict=True))
    ]
    return binding.call(overload, forms.with_inputs(op, values, [x._local_tensor for x in moved]))


def _dim(placement: Any) -> int | None:
    """-1 for a placement that no cut has."""
    return placement.dim if type(placement) is Shard else None if placement.is_replicate() else -1
