"""MindSpore's Ascend backend needs CANN to start, so its CPU target drives our Ascend path."""

from __future__ import annotations

import sys


def install() -> None:
    from unified_ops.adapters.mindspore import target

    target.has_simulator = True
    target.simulate(True)


def synchronize() -> None:
    sys.modules["mindspore"].ops.primitive._pynative_executor.sync()
