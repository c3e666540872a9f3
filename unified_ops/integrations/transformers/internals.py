"""The private names of transformers and torch that patching needs.

They are proven on transformers 5.27.1. After a rename, a lookup raises an error or the part is left
alone. It cannot change a result.
"""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module
from transformers import PreTrainedModel


def implementation(config: Any, kind: str) -> str | None:
    """The name under which layers look up their function. `kind` is "attn" or "experts"."""
    return getattr(config, f"_{kind}_implementation")


def set_implementation(config: Any, kind: str, name: str) -> None:
    """Unlike `model.set_attn_implementation`, this leaves nested models and configs alone."""
    setattr(config, f"_{kind}_implementation", {"": name})


def own_loss_function(model: nn.Module) -> Callable[..., Tensor] | None:
    """The function that was assigned to `model.loss_function`, if any."""
    return vars(model).get("_loss_function")


def can_see_loss_function() -> bool:
    """Whether `own_loss_function` finds an assigned function. If not, it would miss a user's."""
    stub = SimpleNamespace()
    PreTrainedModel.loss_function.fset(stub, can_see_loss_function)
    return own_loss_function(stub) is can_see_loss_function


def restore_loss_function(model: nn.Module) -> None:
    del model._loss_function


def gate_of(experts: nn.Module) -> Callable[[Tensor], Tensor]:
    """The method that turns the first product of the experts into the input of the second."""
    return experts._apply_gate


def is_expert_parallel(experts: nn.Module) -> bool:
    """If true, the index `num_experts` marks a token whose expert is in another process."""
    return experts._is_expert_parallel


def count_hooks(module: nn.Module) -> int:
    """The number of hooks that run when `module` is called."""
    return (
        len(module._forward_pre_hooks)
        + len(module._forward_hooks)
        + len(module._backward_pre_hooks)
        + len(module._backward_hooks)
        + len(torch_module._global_forward_pre_hooks)
        + len(torch_module._global_forward_hooks)
    )


def count_fsdp_hooks(module: nn.Module) -> int:
    """`fully_shard` gives a module one hook before its forward and one after."""
    if not torch.distributed.is_available():
        return 0
    from torch.distributed.fsdp import FSDPModule

    return 2 if isinstance(module, FSDPModule) else 0


def is_ordinary(weight: Tensor) -> bool:
    """False for a quantised weight. One that FSDP has sharded is whole again during a call."""
    kinds: tuple[type, ...] = (nn.Parameter, Tensor)
    if torch.distributed.is_available():
        from torch.distributed.tensor import DTensor

        kinds += (DTensor,)
    return type(weight) in kinds and weight.is_floating_point() and weight.element_size() > 1


def without_hub_wrapper(function: Any) -> Any:
    """The package `kernels` hides a function such as `apply_rotary_pos_emb` inside a module."""
    is_wrapper = isinstance(function, nn.Module) and "kernel_layer_name" in dir(function)
    if is_wrapper and "forward" not in vars(function):
        return inspect.getclosurevars(type(function).forward).nonlocals.get("func", function)
    return function
