"""Attention in torch's own ops, as an oracle for values and gradients."""

import itertools
import math

import torch


def attention(
    q, k, v, mask=None, causal=False, window=(-1, -1), softcap=0.0, bias=None, sinks=None, kept=1
):
    """`out` and `lse`. `kept` multiplies the weights, as dropout does."""
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    scores = q @ k.mT / math.sqrt(q.shape[3])
    scores = softcap * torch.tanh(scores / softcap) if softcap else scores
    scores = scores if bias is None else scores + bias
    seen, own = torch.ones(scores.shape[2:], dtype=torch.bool), k.shape[2] - q.shape[2]
    seen = seen.tril(own) if causal else seen
    seen = seen.triu(own - window[0]) if window[0] >= 0 else seen
    seen = seen.tril(own + window[1]) if window[1] >= 0 else seen
    seen = (seen if mask is None else seen & mask) & (scores > -math.inf)
    # In place of a sink, a logit too small to count keeps a query with no key from giving NaN.
    extra = torch.full((1,), -1e30) if sinks is None else sinks
    extra = extra[:, None, None].expand(*scores.shape[:3], 1)
    logits = torch.cat([scores.masked_fill(~seen, -math.inf), extra], 3)
    lse = logits.logsumexp(3)
    return (logits.softmax(3)[..., :-1] * kept) @ v, lse.masked_fill(lse < -1e29, -math.inf)


def varlen_attention(q, k, v, cu_seqlens_q, cu_seqlens_k, **options):
    results = []
    for queries, keys in zip(*map(itertools.pairwise, (cu_seqlens_q, cu_seqlens_k)), strict=True):
        parts = q[slice(*queries)], k[slice(*keys)], v[slice(*keys)]
        results.append(attention(*(x.transpose(0, 1)[None] for x in parts), **options))
    return [torch.cat(each, 2)[0].transpose(0, 1) for each in zip(*results, strict=True)]


def with_gradients(function, arguments, convert=torch.clone, through_lse=False, constant=()):
    """`out`, `lse`, and the gradient of each floating-point argument, in float64 on the CPU."""
    given = {n: convert(x) if torch.is_tensor(x) else x for n, x in arguments.items()}
    leaves = [
        x.requires_grad_()
        for name, x in given.items()
        if torch.is_tensor(x) and x.is_floating_point() and name not in constant
    ]
    results = function(**given)
    used, generator = results[: 1 + through_lse], torch.Generator().manual_seed(1)
    # Half precision holds these exactly.
    seeds = [(torch.randint(-8, 9, y.shape, generator=generator) / 8).to(y) for y in used]
    found = *results, *torch.autograd.grad(used, leaves, seeds)
    return [each.detach().cpu().double() for each in found]


def exactly(function, arguments, **options):
    def widened(x):
        return x.to(torch.float64 if x.is_floating_point() else x.dtype, copy=True)

    return with_gradients(function, arguments, widened, **options)


def assert_near(found, expected, tolerance):
    """`tolerance` is relative to the largest element of each tensor."""
    for ours, exact in zip(found, expected, strict=True):
        largest = max(exact.nan_to_num(neginf=0).abs().max().item(), 1)
        torch.testing.assert_close(ours, exact, rtol=0, atol=tolerance * largest)


def operands(queries, keys, dtype=torch.float32, batch=2, heads=(4, 2), width=32):
    """`q`, `k` and `v`, as the transposed views that a model passes."""
    torch.manual_seed(0)
    sizes = {"q": (queries, heads[0]), "k": (keys, heads[1]), "v": (keys, heads[1])}
    return {n: torch.randn(batch, *x, width).to(dtype).transpose(1, 2) for n, x in sizes.items()}


def packed(queries, keys, dtype=torch.float32):
    """The arguments of `varlen_attention`, for sequences of these lengths."""
    tensors = operands(sum(queries), sum(keys), dtype, batch=1)
    totals = {"cu_seqlens_q": queries, "cu_seqlens_k": keys}
    found = {name: [0, *itertools.accumulate(each)] for name, each in totals.items()}
    return {name: x[0].transpose(0, 1) for name, x in tensors.items()} | found


def kept_weights(attend, arguments, convert=torch.clone):
    """Which weights `attend` keeps. It must set the same seed on each call."""
    q, k = arguments["q"], arguments["k"]
    keys, width = k.shape[2:]
    blocks = torch.eye(keys, -(-keys // width) * width, dtype=k.dtype).split(width, 1)
    # With equal scores, and columns of an identity matrix as values, the result is the weights.
    weights = [
        attend(q=convert(q * 0), k=convert(k), v=convert(each.expand(*k.shape[:2], -1, -1)))[0]
        for each in blocks
    ]
    return torch.cat([each.cpu() for each in weights], 3)[..., :keys] != 0
