"""`patch` and `unpatch`."""

import copy
import functools
from collections.abc import Callable, Collection
from typing import Any

from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from . import forwards, internals, layers, moe
from .attention import plan_attention
from .losses import causal_loss, plan_loss
from .plan import PREFIX, Plan, Report
from .rotary import plan_rotary
from .source import LeftAlone, fingerprint, home_of, layers_of, unknown


def _router(forward: Callable[..., Any]) -> Callable[[nn.Module], layers.Replacement]:
    return lambda module: ("moe_route", forward)


_HAD_HUB_KERNELS = "unified_ops_had_hub_kernels"


def _norm(forward: Callable[..., Any]) -> Callable[[nn.Module], layers.Replacement]:
    return functools.partial(layers.replace_rms_norm, forward)


def _mlp(forward: Callable[..., Any], activation: str) -> Callable[[nn.Module], layers.Replacement]:
    return functools.partial(layers.replace_mlp, forward, activation)


# What replaces the `forward` that has each fingerprint. Families often share their code: Mistral,
# Qwen and DeepSeek have the norm of Llama, and Gemma has its MLP.
_KNOWN: dict[str, Callable[[nn.Module], layers.Replacement]] = {
    "68a33990f4b8": _norm(layers.llama_norm),
    "320f0d50b9be": _norm(layers.gemma_norm),
    "f1d8bda4d137": _norm(layers.gpt_oss_norm),
    "5ed31ffbffd5": _norm(layers.t5_norm),
    "b0568e4dad0e": layers.replace_layer_norm,
    layers.LINEAR: layers.replace_linear,
    "c667e32817f7": _mlp(layers.llama_mlp, "act_fn"),
    "ad2383279dd8": _mlp(layers.t5_mlp, "act"),
    "6ad611daad13": _router(moe.mixtral_router),
    "f1e915937da3": _router(moe.qwen3_router),
    "a15e3aad93bc": _router(moe.gpt_oss_router),
    "0e218c2f87bb": moe.replace_deepseek_router,
}


def patch(model: nn.Module, fused_loss: bool = False) -> Report:
    """Move a Hugging Face model to our ops, in place.

    It moves norms, rotary embeddings, gated MLPs, attention, routers, experts and the loss. A layer
    whose code is not known is left alone. The parameters, `state_dict` and `save_pretrained` do not
    change, and neither does any other model: `model.config` becomes a copy of its own. A second
    call replaces the first.

    Args:
        model: A transformers model for PyTorch, or a module that contains one, as in PEFT.
        fused_loss: Compute the loss without the logits, to save memory. After a call with `labels`,
            reading `outputs.logits` is then an error. A call without `labels` still gives logits.

    Returns:
        The parts that were moved, and those that were left, each with the reason.

    Raises:
        TypeError: If `model` contains no transformers model.
        ValueError: If nothing can be moved, or if `fused_loss` is true and the loss cannot be
            fused. The model is then unchanged.

    Example:
        >>> from transformers import LlamaConfig, LlamaForCausalLM
        >>> from unified_ops.integrations.transformers import patch
        >>> config = LlamaConfig(vocab_size=99, hidden_size=64, num_hidden_layers=1)
        >>> patch(LlamaForCausalLM(config)).moved["model.norm"]
        'rms_norm'
    """
    plan = Plan(_modules_of(model, "patch"))
    if not isinstance(fused_loss, bool):
        raise TypeError(f"patch: 'fused_loss' is {fused_loss!r}, but must be True or False.")
    plan_attention(plan)
    plan_rotary(plan)
    moe.plan_experts(plan)
    plan_loss(plan, fused_loss)
    _plan_layers(plan, fused_loss)
    report, kind = plan.report, type(model).__name__
    if fused_loss and "loss" in report.left:
        raise ValueError(
            f"patch: 'fused_loss' is True, but the loss of this {kind} cannot be fused: "
            f"{report.left['loss']}. The model is unchanged."
        )
    if not report.moved:
        raise ValueError(
            f"patch: no part of this {kind} can be moved. The model is unchanged.\n{report}"
        )
    _apply(plan)
    return report


def unpatch(model: nn.Module) -> None:
    """Undo `patch`, in place. A model that is not patched stays as it is.

    Args:
        model: A transformers model for PyTorch, or a module that contains one.

    Raises:
        TypeError: If `model` contains no transformers model.

    Example:
        >>> from transformers import LlamaConfig, LlamaForCausalLM
        >>> from unified_ops.integrations.transformers import patch, unpatch
        >>> config = LlamaConfig(vocab_size=99, hidden_size=64, num_hidden_layers=1)
        >>> model = LlamaForCausalLM(config)
        >>> report = patch(model)
        >>> unpatch(model)
    """
    modules = _modules_of(model, "unpatch").values()
    _remove(modules)
    for module in modules:
        if vars(module).pop(_HAD_HUB_KERNELS, False):
            module.use_kernels = True


def _remove(modules: Collection[nn.Module]) -> None:
    for module in modules:
        forwards.remove(module)
        if internals.own_loss_function(module) is causal_loss:
            internals.restore_loss_function(module)
    for config in filter(None, map(_config_of, modules)):
        for kind in ("attn", "experts"):
            if (name := internals.implementation(config, kind) or "").startswith(PREFIX):
                internals.set_implementation(config, kind, name.removeprefix(PREFIX))


def _modules_of(model: nn.Module, caller: str) -> dict[str, nn.Module]:
    modules = dict(model.named_modules()) if isinstance(model, nn.Module) else {}
    if not any(isinstance(each, PreTrainedModel) for each in modules.values()):
        raise TypeError(
            f"{caller}: 'model' is a {type(model).__name__}, but must be a "
            "transformers.PreTrainedModel, or a torch module that contains one."
        )
    return modules


def _config_of(module: nn.Module) -> PreTrainedConfig | None:
    config = vars(module).get("config")
    return config if isinstance(config, PreTrainedConfig) else None


def _plan_layers(plan: Plan, saves_memory: bool) -> None:
    report, inside_moved = plan.report, set()
    for name, module in plan.modules.items():
        if name not in report.moved and name not in report.left and name not in inside_moved:
            try:
                report.moved[name], forward = _replacement(module)
                if saves_memory and forward is layers.llama_mlp and _has_stock_linear(module):
                    forward = layers.lean_llama_mlp
                plan.forwards.append((module, forward))
            except LeftAlone as reason:
                if _computes(module):
                    report.left[name] = str(reason)
        children = dict(module.named_children())
        if name in report.moved or name in report.left:
            inside_moved |= {f"{name}.{key}" for key in children if _is_activation(children[key])}


def _has_stock_linear(mlp: nn.Module) -> bool:
    try:
        return fingerprint(forwards.class_forward(mlp.down_proj)) == layers.LINEAR
    except LeftAlone:
        return False


def _replacement(module: nn.Module) -> layers.Replacement:
    forward = forwards.class_forward(module)
    if (digest := fingerprint(forward, module)) in _KNOWN:
        return _KNOWN[digest](module)
    if home_of(layers_of(forward)[-1]).startswith("torch."):
        raise LeftAlone(f"torch's own {type(module).__name__} is not replaced")
    if any("inv_freq" in name for name, _ in module.named_buffers(recurse=False)):
        raise LeftAlone("there is no op for computing the tables of a rotary embedding")
    raise unknown(forward, digest)


def _is_activation(module: nn.Module) -> bool:
    return type(module).__module__ in ("transformers.activations", "torch.nn.modules.activation")


def _computes(module: nn.Module) -> bool:
    """Whether to report a module that is left. Dropout and the stock containers are not listed."""
    children = list(module.children())
    if isinstance(module, nn.Dropout | nn.Identity | nn.ModuleList | nn.ModuleDict):
        return False
    return (
        not children
        or any(map(_is_activation, children))
        or next(module.parameters(recurse=False), None) is not None
        or not home_of(type(module).forward).startswith(("torch.", "transformers.", "kernels."))
    )


def _apply(plan: Plan) -> None:
    # Models that were built from one config object share it, and it names the attention function.
    copies: dict[int, Any] = {}
    configs = {name: _config_of(module) for name, module in plan.modules.items()}
    own = copy.deepcopy({name: each for name, each in configs.items() if each is not None}, copies)
    for name, config in own.items():
        plan.modules[name].config = config
    _remove(plan.modules.values())
    for module in plan.modules.values():
        # `from_pretrained` turns this on. Each `train()` or `eval()` would then overwrite the
        # forward of every layer that has a kernel on the Hub, and so silently undo the patch.
        if isinstance(module, PreTrainedModel) and module.use_kernels:
            module.use_kernels = False
            vars(module)[_HAD_HUB_KERNELS] = True
    for config, kind, name in plan.implementations:
        internals.set_implementation(copies[id(config)], kind, name)
    for module, forward in plan.forwards:
        forwards.install(module, forward)
    for module, function in plan.losses:
        module.loss_function = function
