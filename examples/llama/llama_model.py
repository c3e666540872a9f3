"""A Llama forward pass with a KV cache, written once for PyTorch, MindSpore and PaddlePaddle."""

import json
from pathlib import Path

import ml_dtypes  # noqa: F401  # Gives NumPy the bfloat16 that most checkpoints are stored in.
import numpy as np
from safetensors.numpy import load_file


class Llama:
    """A checkpoint in the layout of the transformers library, in float32, for one sequence."""

    def __init__(self, framework, folder, capacity=512):
        self.framework, self.ops, self.capacity = framework, framework.ops, capacity
        config = json.loads(Path(folder, "config.json").read_text())
        self.eps = config["rms_norm_eps"]
        self.heads, self.key_heads = config["num_attention_heads"], config["num_key_value_heads"]
        self.width = config.get("head_dim") or config["hidden_size"] // self.heads
        self.cos, self.sin = _rotary_tables(config, self.width, capacity)

        stored = load_file(Path(folder, "model.safetensors"))

        def weight(*names):
            parts = [stored[f"{name}.weight"] for name in names]
            return framework.tensor(np.concatenate(parts, dtype=np.float32))

        self.embedding = weight("model.embed_tokens")
        self.head = self.embedding if config["tie_word_embeddings"] else weight("lm_head")
        self.final_norm = weight("model.norm")
        self.layers = [
            self._layer(weight, f"model.layers.{index}")
            for index in range(config["num_hidden_layers"])
        ]

    def _layer(self, weight, name):
        # One block holds the whole sequence, so a token's slot is its position.
        cache = (1, self.capacity, self.key_heads, self.width)
        return {
            "attention_norm": weight(f"{name}.input_layernorm"),
            "qkv": weight(*(f"{name}.self_attn.{part}_proj" for part in "qkv")),
            "out": weight(f"{name}.self_attn.o_proj"),
            "mlp_norm": weight(f"{name}.post_attention_layernorm"),
            "gate_up": weight(f"{name}.mlp.gate_proj", f"{name}.mlp.up_proj"),
            "down": weight(f"{name}.mlp.down_proj"),
            "keys": self.framework.tensor(np.zeros(cache, np.float32)),
            "values": self.framework.tensor(np.zeros(cache, np.float32)),
        }

    def forward(self, tokens, start=0):
        """The last hidden states of `tokens`, which follow the `start` tokens in the cache."""
        ops, tensor, linear = self.ops, self.framework.tensor, self.framework.linear
        end = start + len(tokens)
        if end > self.capacity:
            raise ValueError(f"{end} tokens do not fit in a cache with room for {self.capacity}")
        slots = tensor(np.arange(start, end))
        cos, sin = tensor(self.cos[start:end]), tensor(self.sin[start:end])

        total = self.embedding[tensor(np.array(tokens))]
        x, _ = ops.rms_norm(total, self.layers[0]["attention_norm"], self.eps)
        next_norms = [layer["attention_norm"] for layer in self.layers[1:]] + [self.final_norm]
        for layer, next_norm in zip(self.layers, next_norms, strict=True):
            x = self._attend(layer, x, cos, sin, slots, end)
            x, _, total = ops.add_rms_norm(x, total, layer["mlp_norm"], self.eps)
            x = linear(ops.swiglu(linear(x, layer["gate_up"])), layer["down"])
            x, _, total = ops.add_rms_norm(x, total, next_norm, self.eps)
        return x

    def _attend(self, layer, x, cos, sin, slots, end):
        ops, linear, swap = self.ops, self.framework.linear, self.framework.swap_heads
        count, first_value = x.shape[0], self.heads + self.key_heads
        qkv = linear(x, layer["qkv"]).reshape((count, -1, self.width))
        qk = ops.rotary_embedding(qkv[:, :first_value], cos, sin)
        q, k, v = qk[:, : self.heads], qk[:, self.heads :], qkv[:, first_value:]
        ops.scatter_kv_cache(k, v, layer["keys"], layer["values"], slots)
        keys, values = layer["keys"][:, :end], layer["values"][:, :end]
        out, _ = ops.attention(swap(q[None]), swap(keys), swap(values), causal=True)
        return linear(swap(out).reshape((count, -1)), layer["out"])

    def logits(self, hidden):
        """A NumPy array with a row of scores over the vocabulary for each row of `hidden`."""
        return self.framework.linear(hidden, self.head).numpy()

    def generate(self, prompt):
        """Yield the likeliest next token, again and again, until the cache is full."""
        tokens, start = prompt, 0
        while True:
            token = int(self.logits(self.forward(tokens, start)[-1:]).argmax())
            yield token
            tokens, start = [token], start + len(tokens)
            if start == self.capacity:
                return


def _rotary_tables(config, width, positions):
    """cos and sin, shaped [positions, 1, width]."""
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if rope.get("rope_type", rope.get("type", "default")) != "default":
        raise ValueError(
            f"this example has no scaled rotary embedding, but the model asks for {rope}"
        )
    theta = rope.get("rope_theta") or config["rope_theta"]
    angles = np.outer(np.arange(positions), theta ** (-np.arange(0, width, 2) / width))
    angles = np.tile(angles, 2)[:, None]
    return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
