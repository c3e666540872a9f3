"""Generate functions and cells as source, for MindSpore's compiler to read.

They call only primitives and each other, never a shared helper. The compiler analyses a function
once for all calls with the same shapes, and then loses track of which tensors are written in place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import mindspore

from unified_ops.adapters.common.functions import indented, prefixed
from unified_ops.adapters.mindspore.graph.primitives import Function, Selector
from unified_ops.core.source import GENERATED_FILES, define_function


def file_for_compiler(name: str) -> str:
    """The compiler logs an error for each source file that is not on disk, so ours share one."""
    is_generated = name.startswith(GENERATED_FILES)
    return str(Path(__file__).with_name("generated_code.py")) if is_generated else name


def names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{index}" for index in range(count)]


def items(name: str, count: int) -> list[str]:
    """Source for each output in the variable `name`, which is a tuple unless there is only one."""
    return [name] if count == 1 else [f"{name}[{index}]" for index in range(count)]


def function(parameters: Iterable[str], lines: Iterable[str], **namespace: Any) -> Function:
    """The function with this body, which sees a name in `namespace` as `_uo_<name>`."""
    source = f"def generated({', '.join(parameters)}):\n" + indented("\n".join(lines))
    return define_function(source, "generated", prefixed(namespace))


def deferred(count: int, make: Callable[[], Function]) -> Function:
    """A function of `count` values. `make` builds its body only if a graph calls it."""
    passed = ", ".join(names("t", count))
    later = Selector(None, lambda _: make())
    return function([passed], [f"return _uo_later(t0)({passed})"], later=later)


def cell(count: int, forward: Function, bprop: Callable[[], Function]) -> Function:
    """A cell that runs `forward`, and whose gradient is `bprop()(*tensors, out, dout)`."""
    passed = ", ".join(names("t", count))
    source = f"""
class Cell(_uo_Cell):
    def construct(self, {passed}):
        return _uo_forward({passed})

    def bprop(self, {passed}, out, dout):
        return _uo_later(t0)({passed}, out, dout)
"""
    later = Selector(None, lambda _: bprop())
    namespace = prefixed({"Cell": mindspore.nn.Cell, "forward": forward, "later": later})
    return define_function(source, "Cell", namespace)()


def packed(parts: Sequence[str]) -> str:
    """The inverse of `items`."""
    return parts[0] if len(parts) == 1 else f"({', '.join(parts)})"
