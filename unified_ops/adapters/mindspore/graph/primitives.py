"""The primitives that run a kernel. Each stands for one call, with its dtypes and attributes."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mindspore import ops

from unified_ops.adapters.common.functions import as_tuple
from unified_ops.adapters.mindspore import build, compiler, internals, sharding, target
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.schema.binding import Values
from unified_ops.core.shapes.spec import TensorSpec
from unified_ops.core.source import define_function

Function = Callable[..., Any]
CALL_ATTRIBUTE, _LIFT_ATTRIBUTE = "unified_ops_call", "unified_ops_lift"
_INPUTS_ATTRIBUTE = "unified_ops_inputs"
# The prefix of the text of a node that writes in place. See csrc/node.h.
IN_PLACE = "="
# csrc/kernel_mod.h defines it.
_ON_ASCEND = "Custom_unified_ops"
_replacements = 0


def forget_kernels() -> None:
    """Make later primitives differ from earlier ones, after an op's definition was replaced.

    MindSpore reuses the kernel and the gradient of a primitive that has equal attributes.
    """
    global _replacements
    _replacements += 1


def _with_call(primitive: ops.Primitive, text: str) -> ops.Primitive:
    if _replacements:
        primitive.add_prim_attr("unified_ops_replacements", _replacements)
    return primitive.add_prim_attr(CALL_ATTRIBUTE, text)


def node(name: str, text: str, outputs: int) -> ops.Primitive:
    """A primitive for `text`, on this process's device."""
    if (file_format := compiler.export_format()) in ("ONNX", "AIR"):
        raise OpNotImplementedError(
            f"{name}: MindSpore cannot export this op's kernel to {file_format}. Export to MINDIR"
        )
    if target.device()[0] == "cuda":  # On a GPU, only the node for a missing gradient gets here.
        return CpuNode(name, text, outputs).add_prim_attr(_LIFT_ATTRIBUTE, True).set_device("CPU")
    if target.device()[0] == "cpu":
        # A graph turns a Custom's 0-d result into a Python number, so the node gives it as [1].
        return CpuNode(name, text, outputs).add_prim_attr(_LIFT_ATTRIBUTE, True)
    internals.require(internals.ASCEND, name)
    if target.ascend().uo_compiles_for_ge():
        raise OpNotImplementedError(
            f"{name}: MindSpore's GE backend cannot run this op's kernel. Compile with "
            'backend="ms_backend", and a jit_level of "O0" or "O1"'
        )
    return _with_call(ops.Primitive(_ON_ASCEND), text)


def writer(
    name: str, text: str, inputs: int, results: int, targets: Sequence[int]
) -> ops.Primitive:
    """A primitive that writes its inputs `targets`, and whose gradients are all zero.

    Its outputs are the op's results and then a dummy.
    """
    primitive = _constant(node(name, f"{IN_PLACE}{text}", results + 1), inputs)
    return writing(primitive, inputs, targets).add_prim_attr("side_effect_mem", True)


def with_effect(primitive: ops.Primitive, inputs: int) -> ops.Primitive:
    """Make `primitive` run exactly once, in the program's order, with gradients of zero."""
    primitive.add_prim_attr("side_effect_mem", True).add_prim_attr("side_effect_io", True)
    return _constant(primitive, inputs).recompute(False)


def _constant(primitive: ops.Primitive, inputs: int) -> ops.Primitive:
    if isinstance(primitive, CpuNode):
        primitive.bprop = _zeros(inputs)
    else:
        internals.bprops[_ON_ASCEND] = _zeros_of
    return primitive.add_prim_attr(_INPUTS_ATTRIBUTE, inputs)


def _zeros_of(primitive: ops.Primitive | str) -> Function | None:
    """The `bprop` of a node on Ascend. All share one name, and most get theirs from a cell."""
    inputs = None if isinstance(primitive, str) else primitive.attrs.get(_INPUTS_ATTRIBUTE)
    return None if inputs is None else _zeros(inputs)


def _zeros(inputs: int) -> Function:
    tensors = [f"t{index}" for index in range(inputs)]
    zeros = as_tuple(f"zeros({each})" for each in tensors)
    source = f"def bprop({', '.join(tensors)}, out, dout):\n    return {zeros}"
    return define_function(source, "bprop", {"zeros": ops.ZerosLike()})


def writing(primitive: ops.Primitive, inputs: int, targets: Sequence[int]) -> ops.Primitive:
    """Give `primitive` a signature that tells the compiler which inputs it writes."""
    make = internals.make_signature
    accesses = (internals.WRITE if i in targets else internals.READ for i in range(inputs))
    primitive.set_signatures(tuple(make(f"t{i}", each) for i, each in enumerate(accesses)))
    return primitive


def in_shape(outputs: Sequence[str], specs: Sequence[TensorSpec]) -> list[str]:
    """Source for each output in its true shape. It uses `_uo_reshape` to make [1] 0-d again."""
    pairs = zip(outputs, specs, strict=True)
    return [y if spec.ndim else f"_uo_reshape({y}, ())" for y, spec in pairs]


def configure(
    node: ops.Primitive, settings: Mapping[str, Any], op: Definition, specs: Values
) -> None:
    """Give `node` the attributes that the user set on the op's class, such as `recompute`."""
    for name, value in {**settings, **sharding.layouts(op, specs, settings)}.items():
        node.add_prim_attr(name, value)


class CpuNode(ops.Custom):
    def __init__(self, name: str, text: str, outputs: int) -> None:
        path = build.trampoline()
        super().__init__(f"{path}:UnifiedOps{'One' if outputs == 1 else 'Many'}", func_type="aot")
        self.add_prim_attr("reg_op_name", re.sub(r"\W+", "_", name))
        self.add_prim_attr("multi_output", outputs > 1)
        _with_call(self, text)

    def __deepcopy__(self, memo: Any) -> CpuNode:
        return self


class Depend(ops.Primitive):
    """`ops.Depend`, whose own gradient fails to compile in a graph that has a hook."""

    def __init__(self) -> None:
        super().__init__("Depend")
        self.add_prim_attr("side_effect_propagate", 1)
        self.add_prim_attr("unified_ops", True)  # Equal primitives share a gradient.

    def get_bprop(self) -> Function:
        source = "def bprop(value, first, out, dout):\n    return dout, each(zeros, first)"
        return define_function(source, "bprop", {"each": ops.HyperMap(), "zeros": ops.ZerosLike()})


class Selector(ops.PrimitiveWithInfer):
    """A primitive that selects a function. It is used as `select(*values)(*values)`.

    While a graph is compiled, it gives `in_graph(*descriptions)`. These are the descriptions that
    MindSpore passes to `__infer__`, with each value's shape and dtype. So `in_graph` can generate a
    function for exactly that call.

    Outside a graph it gives the result of `eager()`, which is called only once.
    """

    def __init__(
        self, eager: Callable[[], Function] | None, in_graph: Function, writes: bool = False
    ) -> None:
        super().__init__("unified_ops_select")
        # Otherwise the compiler drops a statement such as `ops.add_(x, y)` without analysing it.
        if writes:
            self.add_prim_attr("side_effect_mem", True)
        self.set_const_prim(True)
        internals.infer_afresh(self)
        # Primitives with equal attributes would share their results.
        self.add_prim_attr("identity", id(self))
        self.eager, self.in_graph = eager, in_graph
        self._function: Function | None = None

    def forward_to(self, other: Selector) -> None:
        """Give the functions of `other` from now on."""
        self.eager, self.in_graph, self._function = other.eager, other.in_graph, None

    def __call__(self, *values: Any) -> Any:
        if self._function is None and self.eager:
            self._function = self.eager()
        return self._function

    def __infer__(self, *described: dict[str, Any]) -> dict[str, Any]:
        return {"dtype": None, "shape": None, "value": self.in_graph(*described)}

    def __deepcopy__(self, memo: Any) -> Selector:
        return self
