"""A MindSpore cell around any function."""

from mindspore import nn


class Calling(nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, x):
        return self.function(x)
