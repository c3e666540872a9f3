"""NumPy versions of Acme's ACLNN functions, which the simulator runs in their place."""

import numpy as np


def add_to(simulator):
    @simulator.operator("aclnnAcmeSoftcap", "const aclTensor* x, double limit, aclTensor* out")
    def _(x, limit, out):
        out[...] = limit * np.tanh(x / limit)
