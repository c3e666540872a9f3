"""Where MindSpore runs our ops, and the compiled code that serves that place."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import mindspore

from unified_ops.adapters.mindspore import build
from unified_ops.core.errors import BuildError

# Called when the device changes, to drop what was prepared for the last one.
on_change: list[Callable[[], None]] = []
has_simulator = False
_simulated = False


def simulate(chosen: bool) -> None:
    """Take the Ascend path on MindSpore's CPU target, which only the simulator can serve."""
    global _simulated
    if chosen != _simulated:
        _simulated = chosen
        for forget in (device.cache_clear, runner.cache_clear, *on_change):
            forget()


@functools.cache
def device() -> tuple[str, int]:
    """Read at the first call, after which MindSpore lets no process change its device."""
    name = "npu" if _simulated or is_ascend() else mindspore.get_context("device_target").lower()
    if name == "npu":
        build.require_ascend_support()
    return name, 0 if name == "cpu" else mindspore.get_context("device_id")


def is_ascend() -> bool:
    return mindspore.get_context("device_target") == "Ascend"


@functools.cache
def runner() -> Any:
    """The extension, or None. On the CPU a first call waits only for the quick one to compile."""
    if device()[0] == "npu":
        module = kernel_mods()
    elif device()[0] == "cpu" and build.has_quick_extension():
        module = build.quick_extension()
    elif device()[0] == "cpu" and build.has_extension() and _is_built():
        module = build.extension(False)
    else:
        return None
    module.use_ascend(device()[0] == "npu")
    return module


@functools.cache
def kernel_mods() -> Any:
    """The extension, with its graph primitives defined."""
    module = build.extension(is_ascend())
    module.register_kernel_mods()
    return module


def _is_built() -> bool:
    try:
        return build.extension_builder(False)._cached() is not None
    except BuildError:
        return False
