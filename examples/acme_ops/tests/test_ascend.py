"""Test the vendor's op on the simulator.

Run this file in its own process, because the simulator must start before any framework is imported.
"""

from unified_ops.testing import check_op, simulate_ascend

simulator = simulate_ascend()


def test_softcap():
    check_op("acme::softcap", device="npu")
    assert simulator.count("aclnnAcmeSoftcap") > 0
    simulator.verify()
