"""ACLNN drops other weights than the reference does, so the reference cannot give a gradient."""

import mindspore as ms
import pytest
from support.frameworks import Framework, normal

import unified_ops as uo
from unified_ops.core.plugins.registry import definition_of

REFUSAL = "attention_with_dropout: .*may draw other random numbers than its kernel"


def test_the_second_order_of_attention_with_dropout_is_refused(npu):
    op, x = definition_of("attention_with_dropout"), npu.tensor(normal(1, 2, 3, 8))
    values = op.bind((x, npu.tensor(normal(1, 2, 3, 8, seed=1)), x + 1), {"dropout": 0.5})
    (first,) = npu.harness.gradients(op, values, [0], [x * 2, None])
    assert npu.array(first).any()
    with pytest.raises(Exception, match=REFUSAL):
        npu.harness.second_gradients(op, values, [0], [x * 2, None], [x * 3])


def test_it_is_refused_in_a_graph_of_mindspore_too():
    npu = Framework("mindspore", "npu")
    x = npu.tensor(normal(1, 2, 3, 8))
    attention = uo.mindspore.attention

    def loss(q):
        return attention(q, q, q, dropout=0.5)[0].sum()

    assert npu.array(ms.jit(ms.grad(loss))(x)).any()
    with pytest.raises(Exception, match=REFUSAL):
        npu.array(ms.jit(ms.grad(ms.grad(loss)))(x))
