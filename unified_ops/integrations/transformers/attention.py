"""Attention, through transformers' registries of attention functions and masks."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

import unified_ops.torch as ops

from . import forwards, internals
from .masks import UNLIMITED, Pattern, create_mask
from .plan import PREFIX, Plan
from .source import LeftAlone, home_of, names_in_forward, require_known, undecorated

# The others, such as FlashAttention, follow other rules for packed batches.
_REPLACEABLE = ("sdpa", "eager")
# Each family's `eager_attention_forward`, which defines what its attention computes. The layers of
# these families pass the mask on without reading it, so it need not be a tensor.
_FAMILIES = {
    "bert": "87b0dc4a30a2",
    "deepseek_v3": "a4d5cc233337",
    "gemma2": "4946c0f86bf6",
    "gemma3": "4946c0f86bf6",
    "gpt_oss": "e73bd6d85e99",
    "llama": "a4d5cc233337",
    "mistral": "a4d5cc233337",
    "mixtral": "a4d5cc233337",
    "qwen2": "a4d5cc233337",
    "qwen3": "a4d5cc233337",
    "qwen3_moe": "a4d5cc233337",
    "t5": "4747f2bf40bf",
}
_KNOWN = {f"transformers.models.{name}.modeling_{name}": each for name, each in _FAMILIES.items()}
# The attributes under which those families keep the modules that get the mask.
_GET_THE_MASK = {
    *("layers", "self_attn"),
    *("encoder", "layer", "attention", "crossattention", "self"),
    *("block", "SelfAttention", "EncDecAttention"),
}


def attend(
    replaced: str,
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Pattern | Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    """Takes [batch, heads, tokens, width], and returns [batch, tokens, heads, width]."""
    if kwargs.get("output_attentions"):
        raise ValueError(
            "'output_attentions' is True, but a patched model never holds the attention weights. "
            "Call unpatch(model) first."
        )
    bias, mask, causal, window, documents = position_bias, None, False, UNLIMITED, None
    if isinstance(attention_mask, Pattern):
        causal, window = attention_mask.causal, attention_mask.window
        mask, documents = attention_mask.keys, attention_mask.documents
        if mask is None and documents is None and _has_no_extras(s_aux, bias, dropout):
            documents = _rows_as_documents(query, key)
    elif attention_mask is None:
        # With no mask, sdpa follows the layer's `is_causal`, and eager attention hides nothing.
        is_causal = module.is_causal if kwargs.get("is_causal") is None else kwargs["is_causal"]
        if replaced == "sdpa" and is_causal and query.shape[2] > 1:
            mask = query.new_ones(query.shape[2], key.shape[2], dtype=torch.bool).tril()
    elif attention_mask.dtype == torch.bool:
        mask = attention_mask
    else:
        mask = attention_mask > torch.finfo(attention_mask.dtype).min
        bias = attention_mask if bias is None else bias + attention_mask
    options: dict[str, Any] = {"causal": causal, "window": window}
    options.update(scale=scaling, softcap=softcap or 0.0)
    if documents is not None and _has_no_extras(s_aux, bias, dropout):
        q, k, v = (each.transpose(1, 2).flatten(0, 1) for each in (query, key, value))
        out = ops.varlen_attention(q, k, v, documents, documents, **options)[0]
        return out.unflatten(0, (query.shape[0], -1)), None
    options.update(sinks=_beside(query, s_aux), dropout=dropout)
    if documents is not None:
        return _each_document(query, key, value, _beside(query, bias), documents, options), None
    mask = None if mask is None else mask.to(query.device)
    out = ops.attention(query, key, value, mask, bias=_beside(query, bias), **options)[0]
    return out.transpose(1, 2).contiguous(), None


def _has_no_extras(sinks: Tensor | None, bias: Tensor | None, dropout: float) -> bool:
    return sinks is None and bias is None and not dropout


def _rows_as_documents(query: Tensor, key: Tensor) -> list[int] | None:
    """For training on the CPU, treat each row as a document.

    `varlen_attention` gives its result in the layout that the next layer takes. With `attention`,
    the backward would keep both the result and a transposed copy of it.
    """
    if torch.compiler.is_compiling() or not query.requires_grad or query.device.type != "cpu":
        return None
    rows, _, tokens, _ = query.shape
    return [row * tokens for row in range(rows + 1)] if key.shape[2] == tokens else None


def _beside(query: Tensor, term: Tensor | None) -> Tensor | None:
    """A bias or the sinks, in a dtype that `attention` takes."""
    if term is None or term.dtype == query.dtype:
        return term
    return term.to(torch.promote_types(query.dtype, torch.float32))


def _each_document(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    documents: list[int],
    options: dict[str, Any],
) -> Tensor:
    """Packed attention with an option that `varlen_attention` lacks, such as sinks or dropout."""
    if bias is not None:
        raise ValueError("A patched model does not take 'position_bias' with a packed batch.")
    lengths = [end - start for start, end in itertools.pairwise(documents)]
    parts = (each.transpose(1, 2).flatten(0, 1).split(lengths) for each in (query, key, value))
    outs = [
        ops.attention(*(each.transpose(0, 1)[None] for each in operands), **options)[0][0]
        for operands in zip(*parts, strict=True)
    ]
    return torch.cat([each.transpose(0, 1) for each in outs]).unflatten(0, (query.shape[0], -1))


for _each in _REPLACEABLE:
    AttentionInterface.register(PREFIX + _each, functools.partial(attend, _each))
    AttentionMaskInterface.register(PREFIX + _each, create_mask)


def _uses_registry(module: nn.Module) -> bool:
    return "ALL_ATTENTION_FUNCTIONS" in names_in_forward(module)


def _known_layers(name: str, module: nn.Module) -> Iterator[str]:
    """The attention layers that get a mask from `module`. Every module on the way must be known."""
    try:
        forward = undecorated(forwards.class_forward(module))
    except LeftAlone as reason:
        raise LeftAlone(f"the mask passes through {name or 'the model'}, and {reason}") from None
    is_container = home_of(forward).startswith("torch.")
    if not is_container and home_of(forward) not in _KNOWN:
        raise LeftAlone(
            f"the mask passes through {home_of(forward)}.{forward.__qualname__}, which is not known"
        )
    if _uses_registry(module):
        eager = forward.__globals__.get("eager_attention_forward")
        require_known(eager, _KNOWN[home_of(forward)])
        yield name
    for attribute, child in module.named_children():
        if is_container or attribute in _GET_THE_MASK:
            yield from _known_layers(f"{name}.{attribute}".lstrip("."), child)


def _owner(plan: Plan, name: str) -> str:
    """The innermost model around a layer. It is the one that creates the mask."""
    while name and not isinstance(plan.modules[name], PreTrainedModel):
        name = name.rpartition(".")[0]
    return name


def plan_attention(plan: Plan) -> None:
    for config, names in plan.by_config(_uses_registry):
        with plan.attempt(*names):
            owners = dict.fromkeys(_owner(plan, name) for name in names)
            known = {each for name in owners for each in _known_layers(name, plan.modules[name])}
            if others := [name for name in names if name not in known]:
                raise LeftAlone(f"it is not known how {others[0]} gets its mask")
            replaced = str(internals.implementation(config, "attn")).removeprefix(PREFIX)
            if replaced not in _REPLACEABLE:
                raise LeftAlone(f"it runs {replaced!r}, and only 'sdpa' and 'eager' are replaced")
            if config.output_attentions:
                raise LeftAlone("config.output_attentions asks for the attention weights")
            plan.implementations.append((config, "attn", PREFIX + replaced))
            plan.report.moved.update(dict.fromkeys(names, "attention, varlen_attention"))
