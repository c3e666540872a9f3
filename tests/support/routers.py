"""Routers and samplers as models write them, in torch's own ops."""

import math

import torch

DEEPSEEK_V3 = {"scoring": "sigmoid", "groups": 8, "top_groups": 4, "scale": 2.5}
# The number of experts, k, whether there is a bias, and the other arguments of moe_route.
ROUTERS = {
    "Qwen3": (128, 8, False, {}),
    "Qwen2": (60, 4, False, {"renormalize": False}),
    "DeepSeek-V2": (
        160,
        6,
        False,
        {"renormalize": False, "groups": 8, "top_groups": 3, "scale": 16},
    ),
    "DeepSeek-V3": (256, 8, True, DEEPSEEK_V3),
    "ERNIE": (64, 6, True, {}),
    "Llama 4": (16, 1, False, {"scoring": "sigmoid", "renormalize": False}),
    "many experts": (1000, 40, True, {"groups": 40, "top_groups": 7, "scale": 0.5}),
}


def route(logits, k, bias, scoring="softmax", renormalize=True, groups=1, top_groups=1, scale=1):
    scores = logits.softmax(-1) if scoring == "softmax" else logits.sigmoid()
    keys = (scores if bias is None else scores + bias).unflatten(-1, (groups, -1))
    merit = keys.amax(-1) if bias is None else keys.topk(2).values.sum(-1)
    kept = merit.sort(descending=True, stable=True).indices[..., :top_groups]
    is_out = torch.ones_like(merit, dtype=torch.bool).scatter(-1, kept, False)
    keys = keys.masked_fill(is_out[..., None], -math.inf).flatten(-2)
    experts = keys.sort(descending=True, stable=True).indices[..., :k]
    weights = scores.gather(-1, experts)
    return weights / (weights.sum(-1, keepdim=True) if renormalize else 1) * scale, experts.int()


def top_k_top_p(logits, k, p):
    """As vLLM does it, with a full sort. Each `k` is from 1 to the size of the vocabulary."""
    rising, order = logits.double().sort(stable=True)
    if k is not None:
        kth = rising.gather(1, logits.shape[1] - k[:, None].long())
        rising = rising.masked_fill(rising < kth, -math.inf)
    if p is not None:
        goes = rising.softmax(1).cumsum(1) <= 1 - p[:, None].double()
        goes[:, -1] = False
        rising = rising.masked_fill(goes, -math.inf)
    return rising.scatter(1, order, rising).to(logits.dtype)


def experts_of_one_rank(ops, tokens, weights, experts, gains, first):
    """A layer whose experts each scale a token, on a rank that holds `len(gains)` of 16."""
    permuted, rows, offsets = ops.moe_group(tokens, experts, 16, first, len(gains))
    owners = torch.searchsorted(offsets.cpu(), torch.arange(len(rows)), right=True)
    # A row that no expert owns must reach no result, whatever it holds.
    poison = torch.where(owners < len(gains), 0, math.nan)[:, None].to(permuted)
    factors = gains[owners.clamp(max=len(gains) - 1), None].to(permuted)
    return ops.moe_unpermute(permuted * factors + poison, rows, weights)


def dense_experts(tokens, weights, experts, gains, first):
    every = torch.zeros(16, dtype=weights.dtype)
    every[first : first + len(gains)] = gains
    return tokens * (weights * every[experts]).sum(1, keepdim=True)
