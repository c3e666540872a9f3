"""Values and gradients against torch's own ops, which share nothing with our references."""

import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from support.catalog import RELEASED, first_sample

import unified_ops as uo

ours = uo.torch


def rotary_embedding(x, cos, sin, interleaved):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def attention(q, k, v, mask, causal, scale, *defaults):
    return F.scaled_dot_product_attention(q, k, v, mask, 0, causal, scale=scale, enable_gqa=True)


def moe_permute(tokens, experts):
    return tokens[experts.flatten().argsort(stable=True) // experts.shape[1]]


def moe_unpermute(permuted, rows, weights):
    return torch.einsum("tkw,tk->tw", permuted[rows.long()].view(*weights.shape, -1), weights)


NATIVE = {
    "masked_select": torch.masked_select,
    "abs": torch.abs,
    "sign": torch.sign,
    "add": lambda x, y, alpha: torch.add(x, y, alpha=alpha),
    "add_": lambda x, y, alpha: x.add_(y, alpha=alpha),
    "mul": torch.mul,
    "rms_norm": lambda x, gamma, eps: F.rms_norm(x, gamma.shape, gamma, eps),
    "add_rms_norm": lambda x, more, gamma, eps: F.rms_norm(x + more, gamma.shape, gamma, eps),
    "layer_norm": F.layer_norm,
    "silu": F.silu,
    "gelu": lambda x, approximate: F.gelu(x, approximate=approximate),
    "swiglu": lambda x, dim: F.silu(x.chunk(2, dim)[0]) * x.chunk(2, dim)[1],
    "softmax": torch.softmax,
    "moe_gating_topk": lambda logits, k: logits.softmax(-1).topk(k)[0],
    **{f.__name__: f for f in (rotary_embedding, attention, moe_permute, moe_unpermute)},
}


def first(returned):
    return returned[0] if isinstance(returned, tuple) else returned


def evaluate(function, given):
    """The first result, and its gradients for a cotangent that every dtype holds exactly."""
    leaves = [x.requires_grad_() for x in given if torch.is_tensor(x) and x.is_floating_point()]
    y = first(function(*(x.clone() if torch.is_tensor(x) else x for x in given)))
    cotangent = (torch.arange(y.numel()) % 5 - 1).view(y.shape).to(y.dtype)
    return y, *torch.autograd.grad(y, leaves, cotangent)


def test_every_released_op_is_compared_here_or_in_a_file_beside_this():
    others = [path for path in Path(__file__).parent.glob("test_*.py") if path != Path(__file__)]
    called = set(re.findall(r'[."](\w+)[("\n]', "".join(path.read_text() for path in others)))
    assert set(RELEASED) - set(NATIVE) - called == set()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("name", NATIVE)
def test_the_error_is_within_twice_that_of_torch(name, dtype):
    def sample(wide):
        def convert(x):
            return torch.tensor(x.array).to(
                torch.float64 if wide and x.dtype.is_floating else getattr(torch, x.dtype)
            )

        return first_sample(name, convert, dtype, rows=70, width=200)

    exact = evaluate(NATIVE[name], sample(True))
    found, peer = (
        evaluate(getattr(ours, name), sample(False)),
        evaluate(NATIVE[name], sample(False)),
    )
    for mine, theirs, truth in zip(found, peer, exact, strict=True):
        assert mine.dtype == theirs.dtype
        rounding = torch.finfo(mine.dtype).eps / 2 * truth.norm()
        assert (mine - truth).norm() <= 2 * max((theirs - truth).norm(), rounding)


def whole_range():
    """Every 2048th float32 that is finite."""
    bits = torch.arange(0, 0x7F800000, 2048, dtype=torch.int32).view(torch.float32)
    return torch.cat([bits, -bits])


@pytest.mark.parametrize(
    ("name", "attributes"), [("silu", ()), ("gelu", ("none",)), ("gelu", ("tanh",))]
)
def test_activations_over_the_whole_range(name, attributes):
    x = whole_range()
    x = x[x.abs() < 1e12]  # Beyond, torch's own gradients overflow.
    exact = evaluate(NATIVE[name], [x.double(), *attributes])
    found, peer = (
        evaluate(f, [x.clone(), *attributes]) for f in (getattr(ours, name), NATIVE[name])
    )
    for mine, theirs, truth in zip(found, peer, exact, strict=True):
        size = truth.abs().clamp(min=1)
        for part in (x < -4, (x >= -4) & (x < 0), (x >= 0) & (x < 4), x >= 4):
            errors = [((y - truth).abs() / size)[part].max() for y in (mine, theirs)]
            assert errors[0] <= 2 * max(errors[1], 2**-24)


@pytest.mark.parametrize(
    ("name", "attributes"), [("silu", ()), ("gelu", ("none",)), ("gelu", ("tanh",))]
)
@pytest.mark.parametrize("ends", [(-4, -2), (-0.01, 0), (1, 2)], ids=str)
def test_activations_where_their_errors_come_nearest_to_twice_torchs(name, attributes, ends):
    x = torch.linspace(*ends, 500_000)
    exact = evaluate(NATIVE[name], [x.double(), *attributes])
    found, peer = (
        evaluate(f, [x.clone(), *attributes]) for f in (getattr(ours, name), NATIVE[name])
    )
    for mine, theirs, truth in zip(found, peer, exact, strict=True):
        assert (mine - truth).norm() <= 2 * (theirs - truth).norm()
        assert (mine - truth).abs().max() <= 2 * (theirs - truth).abs().max()


def test_softmax_over_the_whole_range_of_exp():
    x = torch.stack([torch.zeros(200_000), torch.linspace(-87, 0, 200_000)], 1)
    truth = x.double().softmax(-1)
    mine, theirs = (((y - truth) / truth).abs().max() for y in (ours.softmax(x), x.softmax(-1)))
    assert mine <= 2 * theirs


@pytest.mark.parametrize("mean", [1e3, 1e6])
def test_layer_norm_of_a_large_mean_with_a_small_spread(mean):
    x = mean + torch.randn(8, 1000, generator=torch.manual_seed(0))
    truth = F.layer_norm(x.double(), [1000])
    mine, theirs = ours.layer_norm(x, [1000])[0], F.layer_norm(x, [1000])
    assert (mine - truth).abs().max() <= 2 * (theirs - truth).abs().max()


def test_layer_norm_of_the_mean_is_zero():
    assert ours.layer_norm(torch.tensor([[-10.0, 3, 16]]), [3])[0][0, 1] == 0


INF, NAN = float("inf"), float("nan")
EXTREMES = torch.tensor(
    [[NAN, 1, 2, 3], [INF, 1, 2, 3], [-INF, 1, 2, 3], [-INF] * 4, [1e38, -1e38, 0, -0.0], [0] * 4]
)


@pytest.mark.parametrize("name", ["abs", "sign", "silu", "softmax"])
def test_huge_infinite_and_nan_values(name):
    expected = NATIVE[name](EXTREMES, *[-1] * (name == "softmax"))
    torch.testing.assert_close(getattr(ours, name)(EXTREMES), expected, equal_nan=True)


def test_the_chosen_experts_stay_valid_whatever_the_logits():
    for row in ours.moe_gating_topk(EXTREMES, 4)[1].tolist():
        assert sorted(row) == [0, 1, 2, 3]


def test_dynamic_quant_by_hand():
    y, scale = ours.dynamic_quant(torch.tensor([[254.0, -3.0, 5.0], [0, 0, 0]]))
    assert (y.tolist(), scale.tolist()) == ([[127, -2, 2], [0, 0, 0]], [2, 0])


def test_scatter_kv_cache_by_hand():
    keys, values = torch.zeros(2, 2, 1, 1), torch.zeros(2, 2, 1, 1)
    tokens = torch.tensor([1.0, 2.0, 3.0]).view(3, 1, 1)
    ours.scatter_kv_cache(tokens, -tokens, keys, values, torch.tensor([3, -1, 0]))
    assert (keys.flatten().tolist(), values.flatten().tolist()) == ([3, 0, 0, 1], [-3, 0, 0, -1])


@pytest.mark.parametrize("queries", [1, 8, 9])
def test_the_weights_in_the_gradient_of_attention_sum_to_one_for_huge_scores(queries):
    generator = torch.manual_seed(0)
    q, k, v = (3000 * torch.randn(4, 1, n, 64, generator=generator) for n in (queries, 16, 16))
    (grad_v,) = torch.autograd.grad(ours.attention(q, k, v.requires_grad_())[0].sum(), v)
    torch.testing.assert_close(grad_v.sum(2), torch.full((4, 1, 64), float(queries)))
