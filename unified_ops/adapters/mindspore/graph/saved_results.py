"""Load the compiler pass that stops our writes from changing a tensor that a backward needs.

Its code is in csrc/internals/saved_results.cpp.
"""

from __future__ import annotations

import ctypes
import functools
import warnings
from collections.abc import Sequence

import mindspore
from mindspore.ops import Primitive

from unified_ops.adapters.mindspore import build, internals, target
from unified_ops.core.errors import UnifiedOpsWarning
from unified_ops.core.shapes.spec import TensorSpec

_FEATURE = "the pass that guards gradients from writes"
# Whether the graph being compiled is itself under `grad`. Only the compiling thread can tell.
_gradient_follows = ctypes.CFUNCTYPE(ctypes.c_bool)(internals.is_recording)


@functools.cache
def register() -> ctypes.CDLL | None:
    """Register the pass with the compiler. It does nothing until `start` is called."""
    return build.optional(_FEATURE, _hook) if internals.HAS_PASS else None


def _hook() -> ctypes.CDLL | None:
    internals.require(internals.EAGER)
    path, kind = str(build.PASS_HOOK.build()), mindspore.graph.CustomPassType.FULL_GRAPH
    is_taken = mindspore.graph.register_custom_pass("unified_ops", path, "all", kind)
    return ctypes.CDLL(path) if is_taken else None


def marked(primitive: Primitive, name: str, targets: Sequence[int]) -> Primitive:
    """Tell the pass that `primitive` writes its inputs `targets`, for the op `name`."""
    if not (start() and internals.RELEASE.is_proven):
        warnings.warn(
            f"{name}: on {internals.RELEASE}, if a graph writes a result that a backward needs, "
            "such as the result of exp, the gradient may be wrong. Use MindSpore 2.10.0",
            UnifiedOpsWarning,
            stacklevel=1,
        )
    primitive.add_prim_attr("unified_ops_name", name)
    return primitive.add_prim_attr("unified_ops_targets", tuple(targets))


def note_tiles(primitive: Primitive, name: str, results: Sequence[TensorSpec]) -> None:
    """Tell the pass if a result has a format, which the compiler itself cannot be told."""
    if target.device()[0] == "npu" and any(spec.format for spec in results):
        start()
        primitive.add_prim_attr("unified_ops_tiled", name)


def as_result(primitive: Primitive) -> Primitive:
    """Tell the pass that the result of `primitive` shares memory with no other tensor."""
    return primitive.add_prim_attr("unified_ops_result", True)


def copying() -> Primitive:
    """A primitive that copies. In a graph on Ascend `Identity` is a legacy operator."""
    return internals.Clone() if target.is_ascend() else mindspore.ops.Identity()


@functools.cache
def start() -> bool:
    """Turn the pass on for the current graph and all later ones. False if it is unavailable."""
    hook = register()
    path = hook and build.optional(_FEATURE, build.PASS.build)
    if hook and path:
        library = ctypes.CDLL(str(path))
        library.uo_ask_for_gradient_with(_gradient_follows)
        library.uo_copy_with(copying().name.encode())
        hook.uo_set_pass(library.uo_keep_saved_results)
    return bool(path)
