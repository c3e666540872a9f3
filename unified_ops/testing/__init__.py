"""Test an op with the conformance kit, and run its Ascend kernels on a simulator."""

from unified_ops.testing.conformance.kit import check_op, conformance_test
from unified_ops.testing.simulator import simulate_ascend

__all__ = ["check_op", "conformance_test", "simulate_ascend"]
