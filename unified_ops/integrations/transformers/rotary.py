"""Rotary embeddings.

An attention layer applies them through a global function of its model's file. Replacing that
function would change every model of the family. So each layer gets a copy of its own `forward`,
in which the function's name means ours.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import unified_ops.torch as ops

from . import forwards
from .plan import Plan
from .source import LeftAlone, layers_of, names_in_forward, require_known

_NAMES = ("apply_rotary_pos_emb", "apply_rotary_pos_emb_interleave")


class _WithConstantTables(torch.autograd.Function):
    """`rotary_embedding` saves `x` for the gradients of its tables. This saves only the tables."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        return ops.rotary_embedding(x, cos, sin)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        cos, sin = ctx.saved_tensors  # The gradient is the opposite rotation.
        return ops.rotary_embedding(grad, cos, -sin.roll(sin.shape[-1] // 2, -1)), None, None


def _rotary_embedding(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    is_training = x.requires_grad and not (cos.requires_grad or sin.requires_grad)
    # A compiler drops what the backward does not read, and Ascend has a kernel for the backward.
    if is_training and x.device.type == "cpu" and not torch.compiler.is_compiling():
        return _WithConstantTables.apply(x, cos, sin)
    return ops.rotary_embedding(x, cos, sin)


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    dtype = torch.promote_types(x.dtype, cos.dtype)
    # Under autocast, attention would round a float32 result to the dtype of `x` in any case.
    if not (dtype == torch.float32 and torch.is_autocast_enabled(x.device.type)):
        x = x.to(dtype)
    cos, sin = cos.to(dtype), sin.to(dtype)
    if x.ndim == cos.ndim == 4 and x.stride(1) < x.stride(2):
        # Keep the layout [batch, tokens, heads, width] of the projection. That saves a copy of the
        # gradient, and packed attention takes this layout as it is.
        x, cos, sin = (each.transpose(1, 2) for each in (x, cos, sin))
        return _rotary_embedding(x, cos, sin).transpose(1, 2)
    return _rotary_embedding(x, cos, sin)


def full_tables(
    q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, unsqueeze_dim: int = 1
) -> tuple[Tensor, Tensor]:
    cos, sin = cos.unsqueeze(unsqueeze_dim), sin.unsqueeze(unsqueeze_dim)
    return _rotate(q, cos, sin), _rotate(k, cos, sin)


def half_tables(
    q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, unsqueeze_dim: int = 1
) -> tuple[Tensor, Tensor]:
    """The tables of GPT-OSS hold each angle once."""
    return full_tables(q, k, torch.cat((cos, cos), -1), torch.cat((sin, sin), -1), unsqueeze_dim)


def neighbouring_pairs(
    q: Tensor,
    k: Tensor,
    cos: Tensor,
    sin: Tensor,
    position_ids: Tensor | None = None,
    unsqueeze_dim: int = 1,
) -> tuple[Tensor, Tensor]:
    """DeepSeek-V3 rotates neighbouring columns, and returns the even ones before the odd ones."""
    q, k = (torch.cat((each[..., 0::2], each[..., 1::2]), -1) for each in (q, k))
    half = cos.shape[-1] // 2
    return half_tables(q, k, cos[..., :half], sin[..., :half], unsqueeze_dim)


_KNOWN: dict[str, Callable[..., tuple[Tensor, Tensor]]] = {
    "2e5ecdca2f85": full_tables,  # Llama and most others
    "b319686825ac": half_tables,  # GPT-OSS
    "0498004a3168": neighbouring_pairs,  # DeepSeek-V3
}


def plan_rotary(plan: Plan) -> None:
    # The layers of one class share a copy, so that they can share a compiled graph.
    copies: dict[type, forwards.WithGlobals] = {}
    for name, module in plan.modules.items():
        if used := sorted(names_in_forward(module).intersection(_NAMES)):
            with plan.attempt(f"{name}:rotary"):
                forward = layers_of(forwards.class_forward(module))[-1]
                scope = forward.__globals__
                if not all(each in forward.__code__.co_names and each in scope for each in used):
                    raise LeftAlone(f"{forward.__qualname__} does not call {used[0]} itself")
                ours = {each: _KNOWN[require_known(scope[each], *_KNOWN)] for each in used}
                if type(module) not in copies:
                    copies[type(module)] = forwards.WithGlobals(type(module), ours)
                plan.forwards.append((module, copies[type(module)]))
                plan.report.moved[f"{name}:rotary"] = "rotary_embedding"
