"""An op's reference in torch's own ops, eager or while a compiler traces."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from unified_ops.adapters.common.call_values import flatten, inputs_of
from unified_ops.adapters.torch import amp
from unified_ops.adapters.torch.tensors import assume, infer
from unified_ops.adapters.torch.xp import Namespace, namespace_for
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpRuntimeError
from unified_ops.core.schema.binding import Values, map_items
from unified_ops.core.shapes.dims import AtMost
from unified_ops.core.xp.array import unwrap
from unified_ops.core.xp.reference import run_reference
from unified_ops.kernels.runtime import choice


def reference_outputs(
    op: Definition, values: Values, xp: Namespace | None = None
) -> tuple[Any, ...]:
    """One value for each output, in the shape that inference gives. Any may be a view."""
    specs, xp = infer(op, values), xp or namespace_for(inputs_of(op, values))
    with amp.turned_off(xp.device):
        outputs = unwrap(run_reference(op, xp, xp.wrap(values), specs))
    if op.host:
        outputs = tuple(map_items(y, lambda x: x.to(xp.device)) for y in outputs)
    # `run_reference` compares only plain ints, so compare symbolic sizes here. Doing so also adds
    # guards to the compiled graph.
    for output, value, inferred in zip(op.outputs, outputs, specs, strict=True):
        for y, spec in zip(flatten([value]), flatten([inferred]), strict=True):
            pairs = zip(y.shape, spec.shape, strict=True)
            if not all(isinstance(b, AtMost) or assume(a == b) for a, b in pairs):
                raise OpRuntimeError(
                    f"{op.name}: the reference gave the shape {tuple(y.shape)} for "
                    f"'{output.name}', but inference gave {spec}"
                )
    return outputs


def require_same_draws(op: Definition, values: Values, purpose: str) -> None:
    """Refuse to use the reference of a random op on a device where the op has a kernel.

    Only CPU kernels are required to draw the same random numbers as the reference.
    """
    kind = namespace_for(inputs_of(op, values)).device.type
    if refusal := choice.why_draws_differ(op, kind, purpose):
        raise refusal


def dense_outputs(op: Definition, values: Values) -> list[Any]:
    """The reference's outputs, each copied to a new dense tensor."""
    return [map_items(y, dense_copy) for y in reference_outputs(op, values)]


def owned(results: Values, inputs: Sequence[torch.Tensor]) -> list[Any]:
    """Make each result a dense tensor that shares no memory. Copy it only if necessary."""
    taken = {x.untyped_storage().data_ptr() for x in inputs}

    def own(y: torch.Tensor) -> torch.Tensor:
        storage = y.untyped_storage()
        is_whole = y.is_contiguous() and storage.nbytes() == y.nbytes and y.nbytes > 0
        if not is_whole or y.is_conj() or y.is_neg() or storage.data_ptr() in taken:
            return dense_copy(y).detach()
        taken.add(storage.data_ptr())
        return y.detach()  # Detached, autograd does not treat it as a view.

    return [map_items(y, own) for y in results]


def dense_copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)
