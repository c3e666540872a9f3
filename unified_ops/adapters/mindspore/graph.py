"""An op in a compiled graph: source that is generated for one call, with its dtypes and attributes.

The call's tensors are the generated functions' parameters t0, t1 and so on.
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import mindspore

from unified_ops.adapters import graph_call
from unified_ops.adapters import values as forms
from unified_ops.adapters.functions import as_tuple, indented, literal, prefixed
from unified_ops.adapters.mindspore import amp, build, graph_helpers, primitives, target, xp
from unified_ops.adapters.mindspore.descriptions import specs_of
from unified_ops.adapters.mindspore.tensors import TENSORS
from unified_ops.core import gradient, gradient_policy
from unified_ops.core.callback import Callback
from unified_ops.core.definition import Definition
from unified_ops.core.dtypes import DType
from unified_ops.core.source import define_function
from unified_ops.kernels.choice import has_kernel


def specialise(op: Definition, *described: Any) -> Callable[..., Any]:
    """The function that a graph runs for this call. It takes the op's arguments."""
    *arguments, settings = described
    specs: Sequence[Any] = specs_of(op, arguments)
    if (dtype := amp.common_dtype(op, specs, in_graph=True)) is not None:
        ours = TENSORS.our_dtypes[dtype]
        specs = op.map_tensors(
            specs, lambda s: type(s)(s.shape, ours) if s.dtype.is_floating else s
        )
    return GraphOp(op, specs, dict(settings["value"] or ())).entry()


def _source(value: Any) -> str:
    """Source for a value in which names stand for tensors."""
    if isinstance(value, _Name):
        return str(value)
    if isinstance(value, DType):
        return f"_uo_xp.{value}"
    if isinstance(value, list):
        return f"[{', '.join(map(_source, value))}]"
    return as_tuple(map(_source, value)) if isinstance(value, tuple) else literal(value)


class _Name(str):
    """An expression."""


def _names(prefix: str, count: int) -> list[_Name]:
    return [_Name(f"{prefix}{index}") for index in range(count)]


def _items(name: str, count: int) -> list[_Name]:
    return [_Name(name)] if count == 1 else [_Name(f"{name}[{i}]") for i in range(count)]


class GraphOp:
    def __init__(self, op: Definition, specs: Sequence[Any], settings: dict[str, Any]) -> None:
        self.op, self.specs, self.settings = op, specs, settings
        self.outputs = op.infer(specs)
        self._input_specs = forms.inputs_of(op, specs)
        self._output_specs = graph_call.in_node_order(op, self.outputs)
        self._inputs = _names("t", len(self._input_specs))
        self._namespace = prefixed({"xp": xp, "helpers": graph_helpers, "ms": mindspore})
        for name in ("reference", "backward"):
            self._namespace[f"_uo_{name}"] = getattr(getattr(op, name), "function", None)
        self._namespace["_uo_Cell"] = mindspore.nn.Cell

    def entry(self) -> Callable[..., Any]:
        op = self.op
        self._namespace["_uo_node"] = self.node()
        given = [
            name if not isinstance(spec, list) else f"{name}[{index}]"
            for name, spec in ((op.argument_names[i], self.specs[i]) for i in op.tensor_arguments)
            for index, item in enumerate(spec if isinstance(spec, list) else [spec])
            if item is not None
        ]
        pairs = zip(given, self._input_specs, strict=True)
        cast = [f"_uo_xp.astype({x}, {self._dtype(spec.dtype)})" for x, spec in pairs]
        places = forms.with_inputs(op, self.specs, range(len(given)))
        for place in forms.flatten(places[index] for index in self._spoilt_by_writes()):
            cast[place] = f"_uo_helpers.copy({cast[place]})"
        values = forms.with_inputs(op, self.specs, map(_Name, given))
        outputs = self._nested(_items("_uo_out", len(self._output_specs)))
        lines = [f"_uo_out = _uo_node({', '.join(cast)})"]
        # No write may start until every output has been computed from the old values.
        lines += [
            f"{old}.copy_(_uo_ms.ops.depend({new}, _uo_out))"
            for old, new in forms.writes(op, values, outputs)
        ]
        outputs = forms.with_mutated(op, values, forms.results_among(op, outputs))
        lines.append(f"return {_source(forms.as_returned(op, outputs))}")
        return self._define("entry", [*op.argument_names, "_uo_settings"], lines)

    def _spoilt_by_writes(self) -> Sequence[int]:
        """The arguments whose old values are needed after a write. Any may be the one written."""
        op = self.op
        if op.mutated and not has_kernel(op, self.specs, self.outputs, target.device()):
            return op.tensor_arguments  # What the reference returns may be one of them.
        return (
            gradient_policy.saved_arguments(op) if op.mutated and gradient.has_gradient(op) else ()
        )

    def node(self) -> Any:
        """What computes the outputs from t0, t1..., with the op's gradient."""
        op = self.op
        if op.reference is not None:
            self._define("by_reference", self._inputs, self._reference_lines())
        if not has_kernel(op, self.specs, self.outputs, target.device()):
            if op.backward is None:
                return self._namespace["_uo_by_reference"]
            return self._cell("by_reference", self._inputs, self._bprop())
        text = graph_call.encode(op, self.specs, self.outputs)
        node = primitives.node(op.name, text, len(self._inputs), len(self._output_specs))
        primitives.configure(node, self.settings, op, self.specs)
        self._namespace["_uo_primitive"] = node
        if isinstance(node, primitives.CpuNode):
            if all(spec.ndim for spec in self._output_specs):
                node.bprop = self._bprop()
                return node
            return self._with_scalars(node)
        return self._cell("primitive", self._inputs, self._bprop())

    def _with_scalars(self, node: Any) -> Any:
        """A graph turns a Custom's 0-d result into a Python number, so the node gives it as [1]."""
        node.add_prim_attr(primitives.LIFT_ATTRIBUTE, True)
        pairs = zip(_items("out", len(self._output_specs)), self._output_specs, strict=True)
        outputs = [y if spec.ndim else _Name(f"_uo_xp.reshape({y}, ())") for y, spec in pairs]
        lines = [f"out = _uo_primitive({', '.join(self._inputs)})"]
        self._define("lowered", self._inputs, [*lines, f"return {_source(forms.packed(outputs))}"])
        return self._cell("lowered", self._inputs, self._bprop())

    def _reference_lines(self) -> list[str]:
        op = self.op
        assert op.reference is not None
        pairs = zip(self._inputs, self._input_specs, strict=True)
        wide = [
            _Name(f"_uo_xp.astype({t}, _uo_xp.float32)") if s.dtype.is_half else t for t, s in pairs
        ]
        named = op.by_name(forms.with_inputs(op, self.specs, wide))
        results = self._picked("found", self.outputs, [each.type.is_list for each in op.outputs])
        narrowed = []
        for each, result, spec in zip(op.outputs, results, self.outputs, strict=True):
            wrapped = "{}" if each.differentiable else "_uo_ms.ops.stop_gradient({})"
            casts = [
                _Name(wrapped.format(f"_uo_xp.astype({y}, {self._dtype(s.dtype)})"))
                for y, s in zip(forms.flatten([result]), forms.flatten([spec]), strict=True)
            ]
            narrowed += forms.unflatten([spec], casts)
        return [
            f"found = _uo_reference(_uo_xp{self._passed(op.reference, named)})",
            f"return {_source(forms.packed(graph_call.in_node_order(op, narrowed)))}",
        ]

    def _bprop(self) -> Callable[..., Any]:
        return self._deferred("bprop", [*self._inputs, "out", "dout"], self._bprop_lines)

    def _bprop_lines(self) -> list[str]:
        op, count = self.op, len(self._output_specs)
        outputs, cotangents = _names("y", count), _names("g", count)
        everything = [*self._inputs, *outputs, *cotangents]
        if op.reference is not None and gradient.has_gradient(op):
            self._define_derived(cotangents)
        if not gradient.has_gradient(op):
            refusals = [
                self._refusal(i, gradient.missing_gradient(op)) for i in range(len(self._inputs))
            ]
            body = as_tuple(
                f"{refuse}({t})" for refuse, t in zip(refusals, self._inputs, strict=True)
            )
        elif op.backward is None:
            body = f"_uo_derived({', '.join([*self._inputs, *cotangents])})"
        else:
            self._define("written", everything, self._written_lines(outputs, cotangents))
            if True:
                self._namespace["_uo_linked"] = self._cell(
                    "written", everything, self._second_order(outputs, cotangents)
                )
            body = f"_uo_{'linked' if True else 'written'}({', '.join(everything)})"
        unpack = [
            f"{name} = {item}"
            for names, whole in ((outputs, "out"), (cotangents, "dout"))
            for name, item in zip(names, _items(whole, count), strict=True)
        ]
        return [*unpack, f"return {body}"]

    def _written_lines(self, outputs: Sequence[_Name], cotangents: Sequence[_Name]) -> list[str]:
        op = self.op
        assert op.backward is not None
        values = forms.with_inputs(op, self.specs, self._inputs)
        grads = zip(op.output_names, self._nested(cotangents), strict=True)
        named: dict[str, Any] = {f"grad_{name}": each for name, each in grads}
        # The compiler drops the gradients that nothing uses.
        named["needs_grad"] = tuple(op.schema.arguments[i].name for i in op.tensor_arguments)
        named.update(op.by_name(values, self._nested(outputs)))
        inputs = [self.specs[index] for index in op.tensor_arguments]
        given = forms.flatten(self._picked("found", inputs, [isinstance(s, list) for s in inputs]))
        gradients = [
            f"_uo_helpers.fit({g}, {t})" if spec.dtype.is_floating else f"_uo_xp.zeros_like({t})"
            for g, t, spec in zip(given, self._inputs, self._input_specs, strict=True)
        ]
        return [
            f"found = _uo_backward(_uo_xp{self._passed(op.backward, named)})",
            f"return {as_tuple(gradients)}",
        ]

    def _define_derived(self, cotangents: Sequence[_Name]) -> None:
        """`derived(t..., g...)`: the reference's gradient for each of t0, t1..."""
        everything, inputs = [*self._inputs, *cotangents], ", ".join(self._inputs)
        floating = [i for i, spec in enumerate(self._output_specs) if spec.dtype.is_floating]
        ys = [_items("out", len(cotangents))[i] for i in floating]
        weighed = f"{as_tuple(ys)}, {as_tuple(cotangents[i] for i in floating)}"
        lines = [f"out = _uo_by_reference({inputs})", f"return _uo_helpers.weighted_sum({weighed})"]
        self._define("loss", everything, lines)
        self._define(
            "derived", everything, self._gradient_of("loss", everything, len(self._inputs))
        )

    def _second_order(self, outputs: Sequence[_Name], cotangents: Sequence[_Name]) -> Any:
        """The `bprop` of `written`. The outputs get none: the reference computes them again."""
        op, variables = self.op, [*self._inputs, *cotangents]
        parameters = [*self._inputs, *outputs, *cotangents, "out", "dout"]
        zeros = [f"_uo_xp.zeros_like({y})" for y in outputs]
        if op.reference is None:
            refuse = self._refusal("higher", gradient.missing_higher_order(op))
            found = [f"{refuse}({each})" for each in variables]
            lines = []
        else:
            again = _names("h", len(self._inputs))
            loss = (
                f"_uo_helpers.weighted_sum(_uo_derived({', '.join(variables)}), {as_tuple(again)})"
            )
            self._define("second_loss", [*variables, *again], [f"return {loss}"])
            lines = self._gradient_of("second_loss", [*variables, "*dout"], len(variables))
            lines[-1] = lines[-1].replace("return", "found =", 1)
            found = [f"found[{index}]" for index in range(len(variables))]
        count = len(self._inputs)
        lines.append(f"return {as_tuple([*found[:count], *zeros, *found[count:]])}")
        return self._deferred("second_order", parameters, lambda: lines)

    def _gradient_of(self, function: str, arguments: Sequence[str], count: int) -> list[str]:
        """Lines that give the gradients of `function` for its first `count` arguments."""
        self._namespace["_uo_grad"] = mindspore.ops.GradOperation(get_all=True)
        return [f"return _uo_grad(_uo_{function})({', '.join(arguments)})[:{count}]"]

    def _cell(self, forward: str, parameters: Sequence[str], bprop: Callable[..., Any]) -> Any:
        """A cell that calls `forward`, and whose gradient is `bprop`."""
        names = ", ".join(parameters)
        source = f"""
class Cell(_uo_Cell):
    def construct(self, {names}):
        return _uo_{forward}({names})

    def bprop(self, {names}, out, dout):
        return _uo_{bprop.__name__}({names}, out, dout)
"""
        return define_function(source, "Cell", self._namespace)()

    def _refusal(self, key: object, error: Exception) -> str:
        self._namespace[f"_uo_refuse_{key}"] = primitives.node(self.op.name, f"!{error}", 1, 1)
        return f"_uo_refuse_{key}"

    def _define(self, name: str, parameters: Iterable[str], lines: Iterable[str]) -> Any:
        source = f"def {name}({', '.join(parameters)}):\n" + indented("\n".join(lines))
        self._namespace[f"_uo_{name}"] = define_function(source, name, self._namespace)
        return self._namespace[f"_uo_{name}"]

    def _deferred(
        self, name: str, parameters: Sequence[str], lines: Callable[[], list[str]]
    ) -> Any:
        """A `bprop` whose body is parsed afresh when it is inferred.

        It must share no parsed helper with an earlier graph, whose passes empty their branches.
        """

        def body(*_: Any) -> Any:
            build.forget_parsed_functions()
            return self._define("body", parameters, lines())

        self._namespace["_uo_later"] = primitives.Selector(None, body)
        return self._define(name, parameters, [f"return _uo_later(t0)({', '.join(parameters)})"])

    def _nested(self, names: Sequence[_Name]) -> list[Any]:
        return graph_call.from_node_order(self.op, self.outputs, names)

    def _dtype(self, dtype: DType) -> str:
        self._namespace[f"_uo_{dtype}"] = TENSORS.native_dtype(self.op, dtype)
        return f"_uo_{dtype}"

    @staticmethod
    def _passed(callback: Callback, named: dict[str, Any]) -> str:
        """By position as far as that goes: in a gradient's graph, a tensor takes no keyword."""
        declared = list(inspect.signature(callback.function).parameters.values())[1:]
        leading = itertools.takewhile(
            lambda each: (
                each.kind is each.POSITIONAL_OR_KEYWORD and each.name in callback.parameters
            ),
            declared,
        )
        count = len(list(leading))
        return "".join(
            f", {name + '=' if index >= count else ''}{_source(named[name])}"
            for index, name in enumerate(callback.parameters)
        )

    @staticmethod
    def _picked(name: str, specs: Sequence[Any], is_list: Sequence[bool]) -> list[Any]:
        """Expressions for the parts of what an author's function returned, one for each spec."""
        wholes = _items(name, len(specs))
        if len(specs) == 1 and not is_list[0]:
            wholes = [_Name(f"_uo_helpers.first({name})")]
        return [
            [item and _Name(f"_uo_helpers.item({whole}, {i})") for i, item in enumerate(spec)]
            if isinstance(spec, list)
            else spec and whole
            for whole, spec in zip(wholes, specs, strict=True)
        ]
