"""top_k_top_p on real vocabularies, against a full sort in float64."""

import math

import pytest
import torch
from support.routers import top_k_top_p

import unified_ops as uo

ours = uo.torch.top_k_top_p
DTYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16]


def rows_of_each_shape(width):
    torch.manual_seed(0)
    flat, peaked = torch.randn(width), 4 * torch.randn(width)
    masked = peaked.masked_fill(torch.rand(width) < 0.999, -math.inf)
    zipf = -torch.arange(1.0, width + 1).log()
    return torch.stack([flat, peaked, masked, zipf, zipf.flip(0), flat.round(), flat / 1000 - 50])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_top_k_keeps_exactly_what_a_sort_keeps(dtype):
    logits = rows_of_each_shape(50257).to(dtype)
    falling = logits.sort(descending=True).values
    for k in 1, 50, 64, 65, 1500, 6272, 30000, 50256:
        expected = logits.masked_fill(logits < falling[:, k - 1 : k], -math.inf)
        assert torch.equal(ours(logits, torch.full((7,), k)), expected), k


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("width", "k"), [(151936, None), (49152, 50), (49152, 20000)])
def test_top_p_keeps_what_a_sort_keeps_up_to_rounding(width, k, dtype):
    logits = rows_of_each_shape(width).to(dtype)
    k = k and torch.full((7,), k, dtype=torch.int32)
    p = torch.tensor([0.9, 0.9999, 0.5, 0.95, 0.01, 0.7, 0.3])
    found = ours(logits, k, p)
    fewest, most = (
        top_k_top_p(logits, k, 1 - (1 - p.double()) * by) for by in (1 + 2e-6, 1 - 2e-6)
    )
    assert ((found == fewest) | (found == most)).all()


def test_of_equal_logits_top_p_drops_the_lower_indices():
    found = ours(torch.zeros(4, 1000), p=torch.tensor([0.5, 0.0015, 0, -1]))
    assert torch.equal(found == 0, torch.arange(1000) >= torch.tensor([[500], [998], [999], [999]]))


def test_limits_that_filter_nothing():
    logits = torch.tensor([[0.0, -500, 3]] * 4)
    k, p = torch.tensor([0, -1, 3, 2**32 + 1]), torch.tensor([1, 2, math.nan, 1])
    assert torch.equal(ours(logits, k, p), logits)


@pytest.mark.parametrize("width", [5, 5000])
@pytest.mark.parametrize("top", [math.nan, math.inf])
def test_a_nan_or_an_infinity_stays_and_counts_among_the_k(top, width):
    logits = torch.arange(float(width)).repeat(3, 1)
    logits[:, 1], logits[2] = top, -math.inf
    expected = logits.clone()
    expected[0, [0, *range(2, width - 2)]] = -math.inf
    found = ours(logits, torch.tensor([3, 0, 2]), torch.full((3,), 0.1))
    torch.testing.assert_close(found, expected, equal_nan=True)
