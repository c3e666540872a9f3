"""The ACLNN function in which the simulated runtime hands a legacy operator to its double."""

from __future__ import annotations

from unified_ops.testing.simulator.legacy import CARRIER
from unified_ops.testing.simulator.operators._rules import Value, composite


@composite(CARRIER, "char* type, char* details, CL inputs, L outputs!")
def carrier(name: str, details: str, inputs: Value, outputs: Value) -> None:
    raise AssertionError("the simulator runs the double that the call names, and never this one")
