"""Ops from OpPlugin's YAML run, with their gradients, in every framework."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import ROOT
from support.frameworks import normal

import unified_ops as uo

FOLDER = ROOT / "tests/fixtures/v0.1"
with pytest.warns(UserWarning, match="retired +it is for other releases"):
    uo.register(
        uo.load_yaml(
            FOLDER / "functions.yaml", namespace="ported", derivatives=FOLDER / "derivatives.yaml"
        )
    )


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
def test_an_op_and_its_bound_backward(npu, graph):
    x = normal(3, 8)
    gate, given = 1 / (1 + np.exp(-x)), npu.tensor(x)
    assert_allclose(npu.array(npu.call("ported::silu", given, graph=graph)[0]), x * gate, atol=1e-5)
    (found,) = npu.gradients("ported::silu", [given], [0], [npu.tensor(np.full((3, 8), 2))], graph)
    assert_allclose(found, 2 * gate * (1 + x * (1 - gate)), atol=1e-5)


def test_overloads_broadcasting_and_inheritance(npu):
    x, y = npu.tensor([[1], [2]]), npu.tensor([10, 20])
    total = npu.ops.ported.add(x, y, alpha=2)
    assert npu.array(total).tolist() == [[21, 41], [22, 42]]
    npu.ops.ported.add_(total, y)
    assert npu.array(total).tolist() == [[31, 61], [32, 62]]


def test_a_reduction_with_an_argument_list(npu):
    x = npu.tensor([[1, 2], [3, 4]])
    assert npu.array(npu.ops.ported.total(x, [0], True)).tolist() == [[4, 6]]
