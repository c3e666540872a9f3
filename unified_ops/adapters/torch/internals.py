"""The private names of torch that the adapter's Python uses, but for DTensor's. Proven on 2.13."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch

is_under_transform = torch._C._functorch.is_functorch_wrapped_tensor
OverloadPacket = torch._ops.OpOverloadPacket
without_autocast = torch._C._DisableAutocast


def is_in_forward_mode() -> bool:
    return torch.autograd.forward_ad._current_level >= 0


def assign(target: torch.Tensor, new: torch.Tensor) -> None:
    """`target.copy_(new)`. Under `functionalize` that has no gradient and no rule for `vmap`."""
    if not (torch._is_functional_tensor(target) and torch._is_functional_tensor(new)):
        target.copy_(new)
        return
    torch._functionalize_sync(new)
    torch._functionalize_replace(target, torch._from_functional_tensor(new))
    torch._functionalize_commit_update(target)
    torch._functionalize_sync(target)


def hide_from_dynamo(*functions: Callable[..., Any]) -> None:
    """Dynamo compiles every frame that starts under a compiled function, even one that C++ calls.

    This exempts the functions and all that they call. `torch.compiler.disable` would do so too,
    but it imports Dynamo, which takes seconds.
    """
    if torch.__version__ < "2.7":
        return
    frames = torch._C._dynamo.eval_frame
    never = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for function in functions:
        frames.set_code_exec_strategy(function.__code__, never)


def before_torchair_traces(prepare: Callable[[Any, str], Mapping[Any, Any]]) -> None:
    """Calls `prepare(Dynamo's graph, torchair's mode)`, which gives further decompositions.

    torchair takes decompositions only from the caller of `get_npu_backend`. Raises AttributeError
    on a release that lacks this function: torch_npu 2.6.0 does, and 2.10.0.post4 has it.
    """
    compiler: Any = importlib.import_module("torchair.npu_fx_compiler")
    original = compiler._compile_graph_with_aot
    signature = inspect.signature(original)
    if missing := {"gm", "compiler_config", "decompositions"}.difference(signature.parameters):
        raise AttributeError(f"{original.__name__} has no parameter {missing.pop()}")

    @functools.wraps(original)
    def trace(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        ours = prepare(given["gm"], given["compiler_config"].mode.value)
        return original(**{**given, "decompositions": {**ours, **given.get("decompositions", {})}})

    compiler._compile_graph_with_aot = trace
