"""The maths of Acme's ACLNN functions, for the simulator."""

import numpy as np


def add_to(simulator):
    @simulator.operator("aclnnAcmeSoftcap", "const aclTensor* x, double limit, aclTensor* out")
    def _(x, limit, out):
        out[...] = limit * np.tanh(x / limit)
