"""An op in PyNative mode."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from mindspore import Tensor

from unified_ops.adapters.common import call_values, graph_call, mutation
from unified_ops.adapters.common.functions import indented, prefixed
from unified_ops.adapters.mindspore import amp, autograd, internals, target
from unified_ops.adapters.mindspore.graph import primitives, trace_mode
from unified_ops.adapters.mindspore.tensors import TENSORS
from unified_ops.adapters.mindspore.xp import arrays
from unified_ops.core.autodiff import gradient, policy
from unified_ops.core.definition.callback import naming
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.schema.binding import Values, map_items
from unified_ops.core.source import define_function
from unified_ops.core.xp.array import unwrap
from unified_ops.core.xp.reference import run_reference
from unified_ops.kernels.runtime.choice import choose

_ROUTES_KEPT = 1024
# MindSpore's queues take one producer at a time, yet it lets go of the GIL while it fills them.
_one_at_a_time = threading.RLock()
Route = Callable[[Values], list[Any]]


def _renew_lock() -> None:
    global _one_at_a_time
    _one_at_a_time = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


class Eager:
    """`function` takes one value for each argument, and gives what the facade returns."""

    def __init__(self, op: Definition) -> None:
        internals.require(internals.EAGER, op.name)
        self.op = op
        self._routes: dict[Any, Route] = {}
        self._fast: Callable[..., Any] = self._first_call
        self._wait: Callable[[], None] = lambda: None
        self.function = self._define()

    def outputs(self, values: Values) -> list[Any]:
        """One value for each output, with no write in place and no gradient."""
        op = self.op
        if self._runner() is not None:
            values = mutation.with_copies(op, values, autograd.copy) if op.mutated else values
            returned = self._fast(*values)
            if returned is not NotImplemented:
                return call_values.as_outputs(op, values, returned)
        key = (*map(_key, values),)
        route = self._routes.get(key)
        if route is None:
            if len(self._routes) >= _ROUTES_KEPT:
                self._routes.clear()
            route = self._routes[key] = self._route(TENSORS.specs(op, values))
        return route(values)

    def _define(self) -> Callable[..., Any]:
        op, names = self.op, ", ".join(self.op.argument_names)
        tensors = ", ".join(op.argument_names[index] for index in op.tensor_arguments)
        body = f"""
            if _uo_recorder() and _uo_tracing():
                return _uo_record(_uo_eager.op, ({names},), dict(_uo_settings or ()))
            # Asking a pending tensor anything would sleep, and this wait is much shorter.
            _uo_eager._wait()
            if not _uo_tracked({tensors}):
                try:
                    _uo_result = _uo_eager._fast({names})
                except TypeError:  # Mixed precision may mend it.
                    _uo_result = NotImplemented
                if _uo_result is not NotImplemented:
                    return _uo_result
            return _uo_eager._general({names})
        """
        source = f"def call({names}, _uo_settings):\n{indented(body)}"
        namespace = {"eager": self, "tracked": internals.is_tracked, "record": trace_mode.call}
        namespace.update(recorder=internals.recorder, tracing=trace_mode.is_under_way)
        return define_function(source, "call", prefixed(namespace))

    def _runner(self) -> ModuleType | None:
        with naming(self.op.name):
            return target.runner()

    def _first_call(self, *values: Any) -> Any:
        runner = self._runner()
        fast = runner.function(self.op.name) if runner else lambda *_: NotImplemented
        self._fast, self._wait = fast, runner.wait_for_frontend if runner else self._wait
        return fast(*values)

    def _general(self, *given: Any) -> Any:
        op = self.op
        values = TENSORS.checked(op, given)
        inputs = call_values.inputs_of(op, values)
        if len(inputs) > 1 and len({x.dtype for x in inputs}) > 1:
            dtype = amp.common_dtype(op, TENSORS.specs(op, values), in_graph=False)
            if dtype is not None:
                native = TENSORS.native_dtypes[dtype]
                cast = [x.astype(native) if x.is_floating_point() else x for x in inputs]
                values = call_values.with_inputs(op, values, cast)
        tracked = internals.is_tracked(*inputs)
        # A cell's `to_float` casts every primitive's inputs, and would undo our own dtypes.
        internals.suspend_casts()
        try:
            if op.mutated:
                returned = self._mutate(values, tracked)
            else:
                outputs = (
                    autograd.apply(op, values, self.outputs) if tracked else self.outputs(values)
                )
                returned = call_values.packed(outputs)
        except BaseException as error:
            amp.resume_after(error)
            raise
        internals.resume_casts()
        return returned

    def _mutate(self, values: Values, tracked: bool) -> Any:
        op, targets = self.op, mutation.targets(self.op, values)
        internals.require(internals.WRITES, op.name)
        if not any(each.differentiable for each in op.outputs):
            # A leaf is let through, since `mindspore.grad` tracks every argument and Parameter.
            if tracked and not all(map(internals.is_leaf, targets)):
                raise gradient.missing_gradient(op)
            tracked = False
        if not tracked:
            returned = self._fast(*values)
            if returned is not NotImplemented:
                return returned
        for index in op.mutated:
            _refuse_views(op, index, values[index])
        with contextlib.nullcontext() if tracked else internals.no_grad():
            if tracked:
                saved = policy.saved_arguments(op)
                outputs = autograd.apply(
                    op, mutation.for_backward(op, values, autograd.copy, saved), self.outputs
                )
            else:
                outputs = self.outputs(values)
            for tensor, new in call_values.writes(op, values, outputs):
                tensor.copy_(new)
        return call_values.as_returned(
            op, call_values.with_mutated(op, values, call_values.results_among(op, outputs))
        )

    def _route(self, specs: Values) -> Route:
        op = self.op
        outputs = op.infer(specs)
        count = len(call_values.flatten(outputs))
        kernel = choose(op, tuple(specs), outputs, target.device(), set())
        if kernel is None or target.device()[0] != "cpu":
            return functools.partial(_by_reference, op, outputs)
        node = primitives.CpuNode(op.name, graph_call.encode(op, specs, outputs), count)

        def run(values: Values) -> list[Any]:
            with _one_at_a_time:
                returned = node(*call_values.inputs_of(op, values))
            return graph_call.from_node_order(op, outputs, call_values.unpacked(returned, count))

        return run


def _by_reference(op: Definition, specs: Values, values: Values) -> list[Any]:
    outputs = run_reference(op, arrays.xp, op.map_tensors(values, arrays.xp.wrap), specs)
    # The reference may give an input back, or a view of one.
    return [map_items(y, autograd.copy) for y in unwrap(outputs)]


def _key(value: object) -> object:
    if isinstance(value, Tensor):
        return value.shape, value.dtype
    # Unlike the values, their reprs tell 1 from 1.0, and 0.0 from -0.0.
    return (*map(_key, value),) if type(value) is list else repr(value)


def _refuse_views(op: Definition, index: int, value: Tensor | list[Tensor]) -> None:
    """On the CPU, MindSpore's own in-place copy loses a write to part of a buffer."""
    for tensor in [] if target.is_ascend() else call_values.flatten([value]):
        whole = tensor.nbytes == 0 or tensor.untyped_storage().nbytes() <= tensor.nbytes
        if not (whole and tensor.is_contiguous()):
            raise OpNotImplementedError(
                f"{op.name}: '{op.schema.arguments[index].name}' is a view, which MindSpore can "
                "write only by a kernel, with no gradient, and on the fast path"
            )
