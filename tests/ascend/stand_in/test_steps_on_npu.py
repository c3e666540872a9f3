"""What adamw_ and rotary_embedding's new tables send to ACLNN, and `per_call=`."""

import functools

import pytest
import torch
from support.schedules import RATES, check_schedule
from support.training_steps import rotated, with_gradients
from torch.testing import assert_close

import unified_ops as uo
from unified_ops.kernels.runtime.native import native


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
def test_each_learning_rate_reaches_aclnn_with_no_new_plan(npu, launched, graph):
    check_schedule(npu, graph)
    updates = [each for each in launched() if each.name == "aclnnApplyAdamWV2"]
    assert tuple(each.arguments["lr"] for each in updates) == RATES


def test_a_transposed_parameter_goes_with_its_strides(launched):
    param, exp_avg, exp_avg_sq = (torch.zeros(3, 2).npu().T for _ in range(3))
    grad = torch.tensor([[1.0, -2, 3], [4, 5, -6]])
    uo.torch.adamw_(param, exp_avg, exp_avg_sq, grad.half().npu(), torch.tensor(1).npu(), 0.5)
    assert_close(param.cpu(), -0.5 * grad.sign())
    _, update = launched()
    assert tuple(update.arguments["varRef"].strides) == (1, 2)


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(("full", "width"), [(16, 16), (16, 6), (1001, 8)])
def test_float32_tables_are_not_rounded(launched, full, width, interleaved):
    torch.manual_seed(0)
    x, grad = torch.randn(2, 2, 3, 5, full).bfloat16()
    given = grad, x, *torch.randn(2, 5, width)
    ours = functools.partial(uo.torch.rotary_embedding, interleaved=interleaved)
    found = with_gradients(ours, *(each.npu() for each in given))
    native = functools.partial(rotated, interleaved=interleaved)
    exact = with_gradients(native, *(each.double() for each in given))
    assert_close([each.cpu().double() for each in found], exact, rtol=4e-3, atol=1e-6)
    rotations = [each.arguments["cos"] for each in launched() if "Rotary" in each.name]
    assert [(each.dtype, each.shape[-1]) for each in rotations] == [("float32", width)] * 2


def scaling(name, parameters, per_call="gain"):
    kernel = uo.Aclnn("aclnnMuls", parameters, per_call=per_call)
    op = uo.op(f"per_call::{name}(Tensor x, float gain) -> Tensor", ascend=kernel)(lambda x: x)
    uo.register(op)
    return getattr(uo.torch.per_call, name)


def test_a_per_call_number_that_is_computed_with_makes_a_plan_for_each_value():
    scale = scaling("doubled", lambda x, gain, out: (x, uo.Aclnn.scalar(2 * gain), out))
    x, plans = torch.ones(1).npu(), native.cached_plans()
    assert [scale(x, gain).item() for gain in (1.0, 2.0, 1.0)] == [2, 4, 2]
    assert native.cached_plans() == plans + 2


def test_per_call_takes_only_the_names_of_numbers():
    with pytest.raises(ValueError, match=r"per_call= of .* names \['x'\].*\['gain'\]"):
        scaling("misnamed", lambda x, gain, out: (x, gain, out), per_call=["x"])
