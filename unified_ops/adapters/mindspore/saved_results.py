"""The compiler pass in csrc/saved_results.cpp, which guards the results that backwards read."""

from __future__ import annotations

import ctypes
import functools
import warnings
from collections.abc import Sequence
from typing import Any

import mindspore
from mindspore.ops.auto_generate import Clone
from mindspore.ops.primitive import _pynative_executor as _executor

from unified_ops.adapters.mindspore import build, target
from unified_ops.core.errors import UnifiedOpsWarning

# Whether the graph being compiled is itself under `grad`. Only the compiling thread can tell.
_gradient_follows = ctypes.CFUNCTYPE(ctypes.c_bool)(_executor.requires_grad)


@functools.cache
def register() -> ctypes.CDLL | None:
    """Give the compiler the pass, which does nothing before `start`."""
    if not build.has_extension():
        return None
    path, kind = str(build.pass_hook_builder().build()), mindspore.graph.CustomPassType.FULL_GRAPH
    is_taken = mindspore.graph.register_custom_pass("unified_ops", path, "all", kind)
    return ctypes.CDLL(path) if is_taken else None


def marked(primitive: Any, name: str, targets: Sequence[int]) -> Any:
    """`primitive`, which writes its inputs `targets` for the op `name`, as the pass knows it."""
    if not start():
        warnings.warn(
            f"{name}: if a graph writes a result that its backward reads, as that of exp does, the "
            f"gradient is wrong. Preventing that needs MindSpore {build.EXTENSION_VERSION}",
            UnifiedOpsWarning,
            stacklevel=1,
        )
    primitive.add_prim_attr("unified_ops_name", name)
    return primitive.add_prim_attr("unified_ops_targets", tuple(targets))


def as_result(primitive: Any) -> Any:
    """`primitive` hands on a tensor that nothing else has, so the pass need look no further."""
    return primitive.add_prim_attr("unified_ops_result", True)


def copying() -> Any:
    """A primitive that copies. In a graph on Ascend `Identity` is a legacy operator."""
    return Clone() if target.is_ascend() else mindspore.ops.Identity()


@functools.cache
def start() -> bool:
    """Run the pass from the graph in hand on, if this release of MindSpore can."""
    if hook := register():
        library = ctypes.CDLL(str(build.pass_builder().build()))
        library.uo_ask_for_gradient_with(_gradient_follows)
        library.uo_copy_with(copying().name.encode())
        hook.uo_set_pass(library.uo_keep_saved_results)
    return hook is not None
