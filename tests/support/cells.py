"""What the tests of MindSpore's cells and graphs share."""

import mindspore as ms
import pytest
from mindspore import nn

DRAWS_IN_GRAPHS = not ms.__version__.startswith(("2.8.", "2.9."))


class Calling(nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, x):
        return self.function(x)


def needs_draws_in_graphs(in_a_graph=True):
    if in_a_graph and not DRAWS_IN_GRAPHS:
        pytest.skip("before MindSpore 2.10, a graph refuses random ops")
