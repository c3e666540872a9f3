"""Every built-in op on the simulated npu: forward and backward, eager and in graphs."""

import warnings

import pytest
from support import FRAMEWORKS
from support.catalog import BUILT_INS, OF_EACH_FORM, first_sample

import unified_ops as uo
from unified_ops.core.plugins.registry import definition_of
from unified_ops.testing import check_op
from unified_ops.testing.conformance import run
from unified_ops.testing.conformance.kit import run_kit

# These add a draw, a size from data, lengths on the host, and a dtype beside declined strides.
TYPICAL = [*OF_EACH_FORM, "dropout", "masked_select", "paged_attention", "quant_matmul"]
ON_ACLNN = [name for name in BUILT_INS if definition_of(name).kernels.get("ascend")]


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILT_INS)
def test_conformance(name):
    """PyTorch and MindSpore check every op on their real stacks. Paddle has only the stand-in."""
    is_quick = name in TYPICAL and name not in ("attention", "dropout", "paged_attention")
    check_op(name, frameworks=FRAMEWORKS if is_quick else ["paddle"], device="npu")


@pytest.mark.parametrize(
    ("name", "graph"), [*((each, False) for each in ON_ACLNN), *((each, True) for each in TYPICAL)]
)
def test_it_is_the_aclnn_operator_that_runs(npu, launched, name, graph):
    given = first_sample(name, lambda x: npu.tensor(x.array, x.dtype), "float16", rows=4, width=16)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*reference runs there")
        outputs = npu.call(name, *given, graph=graph)
    assert {npu.harness.device(y) for y in outputs} == {"npu"}
    assert definition_of(name).kernels["ascend"][0].name in [each.name for each in launched()]


def absolute(name, kernel):
    op = uo.op(f"kit::{name}(Tensor x) -> Tensor", ascend=kernel)(lambda x: x)
    op.reference(lambda xp, x: xp.abs(x))
    op.samples(lambda s: [s.call(s.tensor(2, 3)), s.call(s.tensor(5))], dtypes=["float32"])
    return op


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_the_kit_fails_if_only_the_reference_ran(name):
    op = absolute(f"missing_in_{name}", uo.Aclnn("aclnnNoSuchThing"))
    with pytest.raises(
        AssertionError, match=r"no kernel ran on npu\n.*aclnnNoSuchThing is neither"
    ):
        check_op(op, frameworks=[name], device="npu", graphs=False)


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_the_kit_counts_the_calls_that_were_launched(name, launched, monkeypatch):
    # A program counts as one call, however many it makes.
    monkeypatch.setattr(run, "SUITE", [each for each in run.SUITE if each.title != "programs"])
    kernel = uo.Aclnn("aclnnAbs", when=lambda x: x.ndim == 2 and x.numel > 0)
    op = definition_of(absolute(f"matrices_in_{name}", kernel))
    (outcome,) = run_kit(op, frameworks=[name], device="npu")
    assert outcome.status == "passed" and outcome.reference_calls > 0
    assert outcome.kernel_calls == [each.name for each in launched()].count("aclnnAbs") > 0
