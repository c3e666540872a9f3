"""Norms, gated MLPs and linear layers.

Each forward takes the arguments of the stock one, and gives the same dtype.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import activations

import unified_ops.torch as ops

from . import forwards, internals
from .source import LeftAlone

LINEAR = "882047110e8a"  # The fingerprint of torch.nn.Linear.forward.
_HALVES = (torch.float16, torch.bfloat16)
ACTIVATIONS = {
    nn.SiLU: "silu",
    activations.SiLUActivation: "silu",
    activations.GELUActivation: "gelu",
    activations.GELUTanh: "gelu_tanh",
    activations.NewGELUActivation: "gelu_tanh",
}
_FORMULAS = {
    "silu": nn.functional.silu,
    "gelu": nn.functional.gelu,
    "gelu_tanh": functools.partial(nn.functional.gelu, approximate="tanh"),
}

# On such a CPU, our matmul is about 10 times as fast as torch's in half precision. In float32 the
# two are equally fast. Newer CPUs have instructions for half precision that only torch uses.
MOVES_LINEAR_LAYERS = torch.backends.cpu.get_cpu_capability() == "AVX2"

# The ops that a module will run, and its new forward.
Replacement = tuple[str, Callable[..., Any]]


def _parameter(weight: Tensor, x: Tensor) -> Tensor:
    """Our norms take a parameter in the dtype of `x`, or in float32."""
    return weight if weight.dtype == x.dtype else weight.float()


def _rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return ops.rms_norm(x, _parameter(weight, x), eps)[0]


def llama_norm(module: nn.Module, hidden_states: Tensor) -> Tensor:
    dtype = torch.promote_types(hidden_states.dtype, module.weight.dtype)
    return _rms_norm(hidden_states, module.weight, module.variance_epsilon).to(dtype)


def gpt_oss_norm(module: nn.Module, hidden_states: Tensor) -> Tensor:
    return _rms_norm(hidden_states, module.weight, module.variance_epsilon)


def gemma_norm(module: nn.Module, x: Tensor) -> Tensor:
    return _rms_norm(x, 1.0 + module.weight.float(), module.eps)


def t5_norm(module: nn.Module, hidden_states: Tensor) -> Tensor:
    weight = module.weight
    x = hidden_states.to(torch.promote_types(hidden_states.dtype, weight.dtype))
    y = _rms_norm(x, weight, module.variance_epsilon)
    return y.to(weight.dtype) if weight.dtype in _HALVES else y


def layer_norm(module: nn.Module, input: Tensor) -> Tensor:
    device = input.device.type
    if input.dtype in _HALVES and device != "cpu" and torch.is_autocast_enabled(device):
        input = input.float()  # As autocast does for torch's own layer_norm.
    weight = None if module.weight is None else _parameter(module.weight, input)
    bias = None if module.bias is None else _parameter(module.bias, input)
    return ops.layer_norm(input, module.normalized_shape, weight, bias, module.eps)[0]


def replace_rms_norm(forward: Callable[..., Tensor], module: nn.Module) -> Replacement:
    if module.weight.ndim != 1:
        raise LeftAlone(f"its weight has shape {tuple(module.weight.shape)}, and not one dimension")
    return "rms_norm", forward


def replace_layer_norm(module: nn.Module) -> Replacement:
    return "layer_norm", layer_norm


def _product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    is_plain = type(x) is Tensor and type(weight) in (nn.Parameter, Tensor)
    if MOVES_LINEAR_LAYERS and is_plain and x.device.type == "cpu":
        is_half = x.dtype == weight.dtype and weight.dtype in _HALVES
        if is_half or torch.is_autocast_enabled("cpu"):
            return ops.matmul(x, weight, bias, transpose=True)
    return nn.functional.linear(x, weight, bias)


def linear(module: nn.Module, input: Tensor) -> Tensor:
    return _product(input, module.weight, module.bias)


def replace_linear(module: nn.Module) -> Replacement:
    if not MOVES_LINEAR_LAYERS:
        raise LeftAlone(
            "our matmul is known to be faster than torch's only on CPUs with AVX2 alone"
        )
    return "matmul, for half precision on the CPU", linear


def check_activation(activation: Any) -> None:
    """Raise `LeftAlone` unless `gated_activation` computes the same function as this module."""
    name, kind = ACTIVATIONS.get(type(activation)), type(activation).__name__
    if name is None:
        raise LeftAlone(f"gated_activation does not have the activation {kind}")
    if internals.count_hooks(activation) or "forward" in vars(activation):
        raise LeftAlone(f"its activation {kind} has a hook or a replaced forward")
    x = torch.linspace(-8, 8, 65, dtype=torch.float64, device="cpu").sinh()
    if not torch.allclose(forwards.stock_forward(activation, x.clone()), _FORMULAS[name](x)):
        raise LeftAlone(f"its activation {kind} does not compute {name}")


def gated(activation: nn.Module, gate: Tensor, up: Tensor) -> Tensor:
    """`activation(gate) * up`. An activation that was hooked or swapped after `patch` is called."""
    name = ACTIVATIONS.get(type(activation))
    is_changed = internals.count_hooks(activation) or "forward" in activation.__dict__
    if name is None or is_changed or gate.dtype != up.dtype:
        return activation(gate) * up
    return ops.gated_activation(gate, up, name)


def llama_mlp(module: nn.Module, x: Tensor) -> Tensor:
    return module.down_proj(gated(module.act_fn, module.gate_proj(x), module.up_proj(x)))


def _is_unchanged(module: nn.Module) -> bool:
    is_replaced = "forward" in module.__dict__ and not forwards.is_ours(module)
    return not is_replaced and not internals.count_hooks(module)


def _gate_and_project(
    activation: nn.Module, gate: Tensor, up: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor:
    return _product(gated(activation, gate, up), weight, bias)


def lean_llama_mlp(module: nn.Module, x: Tensor) -> Tensor:
    """Saves a third of the MLP's memory: the backward computes the input of `down_proj` again."""
    down, activation = module.down_proj, module.act_fn
    is_known = type(down) is nn.Linear and type(activation) in ACTIVATIONS
    is_plain = is_known and _is_unchanged(down) and _is_unchanged(activation)
    if not (is_plain and torch.is_grad_enabled() and down.weight.requires_grad):
        return llama_mlp(module, x)  # A frozen weight does not need its input in any case.
    operands = activation, module.gate_proj(x), module.up_proj(x), down.weight, down.bias
    if torch.compiler.is_compiling():  # The compiler chooses what to save.
        return _gate_and_project(*operands)
    return checkpoint(_gate_and_project, *operands, use_reentrant=False, preserve_rng_state=False)


def t5_mlp(module: nn.Module, hidden_states: Tensor) -> Tensor:
    x = module.dropout(gated(module.act, module.wi_0(hidden_states), module.wi_1(hidden_states)))
    weight = module.wo.weight  # T5 keeps it in float32 when the rest is in float16.
    if isinstance(weight, Tensor) and weight.dtype != torch.int8:
        x = x.to(weight.dtype)
    return module.wo(x)


def replace_mlp(forward: Callable[..., Tensor], activation: str, module: nn.Module) -> Replacement:
    check_activation(getattr(module, activation))
    return "gated_activation", forward
