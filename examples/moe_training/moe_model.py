"""A small mixture-of-experts transformer and its data, written once for the three frameworks."""

import numpy as np

VOCABULARY, LENGTH, WIDTH = 32, 16, 32
HEADS, KEY_HEADS, HEAD_WIDTH = 4, 2, 8
EXPERTS, CHOSEN, EXPERT_WIDTH = 4, 2, 16


def batches(count, size=8, seed=0):
    """Pairs of (tokens, next tokens). Each row counts in a step that only its past gives away."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        first, step = rng.integers(0, VOCABULARY, (size, 1)), rng.integers(1, 4, (size, 1))
        rows = (first + step * np.arange(LENGTH + 1)) % VOCABULARY
        yield rows[:, :-1].copy(), rows[:, 1:].copy()


def build_model(framework, ops, layers=2, seed=0):
    """A module of `framework` (one of the moe_*.py beside this file) that computes the loss.

    `ops` is that framework's facade, or the same operators from `moe_native.native_ops`.
    """
    rng = np.random.default_rng(seed)

    def weight(*shape):
        return framework.parameter(rng.normal(0, shape[-2] ** -0.5, shape).astype(np.float32))

    def gain():
        return framework.parameter(np.ones(WIDTH, np.float32))

    attention, experts = _attention(framework, ops, weight), _experts(framework, ops, weight)

    class Block(framework.Module):
        def __init__(self):
            super().__init__()
            self.attention_norm, self.attention = gain(), attention()
            self.experts_norm, self.experts = gain(), experts()

        def forward(self, x):
            attended = self.attention(ops.rms_norm(x, self.attention_norm)[0])
            normed, _, x = ops.add_rms_norm(attended, x, self.experts_norm)
            return x + self.experts(normed)

        construct = forward  # MindSpore's name for it.

    class Transformer(framework.Module):
        def __init__(self):
            super().__init__()
            self.embedding = weight(VOCABULARY, WIDTH)
            self.blocks = framework.ModuleList([Block() for _ in range(layers)])
            self.norm, self.head = gain(), weight(WIDTH, VOCABULARY)

        def forward(self, tokens, targets):
            x = framework.take(self.embedding, tokens.reshape((-1,)))
            for block in self.blocks:
                x = block(x)
            logits = ops.rms_norm(x, self.norm)[0] @ self.head
            return framework.cross_entropy(logits, targets.reshape((-1,)))

        construct = forward

    return Transformer()


def _attention(framework, ops, weight):
    frequencies = 100.0 ** (-np.arange(0, HEAD_WIDTH, 2) / HEAD_WIDTH)
    angles = np.tile(np.outer(np.arange(LENGTH), frequencies), 2).astype(np.float32)

    def split_heads(x, heads):
        return framework.swap_heads(x.reshape((-1, LENGTH, heads, HEAD_WIDTH)))

    class Attention(framework.Module):
        def __init__(self):
            super().__init__()
            self.query = weight(WIDTH, HEADS * HEAD_WIDTH)
            self.key = weight(WIDTH, KEY_HEADS * HEAD_WIDTH)
            self.value = weight(WIDTH, KEY_HEADS * HEAD_WIDTH)
            self.out = weight(HEADS * HEAD_WIDTH, WIDTH)
            self.cos, self.sin = framework.tensor(np.cos(angles)), framework.tensor(np.sin(angles))

        def forward(self, x):
            q = ops.rotary_embedding(split_heads(x @ self.query, HEADS), self.cos, self.sin)
            k = ops.rotary_embedding(split_heads(x @ self.key, KEY_HEADS), self.cos, self.sin)
            out, _ = ops.attention(q, k, split_heads(x @ self.value, KEY_HEADS), causal=True)
            return framework.swap_heads(out).reshape((-1, HEADS * HEAD_WIDTH)) @ self.out

        construct = forward

    return Attention


def _experts(framework, ops, weight):
    def grouped_matmul(x, weights, owners):
        # Each row fetches its expert's matrix, so that no shape depends on the routing.
        return (x.unsqueeze(1) @ framework.take(weights, owners)).squeeze(1)

    class Experts(framework.Module):
        def __init__(self):
            super().__init__()
            self.router = weight(WIDTH, EXPERTS)
            self.gate_up = weight(EXPERTS, WIDTH, 2 * EXPERT_WIDTH)
            self.down = weight(EXPERTS, EXPERT_WIDTH, WIDTH)

        def forward(self, x):
            weights, experts = ops.moe_gating_topk(x @ self.router, CHOSEN)
            permuted, rows = ops.moe_permute(x, experts)
            owners = framework.take(experts.reshape((-1,)), framework.argsort(rows))
            hidden = ops.swiglu(grouped_matmul(permuted, self.gate_up, owners))
            return ops.moe_unpermute(grouped_matmul(hidden, self.down, owners), rows, weights)

        construct = forward

    return Experts
