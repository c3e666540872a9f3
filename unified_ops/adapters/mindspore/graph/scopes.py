"""Name a graph's nodes after their op, for MindSpore's profiler and its dumps.

A node's name is the scope of its cell and then its primitive, which for all our ops is "Custom".
So each call gets a cell of its own. A node is then named "Default/net-Net/silu/Custom-op0", and a
node of its backward "Gradients/Default/net-Net/silu/Grad_Custom/Custom-op0".
"""

from __future__ import annotations

import mindspore

from unified_ops.adapters.mindspore import compiler
from unified_ops.adapters.mindspore.graph import generated
from unified_ops.adapters.mindspore.graph.primitives import Function
from unified_ops.core.source import define_function


def named(name: str, function: Function, count: int) -> Function:
    """`function` of `count` values, in a scope called `name` inside the compiler's current one."""
    outer = compiler.scope()
    if outer is None:
        return function
    passed = ", ".join(generated.names("a", count))
    source = f"""
class Scope(Cell):
    def construct(self, {passed}):
        return function({passed})

    def get_scope(self):
        return scope
"""
    namespace = {"Cell": mindspore.nn.Cell, "function": function, "scope": f"{outer}/{name}"}
    return define_function(source, "Scope", namespace, f"scope of {name}")()
