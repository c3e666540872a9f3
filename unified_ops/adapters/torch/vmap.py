"""An op under `torch.vmap`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from unified_ops.adapters.common import call_values
from unified_ops.adapters.common.batching import Batch
from unified_ops.adapters.torch import internals
from unified_ops.adapters.torch.eager import Binding
from unified_ops.adapters.torch.tensors import TENSORS, bound, decided_by_data
from unified_ops.adapters.torch.xp import namespace_for
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError, OpValueError
from unified_ops.core.schema.binding import Values, items_of, map_items
from unified_ops.core.shapes.spec import TensorSpec
from unified_ops.core.xp.array import Facade, unwrap


def register(binding: Binding, library: torch.library.Library) -> None:
    # torch allows no vmap rule for an op with a keyword-only tensor. It loops over the batch
    # itself.
    if any(each.keyword_only and each.type.is_tensor for each in binding.op.schema.arguments):
        return
    for overload in dict.fromkeys((binding.kernel, binding.functional)):
        rule = functools.partial(_batched, binding, overload is not binding.functional)
        torch.library.register_vmap(overload, rule, lib=library)
    if binding.op.mutated:
        library.impl(binding.public, functools.partial(_to_kernel, binding), "FuncTorchBatched")


def _batched(
    binding: Binding, writes: bool, info: Any, in_dims: Values, /, *args: Any, **kwargs: Any
) -> tuple[Any, Any]:
    op, values = binding.op, bound(binding.op, args, kwargs)
    dims = [*in_dims, *[None] * (len(values) - len(in_dims))]
    axes = [axis for i in op.tensor_arguments for axis in _axes(values[i], dims[i])]
    inputs = call_values.inputs_of(op, values)
    xp = Facade(namespace_for(inputs), unwrap)
    _check_batchable(op, values, axes)
    old = binding.before_write(values) if writes else values
    outputs = Batch(op, TENSORS, xp, old, axes, info.batch_size, binding.outputs).run()
    if writes:
        moved = [None if a is None else x.movedim(a, 0) for x, a in zip(inputs, axes, strict=True)]
        targets = call_values.with_inputs(op, values, moved)
        if shared := [op.schema.arguments[i].name for i in op.mutated if not items_of(targets[i])]:
            raise OpValueError(
                f"{op.name}: under vmap, '{shared[0]}' is written, so must be batched"
            )
        outputs = binding.write(targets, outputs)
    out_dims = [map_items(y, lambda _: 0) for y in outputs]
    return call_values.packed(outputs), call_values.packed(out_dims)


def _check_batchable(op: Definition, values: Values, axes: Sequence[int | None]) -> None:
    if op.effect:
        raise OpNotImplementedError(f"{op.name}: it has an effect, so vmap cannot batch its calls")
    samples = [
        TensorSpec([size for at, size in enumerate(spec.shape) if at != axis], spec.dtype)
        for spec, axis in zip(
            call_values.inputs_of(op, TENSORS.specs(op, values)), axes, strict=True
        )
    ]
    if reason := decided_by_data(op, call_values.with_inputs(op, values, samples)):
        raise OpNotImplementedError(f"{op.name}: {reason}, so vmap cannot stack it")


def _to_kernel(binding: Binding, /, *args: Any, **kwargs: Any) -> Any:
    """Send the public overload's calls to `_batched`. torch's loop supports few such schemas."""
    values = bound(binding.op, args, kwargs)
    return call_values.packed(binding.returns(values, binding.results(values)))


def _axes(value: Any, dims: Any) -> list[int | None]:
    if isinstance(value, list):
        pairs = zip(value, dims or [None] * len(value), strict=True)
        return [dim for item, dim in pairs if item is not None]
    return [] if value is None else [dims]


internals.hide_from_dynamo(_batched, _to_kernel)
