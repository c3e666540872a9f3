"""Give each op a function in Paddle."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any

import paddle
from paddle import _C_ops
from paddle.base import core

from unified_ops.adapters.common.call_values import inputs_of
from unified_ops.adapters.common.functions import facade_function
from unified_ops.adapters.paddle import (
    autograd,
    build,
    eager,
    operands,
    sharding,
    shortcut,
    sot,
    static,
    writes,
)
from unified_ops.adapters.paddle.tensors import TENSORS
from unified_ops.core.definition.definition import Definition
from unified_ops.core.plugins.adapter import Adapter
from unified_ops.core.plugins.harness import Harness
from unified_ops.kernels.runtime import planner


class PaddleAdapter(Adapter):
    def install(self, op: Definition) -> Callable[..., Any]:
        _start()
        static.define(op)
        names = ", ".join(op.argument_names)
        body = f"""
            if _uo_is_eager():
                try:
                    _uo_result = _uo_fast({names})
                except TypeError:  # Mixed precision may mend it.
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
            fast=eager.fast_function(op),
            general=functools.partial(_call, op),
        )
        # Both ways of tracing then call the function as it is, on the graph's values.
        return paddle.jit.marker.unified(function)

    def build(self) -> Sequence[Path]:
        return [build.bridge_builder().build()]

    def describe(self) -> Mapping[str, str]:
        devices = ", ".join(paddle.device.get_all_custom_device_type() or ["none"])
        return {"version": paddle.__version__, "custom devices": devices}

    def harness(self, device: str) -> Harness:
        from unified_ops.adapters.paddle.harness import PaddleHarness

        return PaddleHarness(device)


@functools.cache
def _start() -> None:
    build.bridge().start(
        core._has_grad,
        core._set_has_grad,
        _C_ops._run_custom_op,
        autograd.refuse_overwritten,
        sot.untraced(shortcut.find_recipe),
        sot.untraced(static.run_in_python),
        _explain,
    )
    core.load_op_meta_info_and_register_op(build.bridge().__file__)
    build.bridge().define_marks(operands.MARK, writes.COUNT)
    sot.skip_our_files()
    planner.plan_with(sot.untraced(planner.plan))


def _explain(error: BaseException, trace: TracebackType | None = None) -> bytes:
    """An exception as text, which is all that passes through Paddle's own code."""
    lines = *traceback.format_exception_only(error), *traceback.format_tb(trace)
    return "".join(lines).encode(errors="replace")


@sot.untraced
def _call(op: Definition, *given: Any) -> Any:
    if not paddle.in_dynamic_mode():
        static.clean_up_after_this_trace()
    values = eager.for_mixed_precision(op, TENSORS.checked(op, given))
    if not paddle.in_dynamic_mode():
        return static.call(op, values)
    if any(tensor.is_dist() for tensor in inputs_of(op, values)):
        return sharding.call(op, values)
    return eager.call(op, values)


ADAPTER = PaddleAdapter()
