"""A strict double of the CANN libraries, so that an op's Ascend path can be tested anywhere."""

from unified_ops.testing.simulator.calls import Launch
from unified_ops.testing.simulator.control import Simulator, SimulatorError, simulate_ascend
from unified_ops.testing.simulator.declaration import Operator, require
from unified_ops.testing.simulator.descriptor import Descriptor

__all__ = [
    "Descriptor",
    "Launch",
    "Operator",
    "Simulator",
    "SimulatorError",
    "require",
    "simulate_ascend",
]
