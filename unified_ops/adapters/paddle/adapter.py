"""Create the Paddle function for each op, and send each call to eager mode or to a graph."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any

import paddle

from unified_ops.adapters.common import facade, front
from unified_ops.adapters.common.call_values import as_outputs, flatten, inputs_of
from unified_ops.adapters.common.functions import facade_function
from unified_ops.adapters.paddle import amp, autograd, build, eager, internals, sharding
from unified_ops.adapters.paddle.graph import custom_ops, nodes
from unified_ops.adapters.paddle.graph import xp as graph_xp
from unified_ops.adapters.paddle.tensors import TENSORS, format_of
from unified_ops.adapters.paddle.xp import namespace_for, namespace_on
from unified_ops.core.definition.callback import naming
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.plugins.adapter import Adapter
from unified_ops.core.plugins.harness import Harness
from unified_ops.core.schema.binding import Values
from unified_ops.core.xp.array import unwrap
from unified_ops.kernels.runtime import planner


class PaddleAdapter(Adapter):
    _generator_class = internals.GENERATOR_CLASS

    def install(self, op: Definition) -> Callable[..., Any]:
        _start()
        names = ", ".join(op.argument_names)
        body = f"""
            if _uo_is_eager():
                try:
                    _uo_result = _uo_direct({names})
                except TypeError:  # Under AMP, a cast may make the dtypes valid.
                    _uo_result = NotImplemented
                if _uo_result is not NotImplemented:
                    return _uo_result
            return _uo_general({names})
        """
        function = facade_function(
            "paddle",
            op,
            body,
            is_eager=paddle.in_dynamic_mode,
            direct=eager.direct_call(op),
            general=functools.partial(_call, op),
        )
        with internals.trying(internals.GRAPHS):
            if op.key == op.name:
                custom_ops.define_own(op)
            # Both of Paddle's tracers must call the function, and must not look inside it.
            internals.called_as_it_is(function)
        return function

    def _install_front(self, op: Definition) -> Callable[..., Any]:
        body = f"return _uo_general({', '.join(op.argument_names)})"
        function = facade_function("paddle", op, body, general=functools.partial(_call, op))
        with internals.trying(internals.GRAPHS):
            internals.called_as_it_is(function)
        return function

    def _uninstall(self, op: Definition) -> None:
        nodes.forget(op)
        eager.direct_call.cache_clear()  # The same definition may be registered again later.

    def _communicator_name(self, group: object) -> str | None:
        return sharding.communicator_name(group)

    def build(self) -> Sequence[Path]:
        built = [Path(bridge.__spec__.origin)] if (bridge := build.module("eager")) else []
        has_cuda = built and paddle.is_compiled_with_cuda() and build.cuda_stream()
        return [*built, build.cuda_builder().build()] if has_cuda else built

    def describe(self) -> Mapping[str, str]:
        devices = ", ".join(paddle.device.get_all_custom_device_type() or ["none"])
        return {**internals.RELEASE.describe(), "custom devices": devices}

    def harness(self, device: str) -> Harness:
        from unified_ops.adapters.paddle.harness import PaddleHarness

        return PaddleHarness(device)


@functools.cache
def _start() -> None:
    if bridge := build.module("eager"):
        bridge.start(paddle.is_grad_enabled, _explain, build.cuda_stream)
    autograd.start()
    with internals.trying(internals.GRAPHS):
        nodes.start()
    planner.plan_with(internals.untraced(planner.plan))


def _explain(error: BaseException, trace: TracebackType | None = None) -> bytes:
    """Format an exception as text, because only text can pass through Paddle's C++ code."""
    lines = *traceback.format_exception_only(error), *traceback.format_tb(trace)
    return "".join(lines).encode(errors="replace")


@internals.untraced
def _call(op: Definition, *given: Any) -> Any:
    with naming(op.name):
        if is_traced := not paddle.in_dynamic_mode():
            given = nodes.prepare(op, given)
        if front.is_needed(op, given):
            return (_traced_front if is_traced else _eager_front)(op, given)
        if is_traced:
            return nodes.call(op, given)
        checked = TENSORS.checked(op, eager.with_numbers_read(op, given))
        values = amp.cast_inputs(op, checked)
        is_distributed = any(tensor.is_dist() for tensor in inputs_of(op, values))
        with amp.turned_off():
            return (sharding.call if is_distributed else eager.call)(op, values)


def _eager_front(op: Definition, given: Values) -> Any:
    values = eager.with_numbers_read(op, given)
    placed = flatten(values[index] for index in op.tensor_arguments if index not in op.host)
    tensors = [each for each in placed if isinstance(each, paddle.Tensor)]
    if len(tensors) < len(placed) and any(map(format_of, tensors)):
        raise OpNotImplementedError(
            "in Paddle, a Python number cannot be combined with a tensor in a private storage "
            "format. Pass the number as a tensor"
        )
    xp = namespace_for(tensors) if tensors else namespace_on(internals.default_place())
    return unwrap(front.call(op, xp, xp.wrap(values), facade.runner("paddle", xp)))


def _traced_front(op: Definition, given: Values) -> Any:
    xp = graph_xp.namespace()
    returned = unwrap(front.call(op, xp, xp.wrap(given), facade.runner("paddle", xp)))
    for each, value in zip(op.outputs, as_outputs(op, given, returned), strict=True):
        if not each.type.is_tensor and isinstance(value, TENSORS.classes):
            # SOT then makes the call eagerly, so that the caller gets a Python number.
            internals.break_sot(f"{op.name} gives a number")
    return returned


ADAPTER = PaddleAdapter()
