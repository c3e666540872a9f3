"""An op's reference in torch's own ops, eager or while a compiler traces."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from unified_ops.adapters.common.call_values import flatten, inputs_of
from unified_ops.adapters.torch.tensors import assume, infer
from unified_ops.adapters.torch.xp import namespace_for
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpRuntimeError
from unified_ops.core.schema.binding import Values, map_items
from unified_ops.core.xp.array import unwrap
from unified_ops.core.xp.reference import run_reference


def reference_outputs(op: Definition, values: Values) -> tuple[Any, ...]:
    """One value for each output, in the shape that inference gives. Any may be a view."""
    specs, xp = infer(op, values), namespace_for(inputs_of(op, values))
    kind = xp.device.type
    casts = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    with torch.autocast(kind, enabled=False) if casts else contextlib.nullcontext():
        outputs = unwrap(run_reference(op, xp, xp.wrap(values), specs))
    # The core compares only plain numbers. Comparing symbols also guards the compiled graph.
    for output, value, inferred in zip(op.outputs, outputs, specs, strict=True):
        for y, spec in zip(flatten([value]), flatten([inferred]), strict=True):
            if not all(assume(a == b) for a, b in zip(y.shape, spec.shape, strict=True)):
                raise OpRuntimeError(
                    f"{op.name}: the reference gave the shape {tuple(y.shape)} for "
                    f"'{output.name}', but inference gave {spec}"
                )
    return outputs


def dense_outputs(op: Definition, values: Values) -> list[Any]:
    """The reference's outputs, as dense tensors of their own."""
    return [map_items(y, dense_copy) for y in reference_outputs(op, values)]


def dense_copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)
