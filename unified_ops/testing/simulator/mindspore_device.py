"""MindSpore's Ascend backend needs CANN to start, so its CPU target drives our Ascend path."""

from __future__ import annotations

import ctypes
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np

_SOURCE = Path(__file__).parent / "csrc" / "mindspore_stand_in.cpp"


def install() -> None:
    from unified_ops.adapters.mindspore import build, formats
    from unified_ops.adapters.mindspore.harness import MindSporeHarness

    name = "the stand-in for MindSpore's Ascend backend, in up to a minute"
    build.ASCEND = build.builder(name, _SOURCE, [f"-I{build.SOURCES}"])
    formats.untiled = _untiled
    _choose("npu")
    start = MindSporeHarness.__init__

    def start_on(harness: MindSporeHarness, device: str) -> None:
        if device in ("cpu", "npu"):
            _choose(device)
        start(harness, device)

    MindSporeHarness.__init__ = start_on  # type: ignore[assignment, method-assign]


def _untiled(whole: Any) -> Any:
    """MindSpore's FormatCast has no kernel on the CPU."""
    synchronize()
    *batch, rows, columns = (*whole.shape, 1, 1)[: max(whole.ndim, 2)]
    width = 32 if whole.itemsize == 1 else 16
    across, height = -(-columns // width), -(-rows // 16) * 16
    count = math.prod(batch) * across * height * width
    stored = ctypes.string_at(whole.data_ptr(), count * whole.itemsize)
    mindspore = sys.modules["mindspore"]
    strips = np.frombuffer(stored, mindspore.dtype_to_nptype(whole.dtype))
    matrix = strips.reshape(-1, across, height, width).swapaxes(1, 2)
    plain = matrix.reshape(-1, height, across * width)[:, :rows, :columns]
    return mindspore.Tensor(plain.reshape(whole.shape).copy())


def _choose(kind: str) -> None:
    """Both kinds of device are MindSpore's CPU here, so one process can switch between them."""
    from unified_ops.adapters.mindspore import target

    if kind != target.kind():
        target.kind = lambda: kind
        forget_device()


def forget_device() -> None:
    """Drop all that the adapter has prepared for its device."""
    from unified_ops.adapters.mindspore import target

    target.device.cache_clear()
    target.runner.cache_clear()
    if adapter := getattr(sys.modules.get(f"{target.__package__}.adapter"), "ADAPTER", None):
        for selector in adapter._selectors.values():
            selector._function = None


def synchronize() -> None:
    from unified_ops.adapters.mindspore import internals

    internals.synchronize()
