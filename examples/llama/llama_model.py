"""One step of a Llama, Qwen3 or Qwen3-MoE model, written once for the three frameworks."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from llama_weights import Weights


class Batch(NamedTuple):
    """The new tokens of several sequences, packed one after the other."""

    tokens: np.ndarray
    positions: np.ndarray
    slots: np.ndarray  # Where each token's key and value go in the cache.
    block_table: np.ndarray  # For each sequence, its blocks of the cache.
    starts: list[int]  # Where each sequence starts in `tokens`, and then the total.
    lengths: list[int]  # The length of each sequence, including its new tokens.


class Model:
    def __init__(self, framework, folder, weights="float32"):
        self.framework, self.ops = framework, framework.ops
        config = json.loads(Path(folder, "config.json").read_text(encoding="utf-8"))
        self.eps, self.vocabulary = config["rms_norm_eps"], config["vocab_size"]
        self.heads, self.key_heads = config["num_attention_heads"], config["num_key_value_heads"]
        self.width = config.get("head_dim") or config["hidden_size"] // self.heads
        self.frequencies = _rotary_frequencies(config, self.width)
        if config.get("sliding_window") and config.get("use_sliding_window", True):
            raise ValueError("the model uses a sliding window, which this example does not support")

        stored = self.weights = Weights(framework, folder, weights)
        self.embedding = stored.take("model.embed_tokens")
        head = stored.take("lm_head") if "lm_head" in stored else self.embedding
        # Errors in the last product go straight into the logits, so it keeps 8 bits, as in
        # llama.cpp.
        self.head = stored.linear(head, "int8" if weights == "int4" else weights)
        names = [f"model.layers.{index}" for index in range(config["num_hidden_layers"])]
        norms = [*(f"{name}.input_layernorm" for name in names), "model.norm"]
        self.first_norm = stored.tensor(stored.take(norms[0]))
        self.layers = [
            _Layer(stored, config, name, next_norm)
            for name, next_norm in zip(names, norms[1:], strict=True)
        ]
        stored.check_all_taken()

    def new_cache(self, blocks, block_size):
        """The keys and the values of each layer."""
        shape = blocks, block_size, self.key_heads, self.width
        return [[self.weights.tensor(np.zeros(shape)) for _ in "kv"] for _ in self.layers]

    def forward(self, batch, cache):
        """The last hidden state of each token. Their keys and values go into `cache`."""
        ops, split, eps = self.ops, self.framework.split, self.eps
        slots, table = self.framework.tensor(batch.slots), self.framework.tensor(batch.block_table)
        angles = np.tile(np.outer(batch.positions, self.frequencies), 2)[:, None]
        cos, sin = self.weights.tensor(np.cos(angles)), self.weights.tensor(np.sin(angles))
        count, parts = len(batch.tokens), [self.heads, self.key_heads, self.key_heads]
        by_head, by_token = (count, -1, self.width), (count, -1)

        total = self.weights.tensor(self.embedding[batch.tokens])
        x, _ = ops.rms_norm(total, self.first_norm, eps)
        for layer, (keys, values) in zip(self.layers, cache, strict=True):
            q, k, v = split(layer.qkv(x).reshape(by_head), parts)
            if layer.head_norms:
                q, k = (
                    ops.rms_norm(*pair, eps)[0]
                    for pair in zip((q, k), layer.head_norms, strict=True)
                )
            q, k = ops.rotary_embedding(q, cos, sin), ops.rotary_embedding(k, cos, sin)
            ops.scatter_kv_cache(k, v, keys, values, slots)
            x, _ = ops.paged_attention(q, keys, values, table, batch.starts, batch.lengths)
            x, _, total = ops.add_rms_norm(
                layer.out(x.reshape(by_token)), total, layer.mlp_norm, eps
            )
            x, _, total = ops.add_rms_norm(layer.mlp(x), total, layer.next_norm, eps)
        return x

    def logits(self, hidden):
        """A row of float32 scores over the vocabulary for each row of `hidden`."""
        return self.framework.cast(self.head(hidden), "float32")


class _Layer:
    def __init__(self, stored, config, name, next_norm):
        attention = f"{name}.self_attn"
        self.qkv = stored.linear(stored.take(*(f"{attention}.{part}_proj" for part in "qkv")))
        self.out = stored.linear(stored.take(f"{attention}.o_proj"))
        norms = [norm for part in "qk" if (norm := f"{attention}.{part}_norm") in stored]
        self.head_norms = [stored.tensor(stored.take(norm)) for norm in norms]
        self.mlp_norm = stored.tensor(stored.take(f"{name}.post_attention_layernorm"))
        self.next_norm = stored.tensor(stored.take(next_norm))
        mlp = f"{name}.mlp"
        self.mlp = _mixture(stored, config, mlp) if f"{mlp}.gate" in stored else _dense(stored, mlp)


def _dense(stored, name):
    gate_up = stored.linear(stored.take(f"{name}.gate_proj", f"{name}.up_proj"))
    down, swiglu = stored.linear(stored.take(f"{name}.down_proj")), stored.ops.swiglu
    return lambda x: down(swiglu(gate_up(x)))


def _mixture(stored, config, name):
    ops, chosen = stored.ops, config["num_experts_per_tok"]
    gate = stored.take(f"{name}.gate")
    count, router = len(gate), stored.linear(gate, stored.dtype)
    names = [f"{name}.experts.{index}" for index in range(count)]
    experts = stored.experts(
        np.stack([stored.take(f"{each}.gate_proj", f"{each}.up_proj") for each in names]),
        np.stack([stored.take(f"{each}.down_proj") for each in names]),
    )

    def mixture(x):
        weights, routes = ops.moe_route(router(x), chosen, renormalize=config["norm_topk_prob"])
        grouped, rows, offsets = ops.moe_group(x, routes, count)
        return ops.moe_unpermute(experts(grouped, offsets), rows, weights)

    return mixture


def _rotary_frequencies(config, width):
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if rope.get("rope_type", rope.get("type", "default")) != "default":
        raise ValueError(
            f"the model uses a scaled rotary embedding, which this example does not support: {rope}"
        )
    theta = rope.get("rope_theta") or config["rope_theta"]
    return theta ** (-np.arange(0, width, 2) / width)
