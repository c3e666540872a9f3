"""The routes for an eager call that the fast path does not take."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any

from mindspore import Tensor

from unified_ops.adapters.common import call_values, graph_call, in_python
from unified_ops.adapters.mindspore import autograd, formats, internals, profiling, target
from unified_ops.adapters.mindspore.graph import primitives
from unified_ops.adapters.mindspore.xp import arrays
from unified_ops.core import lowering
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.kernel import Kernel
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.schema.binding import Values, map_items
from unified_ops.core.xp.array import unwrap
from unified_ops.core.xp.reference import run_reference
from unified_ops.kernels.runtime import choice, tracing

# MindSpore's queues allow only one producer, but it releases the GIL while it adds to them.
_one_at_a_time = threading.RLock()


def _renew_lock() -> None:
    global _one_at_a_time
    _one_at_a_time = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


def choose(op: Definition, values: Values, fast: Callable[..., Any]) -> Route:
    """The route for calls with these shapes, dtypes, formats and attributes."""
    specs, device = formats.specs_of(op, values), target.device()
    outputs = op.infer(specs)
    kernel = choice.kernel_for(op, specs, device, "mindspore")
    if kernel is None:
        return _Reference(op, specs, outputs)
    if kernel.framework or lowering.is_bounded(outputs):
        return _InPython(op, specs, outputs, is_twin=not kernel.framework)
    if device[0] == "cpu":
        return _Primitive(op, specs, outputs, kernel)
    if target.runner() is None:
        reason = f"its kernel needs the fast path, which {internals.RELEASE} lacks"
        return _Reference(op, specs, outputs, reason)
    return _Converting(op, specs, outputs, kernel, fast)


class Route:
    """Each method gives one value for each output."""

    def __init__(self, op: Definition, specs: Values, inferred: Values) -> None:
        self.op, self.specs, self.inferred = op, specs, inferred

    def in_place(self, values: Values) -> list[Any] | None:
        """Make the call with its writes in place. Returns None if this route cannot do that."""
        return None

    def outputs(self, values: Values) -> list[Any]:
        """Make the call on dense copies of the written tensors, which it may change."""
        outputs = self.in_place(values)
        if outputs is None:
            raise OpNotImplementedError(
                f"{self.op.name}: its kernel takes neither the formats nor the strides of these "
                "tensors. Pass contiguous tensors in the plain format"
            )
        return outputs


class _Reference(Route):
    """The op's reference. `reason` is given if a kernel takes the specs, but cannot run."""

    def __init__(self, op: Definition, specs: Values, inferred: Values, reason: str = "") -> None:
        super().__init__(op, specs, inferred)
        self._reason = reason

    def outputs(self, values: Values) -> list[Any]:
        op, reason = self.op, self._reason
        if reason and choice.is_strict(op):
            raise OpNotImplementedError(
                f"{op.name}: {reason}. UNIFIED_OPS_STRICT is set, so its reference does not run"
            )
        if tracing.is_on() or choice.is_strict(op):
            device = target.device()
            reason = reason or choice.reason_for_reference(op, self.specs, device, "mindspore")
            tracing.record(op.name, "mindspore", device, reason)
        return profiling.named(op.name, self._computed, values)

    def _computed(self, values: Values) -> list[Any]:
        op, xp = self.op, arrays.xp
        given = op.map_tensors(formats.made_plain(op, values), xp.wrap)
        # Copy, because the reference may return an input or a view of one.
        outputs = unwrap(run_reference(op, xp, given, self.inferred))
        return [map_items(y, autograd.copy) for y in outputs]


class _Primitive(Route):
    """A `Custom` primitive, for a release with no fast path."""

    def __init__(self, op: Definition, specs: Values, inferred: Values, kernel: Kernel) -> None:
        super().__init__(op, specs, inferred)
        self._kernel, self._count = kernel, len(call_values.flatten(inferred))
        text = graph_call.encode(op, specs, inferred)
        self._node = primitives.CpuNode(op.name, text, self._count)

    def outputs(self, values: Values) -> list[Any]:
        if tracing.is_on():
            tracing.record(self.op.name, "mindspore", target.device(), self._kernel)
        with _one_at_a_time:
            returned = self._node(*call_values.inputs_of(self.op, values))
        tensors = call_values.unpacked(returned, self._count)
        return graph_call.from_node_order(self.op, self.inferred, tensors)


class _InPython(Route):
    """A kernel in Python, or a compiled kernel whose results' sizes depend on the data.

    The second kind runs as the op's padded twin (core/lowering), and its results are then trimmed.
    """

    def __init__(self, op: Definition, specs: Values, inferred: Values, is_twin: bool) -> None:
        super().__init__(op, specs, inferred)
        self._is_twin = is_twin

    def in_place(self, values: Values) -> list[Any]:
        op, device = self.op, target.device()
        with internals.no_grad():
            call = op, "mindspore", arrays.xp, values, self.specs, device
            if self._is_twin:  # The fast path records the twin's own call.
                results = in_python.results(*call)
            else:
                results = profiling.named(op.name, in_python.results, *call)
            assert results is not None
            if not self._is_twin:  # A Python kernel may return an input or a view of one.
                results = [map_items(each, _own) for each in results]
        return call_values.with_mutated(op, values, results)


def _own(result: Tensor) -> Tensor:
    return result if formats.is_tiled(result) else autograd.copy(result)


class _Converting(Route):
    """The fast path on a device, after each tensor is converted to a format the kernel takes."""

    def __init__(
        self,
        op: Definition,
        specs: Values,
        inferred: Values,
        kernel: Kernel,
        fast: Callable[..., Any],
    ) -> None:
        super().__init__(op, specs, inferred)
        self._kernel, self._fast = kernel, fast

    def in_place(self, values: Values) -> list[Any] | None:
        op, kept = self.op, self._kernel.formats
        # A kernel that takes a format may still refuse a transposed tensor in it.
        written = [op.schema.arguments[index].name for index in op.mutated]
        for names in (kept, set(written).intersection(kept)):
            with internals.no_grad():
                converted = formats.made_plain(op, values, names)
            returned = self._fast(*converted)
            if returned is not NotImplemented:
                return call_values.as_outputs(op, values, returned)
        return None

    def outputs(self, values: Values) -> list[Any]:
        if all(x.is_contiguous() for x in call_values.inputs_of(self.op, values)):
            return super().outputs(values)
        # The route was chosen without the strides, and the kernel may decline those.
        if outputs := self.in_place(values):
            return outputs
        reason = f"{self._kernel} declined the strides of a tensor"
        return _Reference(self.op, self.specs, self.inferred, reason).outputs(values)
