"""adamw_ and gated_activation send ACLNN what torch_npu does, or the difference is explained."""

import pytest
import torch
from support.frameworks import Framework, normal
from support.oracle import differences
from support.schedules import check_schedule
from support.simulated import of_torch_npu_2_13
from support.training_steps import ACTIVATIONS

import unified_ops as uo

ours = uo.torch


def tensors(*names):
    return {name: torch.tensor(normal(3, 8, seed=n)) for n, name in enumerate(names)}


@of_torch_npu_2_13
def test_adamw_against_the_fused_optimizer():
    given = tensors("param", "exp_avg", "exp_avg_sq", "grad")
    given.update(exp_avg_sq=given["exp_avg_sq"].abs(), step=torch.tensor(3.0))
    numbers = {"lr": 0.1, "beta1": 0.8, "beta2": 0.9, "eps": 0.01, "weight_decay": 0.2}

    def mine(param, exp_avg, exp_avg_sq, grad, step):
        ours.adamw_(param, exp_avg, exp_avg_sq, grad, step, **numbers)
        return param, exp_avg, exp_avg_sq, step

    def theirs(param, exp_avg, exp_avg_sq, grad, step):
        lists = [param], [grad], [exp_avg], [exp_avg_sq], [], [step]
        torch._fused_adamw_(*lists, **numbers, amsgrad=False, maximize=False)
        return param, exp_avg, exp_avg_sq, step

    assert not differences(mine, theirs, given, ())


@of_torch_npu_2_13
@pytest.mark.parametrize("activation", ["silu", "gelu_tanh"])
def test_gated_activation_against_two_native_ops(activation):
    found = differences(
        lambda gate, up: ours.gated_activation(gate, up, activation),
        lambda gate, up: ACTIVATIONS[activation](gate) * up,
        tensors("gate", "up"),
        ("gate", "up"),
    )
    forward = "aclnnSilu" if activation == "silu" else "aclnnGeluV2"
    # We multiply in place, and compute the activation again in the backward instead of saving it.
    explained = ["only ours calls aclnnInplaceMul", "only theirs calls aclnnMul"] * 2
    explained.append(f"only ours calls {forward}")
    if activation == "gelu_tanh":  # As in `gelu`, since only these also have the exact form.
        explained += ["aclnnGeluV2, not aclnnGelu", "aclnnGeluBackwardV2, not aclnnGeluBackward"]
    assert sorted(found) == sorted(explained)


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
def test_a_new_learning_rate_makes_no_new_plan_and_no_new_graph(graph):
    check_schedule(Framework("torch", "npu"), graph)
