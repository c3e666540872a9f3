"""The vendor's op on the simulator. Run it on its own: it must start before any framework."""

from unified_ops.testing import check_op, simulate_ascend

simulator = simulate_ascend()


def test_softcap():
    check_op("acme::softcap", device="npu")
    assert simulator.count("aclnnAcmeSoftcap") > 0
    simulator.verify()
