"""Tiny random transformers models, and comparisons of a patched one with its stock twin."""

import copy
import functools

import torch
import transformers

from unified_ops.integrations.transformers import patch

VOCABULARY, TOKENS, PAD = 61, 12, 0
_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "pad_token_id": PAD,
    "bos_token_id": 1,
    "eos_token_id": None,
}
_DECODER = {**_SIZES, "num_key_value_heads": 2, "head_dim": 16}
_LOCAL = {**_DECODER, "sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
_EXPERTS = {"num_experts_per_tok": 2, "output_router_logits": True, "router_aux_loss_coef": 0.1}
# The caps and limits are low, so that they change the results.
_GEMMA = {**_LOCAL, "query_pre_attn_scalar": 9, "final_logit_softcapping": 3.0}
MODELS = {
    "llama": ("LlamaForCausalLM", {**_DECODER, "tie_word_embeddings": True}),
    "mistral": ("MistralForCausalLM", {**_DECODER, "sliding_window": 5}),
    "qwen2": ("Qwen2ForCausalLM", {**_LOCAL, "use_sliding_window": True}),
    "qwen3": ("Qwen3ForCausalLM", _DECODER),
    "qwen3_moe": (
        "Qwen3MoeForCausalLM",
        {**_DECODER, **_EXPERTS, "num_experts": 4, "moe_intermediate_size": 16},
    ),
    "mixtral": ("MixtralForCausalLM", {**_DECODER, **_EXPERTS, "num_local_experts": 4}),
    "deepseek_v3": (
        "DeepseekV3ForCausalLM",
        {
            **_SIZES,
            "num_key_value_heads": 4,
            "first_k_dense_replace": 1,
            "moe_intermediate_size": 16,
            "n_routed_experts": 12,
            "n_group": 4,
            "topk_group": 2,
            "num_experts_per_tok": 3,
            "q_lora_rank": 24,
            "kv_lora_rank": 16,
            "qk_rope_head_dim": 8,
            "qk_nope_head_dim": 16,
            "v_head_dim": 12,
        },
    ),
    "gemma2": ("Gemma2ForCausalLM", {**_GEMMA, "attn_logit_softcapping": 2.0}),
    "gemma3": ("Gemma3ForCausalLM", _GEMMA),
    "gpt_oss": (
        "GptOssForCausalLM",
        {**_LOCAL, **_EXPERTS, "num_local_experts": 4, "swiglu_limit": 1.5},
    ),
    "bert": (
        "BertForMaskedLM",
        {**_SIZES, "hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0},
    ),
    "t5": (
        "T5ForConditionalGeneration",
        {
            "vocab_size": VOCABULARY,
            "d_model": 32,
            "d_kv": 8,
            "d_ff": 48,
            "num_layers": 2,
            "num_heads": 4,
            "dropout_rate": 0.0,
            "feed_forward_proj": "gated-gelu",
            "decoder_start_token_id": PAD,
            "eos_token_id": None,
        },
    ),
}
DECODERS = [name for name in MODELS if name not in ("bert", "t5")]


def build(name, kind=None, **changes):
    """A new model. Every weight is random, since a gain of 1 or a bias of 0 would hide faults."""
    default, options = MODELS[name]
    kind = getattr(transformers, kind or default) if not isinstance(kind, type) else kind
    torch.manual_seed(0)
    model = kind(kind.config_class(**{**options, **changes}))
    with torch.no_grad():
        for key, value in model.state_dict().items():
            is_gain = value.ndim == 1 and "norm" in key.lower() and key.endswith("weight")
            value.normal_(float(is_gain and "gemma" not in name), 0.15)
    return model


@functools.cache
def _template(name):
    return build(name)


def twins(name, fused_loss=False, **changes):
    """A stock model, and a patched copy of it."""
    stock = build(name, **changes) if changes else copy.deepcopy(_template(name))
    ours = copy.deepcopy(stock)
    patch(ours, fused_loss)
    return stock, ours


def batch(seed=0, rows=2, tokens=TOKENS, padding=None):
    """Arguments for a model. With `padding` "left" or "right", the last row has 4 pad tokens."""
    generator = torch.Generator().manual_seed(seed)
    ids = torch.randint(2, VOCABULARY, (rows, tokens), generator=generator)
    labels = ids.clone()
    labels[0, 3] = -100
    if padding is None:
        return {"input_ids": ids, "labels": labels}
    mask = torch.ones_like(ids)
    # On the left, the first real token would be predicted from a pad token.
    pads, ignored = (slice(4), slice(5)) if padding == "left" else (slice(-4, None),) * 2
    mask[-1, pads], ids[-1, pads], labels[-1, ignored] = 0, PAD, -100
    return {"input_ids": ids, "attention_mask": mask, "labels": labels}


def loss_and_gradients(model, arguments, call=None):
    model.zero_grad()
    loss = (model if call is None else call)(**arguments).loss
    loss.backward()
    return {"loss": loss.detach(), **{name: each.grad for name, each in model.named_parameters()}}


def assert_same_training(stock, ours, arguments, call=None):
    expected = loss_and_gradients(stock, arguments)
    actual = loss_and_gradients(ours, arguments, call)
    assert expected["loss"].isfinite()
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=2e-5, check_device=False)


def train(model, steps, autocast=None, learning_rate=1e-3):
    """The losses of AdamW on three batches in turn."""
    optimizer, losses = torch.optim.AdamW(model.parameters(), learning_rate), []
    for step in range(steps):
        arguments = {key: each.to(model.device) for key, each in batch(step % 3, 4).items()}
        with torch.autocast(model.device.type, autocast, enabled=autocast is not None):
            loss = model(**arguments).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses)
