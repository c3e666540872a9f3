"""Mixtures of experts: the routers, and the experts through transformers' registry for them."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.integrations.moe import ExpertsInterface

import unified_ops.torch as ops

from . import forwards, internals, layers
from .plan import PREFIX, Plan
from .source import LeftAlone, require_known

_REPLACEABLE = ("auto", "eager", "grouped_mm", "batched_mm")
_GATED_EXPERTS = "70710a23a6b2"  # Also those of Qwen3-MoE and DeepSeek-V3.
_GPT_OSS_EXPERTS = "e174a55f0c0e"
_DEFAULT_GATE = "10205347f708"

# The logits, the weights of the chosen experts, and their indices.
Routing = tuple[Tensor, Tensor, Tensor]


def mixtral_router(module: nn.Module, hidden_states: Tensor) -> Routing:
    logits = functional.linear(hidden_states.reshape(-1, module.hidden_dim), module.weight)
    weights, experts = ops.moe_route(logits.float(), module.top_k)
    return logits, weights, experts.long()


def qwen3_router(module: nn.Module, hidden_states: Tensor) -> Routing:
    logits = functional.linear(hidden_states.reshape(-1, module.hidden_dim), module.weight)
    renormalize = bool(module.norm_topk_prob)
    weights, experts = ops.moe_route(logits.float(), module.top_k, renormalize=renormalize)
    return logits, weights.to(logits.dtype), experts.long()


def gpt_oss_router(module: nn.Module, hidden_states: Tensor) -> Routing:
    logits = functional.linear(hidden_states, module.weight, module.bias)
    weights, experts = ops.moe_route(logits, module.top_k)
    return logits, weights, experts.long()


def deepseek_router(module: nn.Module, hidden_states: Tensor) -> Routing:
    tokens = hidden_states.view(-1, module.hidden_dim)
    logits = functional.linear(tokens.float(), module.weight.float())
    weights, experts = ops.moe_route(
        logits.float(),
        module.top_k,
        module.e_score_correction_bias.float(),
        "sigmoid",
        renormalize=bool(module.norm_topk_prob),
        groups=module.num_group,
        top_groups=module.topk_group,
        scale=module.routed_scaling_factor,
    )
    return logits, weights.to(logits.dtype), experts.long()


def replace_deepseek_router(module: nn.Module) -> layers.Replacement:
    if (kept := module.num_experts // module.num_group * module.topk_group) < module.top_k:
        raise LeftAlone(f"it chooses {module.top_k} experts, but its best groups have only {kept}")
    return "moe_route", deepseek_router


def run_experts(
    module: nn.Module, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """Our entry in transformers' registry of experts."""
    count, transpose = module.num_experts, not module.is_transposed
    total = count + 1 if internals.is_expert_parallel(module) else count
    x, rows, offsets = ops.moe_group(hidden_states, top_k_index, total, count=count)
    x = ops.grouped_matmul(x, module.gate_up_proj, offsets, transpose)
    if module.has_bias:  # GPT-OSS, which also has a gate of its own.
        owners = top_k_index.flatten().sort().values.clamp(max=count - 1)
        x = internals.gate_of(module)(x + module.gate_up_proj_bias[owners])
        x = ops.grouped_matmul(x, module.down_proj, offsets, transpose)
        x = x + module.down_proj_bias[owners]
    else:
        x = layers.gated(module.act_fn, *x.chunk(2, dim=-1))
        x = ops.grouped_matmul(x, module.down_proj, offsets, transpose)
    weights = top_k_weights.to(torch.promote_types(x.dtype, torch.float32))
    return ops.moe_unpermute(x, rows, weights).to(hidden_states.dtype)


for _each in _REPLACEABLE:
    ExpertsInterface.register(PREFIX + _each, run_experts)


def _uses_registry(module: nn.Module) -> bool:
    """`use_experts_implementation` gives a module these attributes."""
    return {"config", "has_gate", "is_transposed"} <= vars(module).keys()


def _check_experts(module: nn.Module) -> None:
    forward = forwards.class_forward(module)
    is_gpt_oss = (
        require_known(forward, _GATED_EXPERTS, _GPT_OSS_EXPERTS, owner=module) != _GATED_EXPERTS
    )
    if not is_gpt_oss:
        gate = internals.gate_of(module)
        require_known(getattr(gate, "__func__", gate), _DEFAULT_GATE)
        if type(module.act_fn) in layers.ACTIVATIONS:
            layers.check_activation(module.act_fn)
    layout = module.has_gate, module.has_post_expert_norm, module.has_bias, module.is_transposed
    if layout != (True, False, is_gpt_oss, is_gpt_oss):
        raise LeftAlone(f"{type(module).__name__} declares a layout of weights that is not known")
    if not internals.is_ordinary(module.down_proj):
        raise LeftAlone("its weights are quantised")


def plan_experts(plan: Plan) -> None:
    for config, names in plan.by_config(_uses_registry):
        with plan.attempt(*names):
            for name in names:
                _check_experts(plan.modules[name])
            replaced = str(internals.implementation(config, "experts")).removeprefix(PREFIX)
            if replaced not in _REPLACEABLE:
                raise LeftAlone(f"it runs {replaced!r}, and only {_REPLACEABLE} are replaced")
            plan.implementations.append((config, "experts", PREFIX + replaced))
            used = "moe_group, grouped_matmul, moe_unpermute"
            plan.report.moved.update(dict.fromkeys(names, used))
