"""Keep SOT, Paddle's tracer of bytecode, away from what it cannot follow."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import paddle
from paddle.base import core

import unified_ops
from unified_ops.core.definition import Definition
from unified_ops.core.source import GENERATED_FILES


def skip_our_files() -> None:
    """Where SOT has given up on a graph and calls an op eagerly, it must not trace our Python."""
    core.eval_frame_skip_file_prefix((f"{Path(unified_ops.__file__).parent}/", GENERATED_FILES))


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that runs a plugin's reference or backward, which are in other files."""

    def call(*arguments: Any) -> Any:
        tracer = core.set_eval_frame(None)
        try:
            return function(*arguments)
        finally:
            core.set_eval_frame(tracer)

    return call


def break_graph_for_write(op: Definition) -> None:
    """SOT follows only Paddle's own writes. After a break it makes the call eagerly."""
    from paddle.jit.sot.infer_meta import VariableCreator
    from paddle.jit.sot.utils import exceptions

    if paddle.static.default_main_program() is VariableCreator().main_program:
        raise exceptions.BreakGraphError(exceptions.InferMetaBreak(f"{op.name} writes in place"))
