"""ACLNN drops other weights than the reference does, so the reference cannot give a gradient."""

import mindspore as ms
import numpy as np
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


@uo.op("drawn::dropped(Tensor x, Generator? generator=None) -> Tensor")
def dropped(x):
    return x


@dropped.reference
def _(xp, x, generator):
    return xp.ops.dropout(x, 0.5, generator)[0]


uo.register(dropped)


def test_a_gradient_through_a_plugins_reference_has_the_same_draw_or_is_refused(npu):
    """torch differentiates the calls that the reference made. The others use our tape."""
    x, ones = npu.tensor(np.ones(64)), npu.tensor(np.ones(64))
    npu.harness.seed(1)
    (y,) = npu.call("drawn::dropped", x)
    npu.harness.seed(1)
    if npu.name == "torch":
        assert npu.gradients("drawn::dropped", (x,), [0], [ones])[0].tolist() == y.tolist()
    else:
        with pytest.raises(Exception, match=r"dropout: .*may draw other random numbers"):
            npu.gradients("drawn::dropped", (x,), [0], [ones])


def test_it_is_refused_in_a_graph_of_mindspore_too():
    npu = Framework("mindspore", "npu")
    x = npu.tensor(normal(1, 2, 3, 8))
    attention = uo.mindspore.attention

    def loss(q):
        return attention(q, q, q, dropout=0.5)[0].sum()

    assert npu.array(ms.jit(ms.grad(loss))(x)).any()
    with pytest.raises(Exception, match=REFUSAL):
        npu.array(ms.jit(ms.grad(ms.grad(loss)))(x))
