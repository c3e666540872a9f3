"""These tests run on the Ascend backend of MindSpore's own wheel, over the simulator."""

from support.simulated import launched, simulator  # noqa: F401

from unified_ops.testing import simulate_ascend

simulate_ascend(real=True)
