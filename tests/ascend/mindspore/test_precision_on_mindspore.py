"""Mixed precision on the Ascend backend of MindSpore."""

import mindspore
import pytest
from mindspore import nn
from numpy.testing import assert_allclose
from support.frameworks import normal

import unified_ops.mindspore as ops

X, W = normal(16, 32), normal(32, 32)


class Layer(nn.Cell):
    def __init__(self, matmul):
        super().__init__()
        self.matmul, self.weight = matmul, mindspore.Parameter(mindspore.Tensor(W), "weight")

    def construct(self, x):
        return self.matmul(x, self.weight)


@pytest.mark.parametrize("mode", [lambda function: function, mindspore.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("level", ["auto", "to_float"])
def test_a_product_and_its_gradient_match_the_native_ones(level, mode):
    def results(matmul):
        layer = Layer(matmul)
        if level == "auto":
            layer = mindspore.amp.auto_mixed_precision(layer, "auto", mindspore.bfloat16)
        else:
            layer.to_float(mindspore.bfloat16)
        both = mindspore.value_and_grad(layer, None, layer.trainable_params())

        def call(x):
            return both(x)

        y, (gradient,) = mode(call)(mindspore.Tensor(X))
        assert (y.dtype, gradient.dtype) == (mindspore.bfloat16, mindspore.float32)
        return y.float().asnumpy(), gradient.asnumpy()

    for found, expected in zip(results(ops.matmul), results(mindspore.ops.MatMul()), strict=True):
        assert_allclose(found, expected, rtol=2**-7)
