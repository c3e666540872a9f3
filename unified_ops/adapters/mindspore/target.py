"""Where MindSpore runs our ops, and the compiled code that serves that place."""

from __future__ import annotations

import ctypes
import functools
import warnings
from types import ModuleType

import mindspore

from unified_ops.adapters.mindspore import build, internals
from unified_ops.adapters.mindspore.internals import RELEASE
from unified_ops.core.errors import PluginError, UnifiedOpsWarning


def kind() -> str:
    return "npu" if is_ascend() else mindspore.get_context("device_target").lower()


@functools.cache
def device() -> tuple[str, int]:
    """Read at the first call, after which MindSpore lets no process change its device."""
    if kind() == "npu" and (obstacle := ascend_obstacle()):
        raise PluginError(obstacle)
    return kind(), 0 if kind() == "cpu" else mindspore.get_context("device_id")


def is_ascend() -> bool:
    return mindspore.get_context("device_target") == "Ascend"


def ascend_obstacle() -> str | None:
    """Why our ops cannot run on Ascend with this release, if they cannot."""
    if RELEASE.series not in ((2, 8), (2, 9)):
        return None
    remedy = "Install MindSpore 2.10, or use the CPU"
    return f"unified_ops does not work on Ascend with {RELEASE}. {remedy}"


@functools.cache
def runner() -> ModuleType | None:
    """What serves PyNative mode in C++. Without it, a call on the CPU goes through a primitive."""
    if device()[0] == "npu":
        return build.runner(ascend())
    is_possible = device()[0] == "cpu" and internals.HAS_FAST_PATH
    return build.optional(internals.FAST_PATH, build.runner) if is_possible else None


@functools.cache
def ascend() -> ctypes.CDLL:
    """The library for that device, with its graph primitives defined."""
    internals.require(internals.ASCEND)
    library = ctypes.CDLL(str(build.ASCEND.build()))
    library.uo_define_primitives()
    if not RELEASE.is_proven:
        message = f"unified_ops is untested on Ascend with {RELEASE}. Run `unified-ops check`"
        warnings.warn(message, UnifiedOpsWarning, stacklevel=1)
    return library
