"""Sums of very many terms keep their digits, in every framework."""

import functools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal
from support.frameworks import normal

import unified_ops as uo


def exact_attention(*arrays, mask=None):
    q, k, v = (torch.tensor(each).double() for each in arrays)
    mask = mask if mask is None else torch.tensor(mask)
    return F.scaled_dot_product_attention(q, k, v, mask).numpy()


@pytest.mark.parametrize("queries", [1, 16])
def test_attention_keeps_the_many_keys_that_one_outweighs(framework, queries):
    q, k, v = np.ones((1, 1, queries, 1)), np.full((1, 1, 2**17, 1), -20.25), np.ones((2**17, 2))
    k[0, 0, 0], v[1:, 0] = 0, 0
    out, lse = framework.call("attention", *map(framework.tensor, (q, k, v[None, None])))
    total = 1 + (2**17 - 1) * np.exp(-20.25)
    assert_allclose(framework.array(out)[0, 0], [[1 / total, 1]] * queries, rtol=3e-6)
    assert_allclose(framework.array(lse), np.log(total), atol=3e-6)


@pytest.mark.parametrize("queries", [3, 40])
def test_attention_over_a_long_context_whose_peak_rises_and_whose_start_is_hidden(
    framework, queries
):
    q, k, v = normal(2, 1, queries, 8), normal(2, 1, 5000, 8), normal(2, 1, 5000, 5)
    k *= np.linspace(0.1, 4, 5000, dtype="float32")[:, None]
    mask = np.arange(5000) >= np.linspace(0, 4900, queries)[:, None]
    tensors = *map(framework.tensor, (q, k, v)), framework.tensor(mask, "bool")
    found = framework.array(framework.call("attention", *tensors)[0])
    assert_allclose(found, exact_attention(q, k, v, mask=mask), atol=1e-5)


def test_softmax_down_a_long_column(framework):
    x = np.full((150_000, 3), -17.0)
    x[0] = 0
    truth = np.exp(x) / np.exp(x).sum(0)
    tensor, cotangent = framework.tensor(x), (x == 0) + 1.0
    assert_allclose(framework.array(framework.ops.softmax(tensor, 0)), truth, rtol=5e-7)
    (found,) = framework.gradients("softmax", (tensor, 0), [0], [framework.tensor(cotangent)])
    assert_allclose(found, truth * (cotangent - (truth * cotangent).sum(0)), rtol=1e-4)


def test_the_gradient_of_gamma_over_many_rows(framework):
    x, grad = normal(100_000, 16) + 1, normal(100_000, 16, seed=1) + 1
    wide = x.astype("float64")
    truth = (grad * wide / np.sqrt((wide**2).mean(-1, keepdims=True) + 1e-6)).sum(0)
    given = framework.tensor(x), framework.tensor(np.ones(16))
    (found,) = framework.gradients("rms_norm", given, [1], [framework.tensor(grad), None])
    assert_allclose(found, truth, rtol=1.5e-7)


def test_an_infinite_sum_over_rows_stays_infinite(framework):
    grad = np.ones((100, 2))
    grad[0, 0] = np.inf
    given = framework.tensor(np.ones((100, 2))), framework.tensor([1, 1]), 0.0
    (found,) = framework.gradients("rms_norm", given, [1], [framework.tensor(grad), None])
    assert_array_equal(found, [np.inf, 100])


def test_the_gradient_of_a_half_precision_table_is_rounded_after_its_sum(framework):
    x, cos, sin, grad = (
        framework.tensor(each, "float16")
        for each in ([[300, 1], [-299, 1]], [1, 1], [0, 0], [[300, 300]] * 2)
    )
    found = framework.gradients("rotary_embedding", (x, cos, sin), [1, 2], [grad])
    assert_array_equal(found, [[300, 600], [-600, 300]])


def errors_over_torchs(grad, *given):
    """Those of attention's result, and then of its three gradients."""

    def evaluate(function, dtype):
        leaves = [each.to(dtype).requires_grad_() for each in given]
        out = function(*leaves)
        return out, *torch.autograd.grad(out, leaves, grad.to(dtype))

    native = functools.partial(F.scaled_dot_product_attention, enable_gqa=True)
    exact, peer = evaluate(native, torch.float64), evaluate(native, torch.float32)
    found = evaluate(lambda *leaves: uo.torch.attention(*leaves)[0], torch.float32)
    return [
        (mine - truth).norm() / (theirs - truth).norm()
        for mine, theirs, truth in zip(found, peer, exact, strict=True)
    ]


def test_attention_of_wide_heads():
    given = torch.randn(4, 1, 2, 128, 512, generator=torch.manual_seed(0)) + 1
    assert all(each <= 2 for each in errors_over_torchs(*given))


@pytest.mark.slow
def test_the_gradients_of_keys_that_very_many_queries_share():
    ones = torch.ones(1, 16, 8192, 32)
    k, v = torch.randn(2, 1, 1, 4, 32, generator=torch.manual_seed(0)) + 1
    assert all(each <= 2 for each in errors_over_torchs(ones, ones, k, v)[2:])
