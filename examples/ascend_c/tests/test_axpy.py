"""Test the device code on the simulator.

Run this file in its own process, because the simulator must start before any framework is imported.
"""

import numpy as np
import pytest

import unified_ops as uo

simulator = uo.testing.simulate_ascend()

# A fallback to the reference gives this warning. Make it fail the test.
pytestmark = pytest.mark.filterwarnings("error:.*Its reference runs")

CORES, GRAIN, TILE = 40, 256, 4096


def test_it_passes_the_conformance_kit_in_every_installed_framework():
    uo.testing.check_op("ascend_c::axpy", device="npu")
    simulator.verify()


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    "size",
    [0, 1, 7, GRAIN, GRAIN + 1, CORES * GRAIN + 1, CORES * TILE, CORES * (2 * TILE + GRAIN) - 3],
)
def test_every_element_is_computed_once_however_the_work_is_divided(size, dtype):
    torch = pytest.importorskip("torch")
    # Small whole numbers are exact in each dtype.
    x, y = np.random.default_rng(size).integers(-50, 50, (2, size))
    on_npu = [torch.tensor(each).to(getattr(torch, dtype)).npu() for each in (x, y)]

    found = uo.torch.ascend_c.axpy(*on_npu, 2.0)

    np.testing.assert_array_equal(found.cpu().float().numpy(), 2 * x + y)
    simulator.verify()
