"""An op under `jit(capture_mode="trace")`, which records the primitives that a function runs.

Our eager calls run no primitive, so they would not be recorded. But the mode also records calls of
compiled functions, so each of our calls is compiled as a function of its own.
"""

from __future__ import annotations

import traceback
from collections.abc import Mapping
from typing import Any

import mindspore

from unified_ops.adapters.common import call_values
from unified_ops.adapters.mindspore import amp, internals
from unified_ops.adapters.mindspore.graph import entry, generated, scopes
from unified_ops.adapters.mindspore.tensors import TENSORS
from unified_ops.core import lowering
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.schema.binding import Values


def is_under_way() -> bool:
    """Whether the recorder belongs to a running trace. One left by an error is discarded."""
    tracer = vars(internals.tracer())
    if any(frame.f_globals is tracer for frame, _ in traceback.walk_stack(None)):
        return True
    internals.abandon_trace()
    return False


def check_front(op: Definition) -> None:
    """Refuse an op whose call gives or draws numbers, which a trace would keep as constants."""
    if op.generators or any(not each.type.is_tensor for each in op.outputs):
        internals.abandon_trace()
        raise _refusal(op, "would repeat the numbers that the op drew or gave on its first run")


def call(op: Definition, given: Values, settings: Mapping[str, Any]) -> Any:
    """Make and record a call during a trace."""
    try:
        if TENSORS.runtime_numbers(op, given):
            raise _refusal(op, "cannot record a tensor that is passed for a number")
        return _recorded(op, TENSORS.checked(op, given), settings)
    except Exception:
        internals.abandon_trace()
        raise


def _recorded(op: Definition, values: Values, settings: Mapping[str, Any]) -> Any:
    if op.mutated or op.effect:
        raise _refusal(op, f"does not record {'an effect' if op.effect else 'a write in place'}")
    if internals.recorder().is_nested():
        raise _refusal(op, "cannot record a custom op inside another compiled function")
    inputs = call_values.inputs_of(op, values)
    tensors = generated.names("t", len(inputs))
    specs, low = TENSORS.specs(op, values), amp.low_dtype() if op.autocast else None
    planned = entry.call_of(op, specs, settings, low)
    if lowering.is_bounded(planned.inferred):
        raise _refusal(op, "would keep a size that depends on the data")
    if planned.needs_a_cell and internals.is_tracked(*inputs):
        raise _refusal(op, "would drop the op's own gradient, as it does the bprop of a cell")
    named = scopes.named(op.name, entry.entry(planned, specs, tensors, tensors), len(tensors))
    function = generated.function(tensors, [f"return _uo_named({', '.join(tensors)})"], named=named)
    return mindspore.jit(function)(*inputs)


def _refusal(op: Definition, limit: str) -> Exception:
    return OpNotImplementedError(
        f"{op.name}: MindSpore's capture_mode='trace' {limit}. Use capture_mode='ast'"
    )
