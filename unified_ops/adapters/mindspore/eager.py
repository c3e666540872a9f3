"""An op in PyNative mode."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

from mindspore import Tensor

from unified_ops.adapters.common import call_values, facade, front, mutation
from unified_ops.adapters.common.functions import indented, prefixed
from unified_ops.adapters.mindspore import amp, autograd, formats, internals, routes, target
from unified_ops.adapters.mindspore.graph import trace_mode
from unified_ops.adapters.mindspore.tensors import TENSORS
from unified_ops.adapters.mindspore.xp import arrays
from unified_ops.core import lowering
from unified_ops.core.autodiff import gradient, policy
from unified_ops.core.definition.callback import naming
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.lowering.numbers import RuntimeNumbers
from unified_ops.core.schema.binding import Values
from unified_ops.core.source import define_function
from unified_ops.core.xp.array import unwrap

_ROUTES_KEPT = 1024


def call_front(op: Definition, given: Values) -> Any:
    """Make a call through the op's front, which calls its plain form one or more times."""
    if internals.recorder() and trace_mode.is_under_way():
        trace_mode.check_front(op)
    xp = arrays.xp
    run = functools.partial(amp.switched_back_on, facade.runner("mindspore", xp))
    return unwrap(amp.switched_off(front.call, op, xp, xp.wrap(list(given)), run))


class Eager:
    """The eager calls of one op.

    `function` takes one value for each argument, then the settings of a class or None. It returns
    what the op's function in the facade returns.
    """

    def __init__(self, op: Definition) -> None:
        internals.require(internals.EAGER, op.name)
        self.op = op
        self._routes: dict[Any, routes.Route] = {}
        self._fast: Callable[..., Any] = self._first_call
        self._wait: Callable[[], None] = lambda: None
        arguments = enumerate(op.schema.arguments)
        self._numbers = [index for index, each in arguments if each.type.may_be_a_tensor]
        self.function = self._define()

    def outputs(self, values: Values) -> list[Any]:
        """Compute one value for each output. It writes no argument, and records no gradient."""
        op = self.op
        if isinstance(op, RuntimeNumbers):
            return _eager(op.base).outputs(_with_numbers_read(op.base, values))
        copies = values
        if op.mutated:
            read = [each.name for each in op.schema.arguments if not each.type.mutated]
            copies = mutation.with_copies(op, formats.made_plain(op, values, read), autograd.copy)
        returned = self._fast(*copies)
        if returned is not NotImplemented:
            return call_values.as_outputs(op, copies, returned)
        return self._route_for(copies).outputs(copies)

    def _route_for(self, values: Values) -> routes.Route:
        key = (*map(_key, values),)
        route = self._routes.get(key)
        if route is None:
            if len(self._routes) >= _ROUTES_KEPT:
                self._routes.clear()
            route = self._routes[key] = routes.choose(self.op, values, self._fast)
        return route

    def _define(self) -> Callable[..., Any]:
        op, names = self.op, ", ".join(self.op.argument_names)
        tensors = ", ".join(op.argument_names[index] for index in op.tensor_arguments)
        is_cast = " or _uo_low_dtype()" if op.autocast else ""
        body = f"""
            if _uo_recorder() and _uo_tracing():
                return _uo_eager._recorded(({names},), dict(_uo_settings or ()))
            # Reading a property of a pending tensor would sleep. This wait is much shorter.
            _uo_eager._wait()
            if not (_uo_tracked({tensors}){is_cast}):
                try:
                    _uo_result = _uo_eager._fast({names})
                except TypeError:  # Mixed precision may cast the tensors to dtypes that fit.
                    _uo_result = NotImplemented
                if _uo_result is not NotImplemented:
                    return _uo_result
            return _uo_eager._general({names})
        """
        source = f"def call({names}, _uo_settings):\n{indented(body)}"
        namespace = {"eager": self, "tracked": internals.is_tracked, "low_dtype": amp.low_dtype}
        namespace.update(recorder=internals.recorder, tracing=trace_mode.is_under_way)
        return define_function(source, "call", prefixed(namespace), f"eager call of {op.name}")

    def _runner(self) -> ModuleType | None:
        with naming(self.op.name):
            return target.runner()

    def _first_call(self, *values: Any) -> Any:
        runner = None if isinstance(self.op, RuntimeNumbers) else self._runner()
        fast = runner.function(self.op.key) if runner else lambda *_: NotImplemented
        self._fast, self._wait = fast, runner.wait_for_frontend if runner else self._wait
        return fast(*values)

    def _recorded(self, given: Values, settings: Mapping[str, Any]) -> Any:
        if front.is_needed(self.op, given):
            return call_front(self.op, given)
        return trace_mode.call(self.op, given, settings)

    def _general(self, *given: Any) -> Any:
        op = self.op
        if op.elementwise and front.is_needed(op, given):
            return call_front(op, given)
        if numbers := [i for i in self._numbers if isinstance(given[i], Tensor)]:
            return self._with_numbers(given, numbers)
        values = TENSORS.checked(op, given)
        inputs = call_values.inputs_of(op, values)
        is_mixture = len(inputs) > 1 and len({x.dtype for x in inputs}) > 1
        if is_mixture or (op.autocast and amp.low_dtype()):
            values = amp.cast(op, values)
        tracked = internals.is_tracked(*inputs)
        return amp.switched_off(self._mutate if op.mutated else self._computed, values, tracked)

    def _computed(self, values: Values, tracked: bool) -> Any:
        outputs = autograd.apply(self.op, values, self.outputs) if tracked else self.outputs(values)
        return call_values.packed(outputs)

    def _with_numbers(self, given: Values, numbers: Sequence[int]) -> Any:
        """Make a call that passes tensors for number arguments.

        Their values are read, unless one needs a gradient. That one stays a tensor, as in a graph.
        """
        op = self.op
        floating = [index for index in numbers if given[index].is_floating_point()]
        tracked = [index for index in floating if internals.is_tracked(given[index])]
        if not (tracked and gradient.has_gradient(op)):
            return self.function(*_with_numbers_read(op, given), None)
        for name in {op.argument_names[i] for i in tracked}.intersection(op.inference.parameters):
            raise OpNotImplementedError(
                f"{op.name}: '{name}' is a tensor that may need a gradient, but the op takes it as "
                "a number. Pass the number"
            )
        return _eager(lowering.with_runtime_numbers(op, tracked)).function(*given, None)

    def _mutate(self, values: Values, tracked: bool) -> Any:
        op, targets = self.op, mutation.targets(self.op, values)
        internals.require(internals.WRITES, op.name)
        if not any(each.differentiable for each in op.outputs):
            # A write with no gradient may still go to a leaf, because `mindspore.grad` tracks every
            # argument and Parameter.
            if tracked and not all(map(internals.is_leaf, targets)):
                raise gradient.missing_gradient(op)
            tracked = False
        if not tracked:
            returned = self._fast(*values)
            if returned is not NotImplemented:
                return returned
            outputs = self._route_for(values).in_place(values)
            if outputs is not None:
                return call_values.as_returned(op, outputs)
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


_eager = functools.cache(Eager)
# For when an op is replaced, since the same definition may be registered again later.
forget_calls = _eager.cache_clear


def _with_numbers_read(op: Definition, values: Values) -> tuple[Any, ...]:
    with internals.no_grad():
        return TENSORS.checked(op, TENSORS.with_numbers_read(op, values))


def _key(value: object) -> object:
    if isinstance(value, Tensor):
        return value.shape, value.dtype, formats.is_tiled(value)
    # 1 equals 1.0, and 0.0 equals -0.0, but their reprs differ.
    return (*map(_key, value),) if type(value) is list else repr(value)


def _refuse_views(op: Definition, index: int, value: Tensor | list[Tensor]) -> None:
    """Refuse to copy into a view on the CPU, where MindSpore's `copy_` would lose the write."""
    for tensor in [] if target.is_ascend() else call_values.flatten([value]):
        whole = tensor.nbytes == 0 or tensor.untyped_storage().nbytes() <= tensor.nbytes
        if not (whole and tensor.is_contiguous()):
            raise OpNotImplementedError(
                f"{op.name}: '{op.schema.arguments[index].name}' is a view. On the CPU, a write to "
                "a view needs MindSpore 2.10 and a kernel, and cannot have a gradient. Pass a "
                "whole tensor"
            )
