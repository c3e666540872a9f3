"""An op under `jit(capture_mode="trace")`, which records the primitives that a function runs.

An eager call runs none. The recorder also takes a call of a compiled function, so each call is one.
"""

from __future__ import annotations

import sys
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

import mindspore
from mindspore.ops.primitive import jit_context

from unified_ops.adapters.common import call_values
from unified_ops.adapters.mindspore import autograd, generated, graph
from unified_ops.adapters.mindspore.tensors import TENSORS
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError

__all__ = ["call", "is_under_way", "jit_context"]


def is_under_way() -> bool:
    """While `jit_context()` gives a recorder, whether it is not just left over from an error."""
    tracer = vars(sys.modules[type(jit_context()).__module__])
    if any(frame.f_globals is tracer for frame, _ in traceback.walk_stack(None)):
        return True
    _abandon()
    return False


def call(op: Definition, given: Sequence[Any], settings: Mapping[str, Any]) -> Any:
    """What the facade returns, while `jit_context()` gives a recorder."""
    try:
        return _recorded(op, TENSORS.checked(op, given), settings)
    except Exception:
        _abandon()
        raise


def _recorded(op: Definition, values: Sequence[Any], settings: Mapping[str, Any]) -> Any:
    if op.mutated:
        raise _refusal(op, "does not record a write in place")
    if jit_context().is_nested():
        raise _refusal(op, "cannot record a custom op inside another compiled function")
    inputs = call_values.inputs_of(op, values)
    tensors = generated.names("t", len(inputs))
    specs = TENSORS.specs(op, values)
    planned = graph.call_of(op, specs, settings)
    if planned.needs_a_cell and autograd.is_tracked(*inputs):
        raise _refusal(op, "would drop the op's own gradient, as it does the bprop of a cell")
    return mindspore.jit(graph.entry(planned, specs, tensors, tensors))(*inputs)


def _abandon() -> None:
    """End the trace, and forget it. After an error, MindSpore would record all later calls too."""
    recorder = jit_context()
    tracer, phase = sys.modules[type(recorder).__module__], recorder.phase
    if recorder.is_nested():
        tracer.set_jit_context(None)
        return
    tracer._jit_trace_end(mindspore.Tensor(0))
    tracer._trace_compile_cache.discard(phase)


def _refusal(op: Definition, limit: str) -> Exception:
    return OpNotImplementedError(
        f"{op.name}: MindSpore's capture_mode='trace' {limit}. Use capture_mode='ast'"
    )
