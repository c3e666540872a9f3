"""These tests run on the simulator, with its stand-ins for each framework's Ascend stack."""

import pytest
from support import FRAMEWORKS
from support.simulated import launched, simulator  # noqa: F401

from unified_ops.testing import simulate_ascend

simulate_ascend()


@pytest.fixture(params=FRAMEWORKS)
def npu(request):
    from support.frameworks import Framework

    return Framework(request.param, "npu")
