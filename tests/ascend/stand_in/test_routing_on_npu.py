"""Routing and sampling keep clear of the traps of their ACLNN functions."""

import math

import pytest
import torch
from support import run_python
from support.routers import ROUTERS, dense_experts, experts_of_one_rank, route, top_k_top_p

import unified_ops as uo

ours = uo.torch


@pytest.mark.parametrize("model", ROUTERS)
def test_the_router_of_a_model_and_its_gradient(launched, model):
    width, k, is_biased, options = ROUTERS[model]
    torch.manual_seed(0)
    logits, grad = torch.randn(5, width, requires_grad=True), torch.randn(5, k)
    bias = torch.randn(width) / 20 if is_biased else None
    moved = logits.detach().npu().requires_grad_()
    found = ours.moe_route(moved, k, bias.npu() if is_biased else None, **options)
    expected = route(logits, k, bias, **options)
    found[0].backward(grad.npu())
    expected[0].backward(grad)
    torch.testing.assert_close([x.cpu() for x in (*found, moved.grad)], [*expected, logits.grad])
    assert launched()[0].name.startswith("aclnnMoeGatingTopK")


def test_a_float32_bias_is_not_narrowed():
    logits, bias = torch.zeros(1, 4).bfloat16(), torch.tensor([1, 1, 1 + 2**-12, 1])
    assert ours.moe_route(logits.npu(), 1, bias.npu(), "sigmoid")[1].item() == 2


def test_before_cann_8_5_only_the_router_of_deepseek_v3_has_groups():
    done = run_python("""
        import unified_ops as uo
        simulator = uo.testing.simulate_ascend(cann="8.1.RC1")
        import torch

        for width in 256, 128:
            logits, bias = torch.arange(width).npu() / width, torch.zeros(width).npu()
            _, experts = uo.torch.moe_route(logits, 2, bias, "sigmoid", groups=8, top_groups=4)
            assert experts.tolist() == [width - 1, width - 2]
        print(*(each.name for each in simulator.launches))
    """)
    assert done.stdout.split() == ["aclnnMoeGatingTopK"]
    assert "needs CANN 8.5.0" in done.stderr


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_a_rank_with_some_of_the_experts_and_float32_weights(launched, dtype):
    torch.manual_seed(0)
    leaves = torch.randn(9, 16).to(dtype).requires_grad_(), torch.rand(9, 4).requires_grad_()
    moved = [each.detach().npu().requires_grad_() for each in leaves]
    experts, gains = torch.rand(9, 16).topk(4).indices, torch.tensor([1, 2, 0.5, 4, 1])
    found = experts_of_one_rank(ours, *moved, experts.npu(), gains, 6)
    expected = dense_experts(*leaves, experts, gains, 6).to(dtype)
    grad = torch.randn(9, 16).to(dtype)
    found.backward(grad.npu())
    expected.backward(grad)
    torch.testing.assert_close(
        [each.cpu() for each in (found, *(x.grad for x in moved))],
        [expected, *(x.grad for x in leaves)],
        rtol=2e-3,
        atol=2e-3,
    )
    assert "aclnnMoeInitRoutingV3" in {each.name for each in launched()}


def test_a_row_that_int32_would_wrap_to_zero_is_skipped():
    given = torch.tensor([[1.0], [2]]), torch.tensor([-(2**32), 1]), torch.ones(1, 2)
    assert ours.moe_unpermute(*(each.npu() for each in given)).item() == 2


@pytest.mark.parametrize("has_p", [False, True])
@pytest.mark.parametrize("width", [1024, 3000])
def test_any_k_is_safe_though_the_host_cannot_see_it(width, has_p):
    torch.manual_seed(0)
    logits, k = torch.randn(6, width).half(), torch.tensor([50, 1025, 0, -1, 5000, 2**32 + 1])
    p = torch.full((6,), 0.9) if has_p else None
    found = ours.top_k_top_p(logits.npu(), k.npu(), p.npu() if has_p else None).cpu()
    assert torch.equal(found, top_k_top_p(logits, k.clamp(max=width).where(k > 0, width), p))
    assert (found[0] > -math.inf).sum() <= 51
