"""The custom ops of torch_npu that vllm-ascend calls most, for PyTorch, MindSpore and Paddle."""

import importlib
import pkgutil
from typing import TYPE_CHECKING

import unified_ops as uo

if TYPE_CHECKING:
    from unified_ops.testing.simulator import Simulator


@uo.hookimpl
def unified_ops_operators() -> list[uo.Op]:
    """Each public module holds one op, and lists its overloads in `OPS`."""
    found = [each for each in pkgutil.iter_modules(__path__) if not each.ispkg]
    names = [f"{__name__}.{each.name}" for each in found if not each.name.startswith("_")]
    return [op for name in names for op in importlib.import_module(name).OPS]


@uo.hookimpl
def unified_ops_doubles(simulator: "Simulator") -> None:
    from .doubles import attention, caches, matmul, quantization, rotary

    for module in (attention, caches, matmul, quantization, rotary):
        module.add_to(simulator)
