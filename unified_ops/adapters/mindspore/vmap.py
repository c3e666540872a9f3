"""The vmap rule of our primitives: `Batch` is run on stand-ins, which write down what it does."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from mindspore.ops._vmap.vmap_base import vmap_rules_getters

from unified_ops.adapters import graph_call
from unified_ops.adapters import values as forms
from unified_ops.adapters.batching import Batch
from unified_ops.adapters.functions import as_tuple, indented, prefixed
from unified_ops.adapters.mindspore import xp
from unified_ops.adapters.mindspore.descriptions import DESCRIBED, Described
from unified_ops.adapters.mindspore.graph import GraphOp
from unified_ops.adapters.mindspore.primitives import CALL_ATTRIBUTE, Selector
from unified_ops.core.source import define_function


def register() -> None:
    previous = vmap_rules_getters.get("Custom", None)

    def get_rule(primitive: Any, size: int) -> Any:
        text = getattr(primitive, "attrs", {}).get(CALL_ATTRIBUTE, "!")
        if text.startswith("!"):
            return previous(primitive, size) if previous else None
        select = Selector(None, functools.partial(_rule_for, text, size))

        def rule(*pairs: Any) -> Any:
            return select(*pairs)(*pairs)

        return rule

    vmap_rules_getters.register("Custom")(get_rule)


class _Value(Described):
    def __init__(self, script: _Script, source: str, shape: Sequence[int], dtype: Any) -> None:
        super().__init__(shape, dtype)
        self._script, self.name = script, f"v{len(script.lines)}"
        script.lines.append(f"{self.name} = {source}")

    def __getitem__(self, index: int) -> _Value:
        return _Value(self._script, f"{self.name}[{index}]", self.shape[1:], self.dtype)


class _Script:
    """The part of `xp` that `Batch` uses."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.namespace = prefixed({"xp": xp})

    def moveaxis(self, x: _Value, source: int, destination: int) -> _Value:
        shape = list(x.shape)
        shape.insert(destination, shape.pop(source))
        return _Value(self, f"_uo_xp.moveaxis({x.name}, {source}, {destination})", shape, x.dtype)

    def reshape(self, x: _Value, shape: tuple[int, ...]) -> _Value:
        return _Value(self, f"_uo_xp.reshape({x.name}, {shape})", shape, x.dtype)

    def broadcast_to(self, x: _Value, shape: tuple[int, ...]) -> _Value:
        if x.shape == shape:
            return x
        return _Value(self, f"_uo_xp.broadcast_to({x.name}, {shape})", shape, x.dtype)

    def stack(self, parts: Sequence[_Value]) -> _Value:
        source = f"_uo_xp.stack({as_tuple(each.name for each in parts)})"
        return _Value(self, source, (len(parts), *parts[0].shape), parts[0].dtype)

    def call(self, op: Any, values: Sequence[Any]) -> list[Any]:
        call, name = GraphOp(op, DESCRIBED.specs(op, values), {}), f"_uo_node{len(self.lines)}"
        self.namespace[name] = call.node()
        self.lines.append(f"out = {name}{as_tuple(x.name for x in forms.inputs_of(op, values))}")
        specs = graph_call.in_node_order(op, call.outputs)
        outputs = [
            _Value(
                self,
                f"out[{i}]" if len(specs) > 1 else "out",
                s.shape,
                DESCRIBED.native_dtypes[s.dtype],
            )
            for i, s in enumerate(specs)
        ]
        return graph_call.from_node_order(op, call.outputs, outputs)


def _rule_for(text: str, size: int, *pairs: dict[str, Any]) -> Callable[..., Any]:
    (op, template), script = graph_call.decode(text), _Script()
    inputs = [
        _Value(script, f"p{i}[0]", pair["shape"][0], pair["dtype"][0].element_type())
        for i, pair in enumerate(pairs)
    ]
    axes = [pair["value"][1] for pair in pairs]
    values = forms.with_inputs(op, template, inputs)
    if all(axis is None for axis in axes):
        outputs, axis = script.call(op, values), None
    else:
        call = functools.partial(script.call, op)
        outputs, axis = Batch(op, DESCRIBED, script, values, axes, size, call).run(), 0
    returned = [f"({y.name}, {axis})" for y in graph_call.in_node_order(op, outputs)]
    script.lines.append(f"return {returned[0] if len(returned) == 1 else as_tuple(returned)}")
    header = f"def rule({', '.join(f'p{i}' for i in range(len(pairs)))}):\n"
    return define_function(header + indented("\n".join(script.lines)), "rule", script.namespace)
