"""The device on which MindSpore runs our ops, and the compiled libraries for that device."""

from __future__ import annotations

import ctypes
import functools
import warnings
from types import ModuleType

import mindspore

from unified_ops.adapters.mindspore import build, internals
from unified_ops.adapters.mindspore.internals import RELEASE
from unified_ops.core.errors import (
    OpTypeError,
    OpValueError,
    PluginError,
    UnifiedOpsWarning,
    describe,
)

_KINDS = {"ascend": "npu", "gpu": "cuda"}


def kind() -> str:
    name = mindspore.get_context("device_target").lower()
    return _KINDS.get(name, name)


@functools.cache
def device() -> tuple[str, int]:
    """The device's kind and index. MindSpore lets no process change them after its first op."""
    if kind() == "npu" and (obstacle := ascend_obstacle()):
        raise PluginError(obstacle)
    return kind(), 0 if kind() == "cpu" else mindspore.get_context("device_id")


def require_device(name: object) -> None:
    """Refuse a `Device` argument that is neither None nor this process's one device."""
    if name is None:
        return
    if not isinstance(name, str):
        raise OpTypeError(f"a device must be a name such as 'CPU', got {describe(name)}")
    given, _, index = name.lower().partition(":")
    here, number = device()
    if _KINDS.get(given, given) != here or index not in ("", str(number)):
        raise OpValueError(f"the device is {name!r}, but MindSpore runs our ops on {here}:{number}")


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
    """The fast path's module, or None. Without it, a call on the CPU goes through a primitive."""
    if device()[0] == "npu":
        return build.runner("npu", ascend())
    if not internals.HAS_FAST_PATH:
        return None
    return build.optional(internals.FAST_PATH, _on_gpu if device()[0] == "cuda" else build.runner)


def _on_gpu() -> ModuleType:
    return build.runner("cuda", ctypes.CDLL(str(build.CUDA.build())))


@functools.cache
def ascend() -> ctypes.CDLL:
    """Load the library for Ascend, and define its graph primitives."""
    internals.require(internals.ASCEND)
    library = ctypes.CDLL(str(build.ASCEND.build()))
    library.uo_define_primitives()
    if not RELEASE.is_proven:
        message = f"unified_ops is untested on Ascend with {RELEASE}. Run `unified-ops check`"
        warnings.warn(message, UnifiedOpsWarning, stacklevel=1)
    return library
