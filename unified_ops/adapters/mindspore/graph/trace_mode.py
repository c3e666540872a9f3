"""An op under `jit(capture_mode="trace")`, which records the primitives that a function runs.

An eager call runs none. The recorder also takes a call of a compiled function, so each call is one.
"""

from __future__ import annotations

import traceback
from collections.abc import Mapping
from typing import Any

import mindspore

from unified_ops.adapters.common import call_values
from unified_ops.adapters.mindspore import internals
from unified_ops.adapters.mindspore.graph import entry, generated
from unified_ops.adapters.mindspore.tensors import TENSORS
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.schema.binding import Values


def is_under_way() -> bool:
    """While there is a recorder, whether it is not just left over from an error."""
    tracer = vars(internals.tracer())
    if any(frame.f_globals is tracer for frame, _ in traceback.walk_stack(None)):
        return True
    internals.abandon_trace()
    return False


def call(op: Definition, given: Values, settings: Mapping[str, Any]) -> Any:
    """What the facade returns, while there is a recorder."""
    try:
        return _recorded(op, TENSORS.checked(op, given), settings)
    except Exception:
        internals.abandon_trace()
        raise


def _recorded(op: Definition, values: Values, settings: Mapping[str, Any]) -> Any:
    if op.mutated:
        raise _refusal(op, "does not record a write in place")
    if internals.recorder().is_nested():
        raise _refusal(op, "cannot record a custom op inside another compiled function")
    inputs = call_values.inputs_of(op, values)
    tensors = generated.names("t", len(inputs))
    specs = TENSORS.specs(op, values)
    planned = entry.call_of(op, specs, settings)
    if planned.needs_a_cell and internals.is_tracked(*inputs):
        raise _refusal(op, "would drop the op's own gradient, as it does the bprop of a cell")
    return mindspore.jit(entry.entry(planned, specs, tensors, tensors))(*inputs)


def _refusal(op: Definition, limit: str) -> Exception:
    return OpNotImplementedError(
        f"{op.name}: MindSpore's capture_mode='trace' {limit}. Use capture_mode='ast'"
    )
