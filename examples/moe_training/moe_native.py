"""The operators that the model uses, in a framework's own ops: what its losses are held against."""

from types import SimpleNamespace


def native_ops(framework):
    """A stand-in for the facade of `framework`. The statistics, which the model drops, are None."""

    def rms_norm(x, gamma):
        return x * ((x * x).mean(-1).unsqueeze(-1) + 1e-6).rsqrt() * gamma, None

    def add_rms_norm(x, residual, gamma):
        total = x + residual
        return rms_norm(total, gamma)[0], None, total

    def rotary_embedding(x, cos, sin):
        first, second = x.chunk(2, -1)
        return x * cos + framework.concat([-second, first], -1) * sin

    def attention(q, k, v, causal):
        return framework.attention(q, k, v, causal), None

    def swiglu(x):
        gate, up = x.chunk(2, -1)
        return framework.silu(gate) * up

    def moe_gating_topk(logits, k):
        return framework.softmax(logits, -1).topk(k)

    def moe_permute(tokens, experts):
        order = framework.argsort(experts.reshape((-1,)))
        return framework.take(tokens, order // experts.shape[1]), framework.argsort(order)

    def moe_unpermute(permuted, rows, weights):
        copies = framework.take(permuted, rows).reshape((*weights.shape, -1))
        return (copies * weights.unsqueeze(2)).sum(1)

    functions = (rms_norm, add_rms_norm, rotary_embedding, attention, swiglu)
    functions += (moe_gating_topk, moe_permute, moe_unpermute)
    return SimpleNamespace(**{function.__name__: function for function in functions})
