"""Every built-in op on the simulated npu: forward and backward, eager and in graphs."""

import warnings

import pytest
from support import FRAMEWORKS
from support.catalog import BUILT_INS, first_sample

from unified_ops.core.op import definition_of
from unified_ops.testing import check_op


@pytest.mark.parametrize("name", BUILT_INS)
def test_conformance(name):
    check_op(name, frameworks=FRAMEWORKS, device="npu")


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
@pytest.mark.parametrize("name", BUILT_INS)
def test_it_is_the_aclnn_operator_that_runs(npu, launched, name, graph):
    given = first_sample(name, lambda x: npu.tensor(x.array, x.dtype), "float16", rows=4, width=16)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*reference runs there")
        outputs = npu.call(name, *given, graph=graph)
    assert {npu.harness.device(y) for y in outputs} == {"npu"}
    assert definition_of(name).kernels["ascend"][0].name in [each.name for each in launched()]
