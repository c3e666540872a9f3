"""Fixtures for the simulator. A broken protocol or a leak fails the test that caused it.

A conftest.py starts the simulator, and then imports them.
"""

import os
import sys
from pathlib import Path

import pytest

from unified_ops.testing import simulate_ascend

# scripts/test installs it there, since torch would load it in every process if it were on the path.
TORCH_NPU = Path(sys.prefix, "torch_npu")

of_torch_npu_2_13 = pytest.mark.skipif(
    any(TORCH_NPU.glob("torch_npu-2.10.*")), reason="it describes the ops of torch_npu 2.13"
)


def put_torch_npu_on_the_path():
    """For this process and its children."""
    sys.path.append(str(TORCH_NPU))
    others = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*others, str(TORCH_NPU)]))


@pytest.fixture(autouse=True)
def simulator():
    started = simulate_ascend()
    started.launches.clear()
    yield started
    started.cancel_failures()
    started.verify()


@pytest.fixture
def launched(simulator):
    """Gives the calls that have run in this test."""

    def so_far():
        simulator.synchronize()
        return list(simulator.launches)

    return so_far
