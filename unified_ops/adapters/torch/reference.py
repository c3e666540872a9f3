"""An op's reference in torch's own ops, eager or while a compiler traces."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from unified_ops.adapters.common.call_values import flatten, inputs_of
from unified_ops.adapters.torch import internals
from unified_ops.adapters.torch.tensors import assume, infer
from unified_ops.adapters.torch.xp import namespace_for
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpRuntimeError
from unified_ops.core.xp.array import unwrap
from unified_ops.core.xp.reference import run_reference


def reference_outputs(op: Definition, values: Sequence[Any]) -> tuple[Any, ...]:
    """One value for each output, in the shape that inference gives. Any may be a view."""
    specs, xp = infer(op, values), namespace_for(inputs_of(op, values))
    with internals.without_autocast():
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
