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
from unified_ops.core.errors import OpNotImplementedError, OpRuntimeError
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
    # The core compares only plain numbers. Comparing symbols also guards the compiled graph.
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
    """Only on the CPU must a kernel draw the numbers that the reference does."""
    kind = namespace_for(inputs_of(op, values)).device.type
    if op.declared.generators and kind != "cpu" and choice.kernels_on(op, kind):
        raise OpNotImplementedError(
            f"{op.name}: {purpose} would come from its reference, which on {kind} may draw other "
            "random numbers than its kernel"
        )


def dense_outputs(op: Definition, values: Values) -> list[Any]:
    """The reference's outputs, as dense tensors of their own."""
    return [map_items(y, dense_copy) for y in reference_outputs(op, values)]


def owned(results: Values, inputs: Sequence[torch.Tensor]) -> list[Any]:
    """`results` as dense tensors of their own. Only one that is not so yet is copied."""
    taken = {x.untyped_storage().data_ptr() for x in inputs}

    def own(y: torch.Tensor) -> torch.Tensor:
        storage = y.untyped_storage()
        is_whole = y.is_contiguous() and storage.nbytes() == y.nbytes and y.nbytes > 0
        if not is_whole or y.is_conj() or y.is_neg() or storage.data_ptr() in taken:
            return dense_copy(y).detach()
        taken.add(storage.data_ptr())
        return y.detach()  # It is then no view, to autograd.

    return [map_items(y, own) for y in results]


def dense_copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)
