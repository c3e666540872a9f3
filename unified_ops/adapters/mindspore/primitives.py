"""The primitives that run a kernel. Each stands for one call, with its dtypes and attributes."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import mindspore
from mindspore import ops

from unified_ops.adapters.mindspore import build, sharding, target
from unified_ops.core.definition import Definition
from unified_ops.core.errors import OpNotImplementedError

CALL_ATTRIBUTE, LIFT_ATTRIBUTE = "unified_ops_call", "unified_ops_lift"
# csrc/kernel_mod.cpp has the same limits.
_MOST_INPUTS, _MOST_OUTPUTS = 32, 12


def node(name: str, text: str, inputs: int, outputs: int) -> Any:
    """A primitive for `text`, on this process's device."""
    if target.device()[0] == "cpu":
        return CpuNode(name, text, outputs)
    if inputs > _MOST_INPUTS or outputs > _MOST_OUTPUTS:
        raise OpNotImplementedError(
            f"{name}: a MindSpore graph on Ascend takes at most {_MOST_INPUTS} tensors and "
            f"{_MOST_OUTPUTS} results for one op, but this call has {inputs} and {outputs}"
        )
    target.kernel_mods()
    primitive = ops.Primitive(f"Custom_unified_ops_{inputs}_{outputs}")
    return primitive.add_prim_attr(CALL_ATTRIBUTE, text)


def configure(node: Any, settings: dict[str, Any], op: Definition, specs: Sequence[Any]) -> None:
    """Give `node` the attributes that the user set on the op's class, such as `recompute`."""
    for name, value in {**settings, **sharding.layouts(op, specs, settings)}.items():
        node.add_prim_attr(name, value)


class CpuNode(ops.Custom):
    def __init__(self, name: str, text: str, outputs: int) -> None:
        library, path = build.trampoline()
        library.uo_set_threads(mindspore.get_context("runtime_num_threads"))
        super().__init__(f"{path}:UnifiedOps{'One' if outputs == 1 else 'Many'}", func_type="aot")
        self.add_prim_attr("reg_op_name", re.sub(r"\W+", "_", name))
        self.add_prim_attr("multi_output", outputs > 1)
        self.add_prim_attr(CALL_ATTRIBUTE, text)

    def __deepcopy__(self, memo: Any) -> CpuNode:
        return self


class Selector(ops.PrimitiveWithInfer):
    """Gives the function that does a piece of work, to be called with the same values.

    While a graph is compiled, it sees each value's shape and dtype, and so can generate a function
    for exactly that call. `in_graph` gets the descriptions that MindSpore gives to `__infer__`.
    """

    def __init__(self, eager: Any, in_graph: Callable[..., Any]) -> None:
        super().__init__("unified_ops_select")
        self.set_const_prim(True)
        self.add_prim_attr("constexpr_prim", True)
        self.add_prim_attr("forbid_reuse_result", True)
        # Primitives with equal attributes would share their results.
        self.add_prim_attr("identity", id(self))
        self.eager, self._in_graph = eager, in_graph

    def __call__(self, *values: Any) -> Any:
        return self.eager

    def __infer__(self, *described: Any) -> dict[str, Any]:
        return {"dtype": None, "shape": None, "value": self._in_graph(*described)}

    def __deepcopy__(self, memo: Any) -> Selector:
        return self
