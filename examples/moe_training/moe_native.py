"""The model's operators written in a framework's own ops. They make the model's native twin."""

from types import SimpleNamespace

import numpy as np


def native_ops(framework):
    """Replaces the facade of `framework`. Results that the model does not use are None."""

    def rms_norm(x, gamma):
        return x * ((x * x).mean(-1).unsqueeze(-1) + 1e-6).rsqrt() * gamma, None

    def add_rms_norm(x, residual, gamma):
        total = x + residual
        return rms_norm(total, gamma)[0], None, total

    def rotary_embedding(x, cos, sin):
        first, second = x.chunk(2, -1)
        return x * cos + framework.concat([-second, first], -1) * sin

    def varlen_attention(q, k, v, cu_seqlens_q, cu_seqlens_k, causal):
        """All documents as one sequence, with a mask that keeps them apart."""
        assert causal and cu_seqlens_q == cu_seqlens_k
        documents = np.repeat(np.arange(len(cu_seqlens_q) - 1), np.diff(cu_seqlens_q))
        allowed = np.tril(documents[:, None] == documents)
        bias = framework.tensor(np.where(allowed, 0, -1e9).astype(np.float32))
        q, k, v = (framework.swap_heads(each.unsqueeze(0)) for each in (q, k, v))
        return framework.swap_heads(framework.attention(q, k, v, bias)), None

    def gated_activation(gate, up):
        return framework.silu(gate) * up

    def moe_route(logits, k):
        top, experts = logits.topk(k)
        return framework.softmax(top, -1), experts

    def moe_group(tokens, experts, num_experts):
        order = framework.argsort(experts.reshape((-1,)))
        offsets = np.bincount(np.ravel(experts.tolist()), minlength=num_experts).cumsum().tolist()
        return framework.take(tokens, order // experts.shape[1]), framework.argsort(order), offsets

    def grouped_matmul(x, weight, offsets):
        groups = enumerate(zip([0, *offsets], offsets, strict=False))
        return framework.concat([x[a:b] @ weight[e] for e, (a, b) in groups if a < b], 0)

    def moe_unpermute(permuted, rows, weights):
        copies = framework.take(permuted, rows).reshape((*weights.shape, -1))
        return (copies * weights.unsqueeze(2)).sum(1)

    def linear_cross_entropy(x, weight, target):
        return framework.cross_entropy(x @ weight.T, target, reduction="none"), None

    functions = (rms_norm, add_rms_norm, rotary_embedding, varlen_attention, gated_activation)
    functions += (moe_route, moe_group, grouped_matmul, moe_unpermute, linear_cross_entropy)
    return SimpleNamespace(**{function.__name__: function for function in functions})
