"""Keep SOT, Paddle's tracer of bytecode, away from what it cannot follow."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import paddle
from paddle.base import core

from unified_ops.core.definition.definition import Definition
from unified_ops.core.source import GENERATED_FILES


def skip_our_files() -> None:
    """Where SOT has given up on a graph and calls an op eagerly, it must not trace our Python."""
    core.eval_frame_skip_file_prefix((f"{Path(__file__).parents[2]}/", GENERATED_FILES))


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that runs code from other files, such as a plugin's or Python's own."""

    def call(*arguments: Any) -> Any:
        tracer = core.set_eval_frame(None)
        try:
            return function(*arguments)
        finally:
            core.set_eval_frame(tracer)

    return call


def leave_for_write(op: Definition) -> None:
    """SOT follows only Paddle's own writes. So it is told to make this call eagerly."""
    from paddle.jit.sot.infer_meta import VariableCreator
    from paddle.jit.sot.utils import exceptions

    if paddle.static.default_main_program() is not VariableCreator().main_program:
        return
    reason = f"{op.name} writes in place"
    # After a break, SOT would take the result and the tensor that was written for two tensors.
    if any(each.argument is not None for each in op.outputs[: len(op.schema.returns)]):
        raise exceptions.FallbackError(reason)
    raise exceptions.BreakGraphError(exceptions.InferMetaBreak(reason))
