"""A small mixture-of-experts transformer and its data, written once for the three frameworks."""

import numpy as np

VOCABULARY, LENGTH, WIDTH = 32, 16, 32
HEADS, KEY_HEADS, HEAD_WIDTH = 4, 2, 8
EXPERTS, CHOSEN, EXPERT_WIDTH = 4, 2, 16
# Each row of a batch is cut into documents of these lengths. A token attends only to its own.
DOCUMENTS = (10, 6)


def batches(count, size=8, seed=0):
    """Pairs of (tokens, next tokens), each `[size, LENGTH]`.

    A row counts up in steps of 1, 2 or 3, so the model needs earlier tokens to predict the next.
    """
    rng = np.random.default_rng(seed)
    for _ in range(count):
        first, step = rng.integers(0, VOCABULARY, (size, 1)), rng.integers(1, 4, (size, 1))
        rows = (first + step * np.arange(LENGTH + 1)) % VOCABULARY
        yield rows[:, :-1].copy(), rows[:, 1:].copy()


def build_model(framework, ops, layers=2, seed=0):
    """A module of `framework` (one of the moe_*.py beside this file) that computes the loss.

    `ops` is that framework's facade, such as `unified_ops.torch`. For the native twin, it is the
    result of `moe_native.native_ops`.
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
            self.norm, self.head = gain(), weight(VOCABULARY, WIDTH)

        def forward(self, tokens, targets):
            x = framework.take(self.embedding, tokens.reshape((-1,)))
            for block in self.blocks:
                x = block(x)
            x = ops.rms_norm(x, self.norm)[0]
            return ops.linear_cross_entropy(x, self.head, targets.reshape((-1,)))[0].mean()

        construct = forward

    return Transformer()


def _attention(framework, ops, weight):
    frequencies = 100.0 ** (-np.arange(0, HEAD_WIDTH, 2) / HEAD_WIDTH)
    positions = np.concatenate([np.arange(length) for length in DOCUMENTS])
    angles = np.tile(np.outer(positions, frequencies), 2).astype(np.float32)[:, None]

    def rotated(x, heads, cos, sin):
        rows = x.reshape((-1, LENGTH, heads, HEAD_WIDTH))
        return ops.rotary_embedding(rows, cos, sin).reshape((-1, heads, HEAD_WIDTH))

    class Attention(framework.Module):
        def __init__(self):
            super().__init__()
            self.query = weight(WIDTH, HEADS * HEAD_WIDTH)
            self.key = weight(WIDTH, KEY_HEADS * HEAD_WIDTH)
            self.value = weight(WIDTH, KEY_HEADS * HEAD_WIDTH)
            self.out = weight(HEADS * HEAD_WIDTH, WIDTH)
            self.cos, self.sin = framework.tensor(np.cos(angles)), framework.tensor(np.sin(angles))

        def forward(self, x):
            q = rotated(x @ self.query, HEADS, self.cos, self.sin)
            k = rotated(x @ self.key, KEY_HEADS, self.cos, self.sin)
            v = (x @ self.value).reshape((-1, KEY_HEADS, HEAD_WIDTH))
            bounds = [0]  # Where each document begins, and then where the last one ends.
            for length in DOCUMENTS * (x.shape[0] // LENGTH):
                bounds.append(bounds[-1] + length)
            out, _ = ops.varlen_attention(q, k, v, bounds, bounds, causal=True)
            return out.reshape((-1, HEADS * HEAD_WIDTH)) @ self.out

        construct = forward

    return Attention


def _experts(framework, ops, weight):
    class Experts(framework.Module):
        def __init__(self):
            super().__init__()
            self.router = weight(WIDTH, EXPERTS)
            self.gate = weight(EXPERTS, WIDTH, EXPERT_WIDTH)
            self.up = weight(EXPERTS, WIDTH, EXPERT_WIDTH)
            self.down = weight(EXPERTS, EXPERT_WIDTH, WIDTH)

        def forward(self, x):
            weights, experts = ops.moe_route(x @ self.router, CHOSEN)
            # One copy of each token for each of its experts, sorted by expert.
            copies, rows, offsets = ops.moe_group(x, experts, EXPERTS)
            gate = ops.grouped_matmul(copies, self.gate, offsets)
            up = ops.grouped_matmul(copies, self.up, offsets)
            answers = ops.grouped_matmul(ops.gated_activation(gate, up), self.down, offsets)
            return ops.moe_unpermute(answers, rows, weights)

        construct = forward

    return Experts
