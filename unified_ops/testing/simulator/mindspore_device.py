"""The stand-in for MindSpore's Ascend backend: our Ascend code, run by MindSpore's CPU target."""

from __future__ import annotations

import sys
from pathlib import Path

_SOURCE = Path(__file__).parent / "csrc" / "mindspore_stand_in.cpp"


def install() -> None:
    from unified_ops.adapters.mindspore import build
    from unified_ops.adapters.mindspore.harness import MindSporeHarness

    name = "the stand-in for MindSpore's Ascend backend, in up to a minute"
    build.ASCEND = build.builder(name, _SOURCE, [f"-I{build.SOURCES}"])
    _choose("npu")
    start = MindSporeHarness.__init__

    def start_on(harness: MindSporeHarness, device: str) -> None:
        if device in ("cpu", "npu"):
            _choose(device)
        start(harness, device)

    MindSporeHarness.__init__ = start_on  # type: ignore[assignment, method-assign]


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
