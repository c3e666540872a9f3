"""These tests run on the simulator. A broken protocol or a leak fails the test that caused it."""

import pytest
from support import FRAMEWORKS

from unified_ops.testing import simulate_ascend

SIMULATOR = simulate_ascend()


@pytest.fixture(autouse=True)
def simulator():
    SIMULATOR.launches.clear()
    yield SIMULATOR
    SIMULATOR.cancel_failures()
    SIMULATOR.verify()


@pytest.fixture
def launched(simulator):
    """Gives the calls that have run in this test."""

    def so_far():
        simulator.synchronize()
        return list(simulator.launches)

    return so_far


@pytest.fixture(params=FRAMEWORKS)
def npu(request):
    from support.frameworks import Framework

    return Framework(request.param, "npu")
