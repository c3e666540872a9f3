"""The vendor's op on the simulator. Run it on its own: it must start before any framework."""

import numpy as np

from unified_ops.testing import check_op, simulate_ascend

simulator = simulate_ascend()


@simulator.operator("aclnnAcmeSoftcap", "const aclTensor* x, double limit, aclTensor* out")
def _(x, limit, out):
    out[...] = limit * np.tanh(x / limit)


def test_softcap():
    check_op("acme::softcap", device="npu")
    assert simulator.count("aclnnAcmeSoftcap") > 0
    simulator.verify()
