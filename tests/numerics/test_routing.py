"""moe_route, moe_group and moe_unpermute at realistic sizes, against torch in float64."""

import math

import pytest
import torch
from support.routers import ROUTERS, dense_experts, experts_of_one_rank, route

import unified_ops as uo

ours = uo.torch
TOLERANCES = {torch.float64: 1e-12, torch.float32: 2e-6, torch.float16: 1e-3, torch.bfloat16: 8e-3}


def assert_near(found, expected):
    tolerance = TOLERANCES[found.dtype]
    usual = expected.abs().max().item()
    torch.testing.assert_close(found.double(), expected, rtol=tolerance, atol=tolerance * usual)


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("model", ROUTERS)
def test_the_router_of_a_model_and_its_gradient(model, dtype):
    width, k, is_biased, options = ROUTERS[model]
    torch.manual_seed(0)
    logits = (2 * torch.randn(300, width)).to(dtype).requires_grad_()
    bias = torch.randn(width) / 20 if is_biased else None
    exact = logits.detach().double().requires_grad_()
    weights, experts = ours.moe_route(logits, k, bias, **options)
    expected, chosen = route(exact, k, bias, **options)
    # Biased scores that differ in float64 may be equal in float32.
    agree = (experts == chosen).all(1)
    assert agree.sum() >= 300 - is_biased
    assert_near(weights[agree], expected[agree])
    grad = (torch.randn(300, k) * agree[:, None]).to(dtype)
    weights.backward(grad)
    expected.backward(grad.double())
    assert_near(logits.grad, exact.grad)


def test_an_expert_of_a_dropped_group_never_beats_a_masked_one():
    logits = torch.tensor([0, 1, 1, -math.inf, 2, -math.inf])
    weights, experts = ours.moe_route(logits, 3, groups=2, top_groups=1)
    assert (weights.tolist(), experts.tolist()) == ([1, 0, 0], [4, 3, 5])


def test_a_group_whose_two_best_are_equal_counts_both():
    logits = torch.full((2, 64), -9.0)
    logits[0, [3, 4, 40]] = logits[1, [3, 19, 40]] = torch.tensor([0.0, 0, 2])
    _, experts = ours.moe_route(logits, 1, torch.zeros(64), "sigmoid", groups=2)
    assert experts.tolist() == [[3], [3]]


@pytest.mark.parametrize("model", ROUTERS)
def test_a_nan_shows_in_the_weights_and_leaves_the_experts_usable(model):
    width, k, is_biased, options = ROUTERS[model]
    logits = torch.linspace(-1, 1, width)
    logits[5] = math.nan
    weights, experts = ours.moe_route(
        logits, k, torch.zeros(width) if is_biased else None, **options
    )
    assert weights.isnan().any()
    assert len(set(experts.tolist()) & set(range(width))) == k


def test_scores_that_all_underflow_give_weights_of_zero():
    weights, experts = ours.moe_route(torch.tensor([-300.0, -200, -400]), 2, scoring="sigmoid")
    assert (weights.tolist(), experts.tolist()) == ([0, 0], [1, 0])


@pytest.mark.parametrize(("first", "count"), [(0, None), (0, 64), (24, 8), (63, 1)])
def test_the_groups_are_those_of_a_stable_sort(first, count):
    torch.manual_seed(0)
    tokens, experts = torch.randn(500, 2048).bfloat16(), torch.randint(60, (500, 6))
    permuted, rows, offsets = ours.moe_group(tokens, experts, 64, first, count)
    flat, held = experts.flatten(), range(first, first + (count or 64))
    copies = [(flat == expert).nonzero()[:, 0] for expert in held]
    order = torch.cat(copies)
    assert torch.equal(offsets, torch.tensor([len(each) for each in copies]).cumsum(0))
    assert torch.equal(permuted[: len(order)], tokens[order // 6])
    assert permuted.shape == (3000, 2048)
    assert not permuted[len(order) :].any()
    assert torch.equal(
        rows.long(), torch.full((3000,), -1).index_copy(0, order, torch.arange(len(order)))
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_a_rank_with_some_of_the_experts_and_float32_weights(dtype):
    torch.manual_seed(0)
    leaves = torch.randn(200, 1030).to(dtype).requires_grad_(), torch.rand(200, 4).requires_grad_()
    exact = [each.detach().double().requires_grad_() for each in leaves]
    routing = torch.rand(200, 16).topk(4).indices, torch.tensor([1, 2, 0.5, 4, 1]), 6
    found, expected = experts_of_one_rank(ours, *leaves, *routing), dense_experts(*exact, *routing)
    grad = torch.randn(200, 1030).to(dtype)
    found.backward(grad)
    expected.backward(grad.double())
    assert (found.dtype, leaves[1].grad.dtype) == (dtype, torch.float32)
    assert_near(found, expected)
    for leaf, twin in zip(leaves, exact, strict=True):
        assert_near(leaf.grad, twin.grad)


def test_float32_weights_are_not_narrowed_and_a_skipped_weight_is_not_read():
    permuted = torch.tensor([[1024], [-1024]]).bfloat16()
    weights = torch.tensor([[1 + 2**-12, 1, math.nan]])
    assert ours.moe_unpermute(permuted, torch.tensor([0, 1, -(2**32)]), weights).item() == 0.25
