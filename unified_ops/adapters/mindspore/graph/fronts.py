"""Build the function that a graph runs for one call of an op.

Most calls are one node (entry.py). Any other call is traced from adapters/common/front.py.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import mindspore

from unified_ops.adapters.common import call_values, front
from unified_ops.adapters.common.functions import literal
from unified_ops.adapters.mindspore import internals
from unified_ops.adapters.mindspore.graph import descriptions, entry, precision, scopes, tracing
from unified_ops.adapters.mindspore.graph.descriptions import DESCRIBED, Described, Variable
from unified_ops.adapters.mindspore.graph.generated import Function, function
from unified_ops.adapters.mindspore.graph.script import Element, Number
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.schema.binding import Values
from unified_ops.core.xp.array import Array
from unified_ops.core.xp.functions import Namespace


def specialiser(op: Definition) -> Callable[..., Function]:
    """The `in_graph` of the op's `Selector`. It gives the function that a graph runs for a call."""
    specialise = functools.partial(_specialise, op)
    return precision.probing(len(op.argument_names) + 1, specialise) if op.autocast else specialise


def _specialise(op: Definition, *described: dict[str, Any], product: str = "float32") -> Function:
    *arguments, settings = described
    values, options = descriptions.values_of(op, arguments), dict(settings["value"] or ())
    low = precision.low_dtype(product, values) if op.autocast else None
    return scopes.named(op.name, _function(op, values, options, low), len(described))


def _function(
    op: Definition, values: Values, options: Mapping[str, Any], low: str | None
) -> Function:
    parameters = [*op.argument_names, "_uo_settings"]
    is_variable = any(isinstance(each, Variable) for each in call_values.flatten(values))
    if not (is_variable or front.is_needed(op, values) or DESCRIBED.runtime_numbers(op, values)):
        checked = DESCRIBED.checked(op, values)
        specs = DESCRIBED.specs(op, checked)
        call = entry.call_of(op, specs, options, low)
        if not call.needs_its_twin:
            return entry.entry(call, specs, parameters, _expressions(op, checked))
    return _Front(op, values, options).function(parameters, low)


def _expressions(op: Definition, values: Values) -> list[str]:
    return [
        f"{name}[{index}]" if isinstance(value, list) else name
        for name, value in ((op.argument_names[i], values[i]) for i in op.tensor_arguments)
        for index, item in enumerate(value if isinstance(value, list) else [value])
        if item is not None
    ]


class _Input(int):
    """The index of a tensor among the inputs of the traced function."""

    is_number = False


class _Front:
    def __init__(self, op: Definition, values: Values, settings: Mapping[str, Any]) -> None:
        self._op, self._settings = op, settings
        self._tensors: list[Described] = []
        # The source of each of those tensors, and what that source uses.
        self._passed: list[str] = []
        self._namespace: dict[str, Any] = {}
        self._values = [self._argument(index, value) for index, value in enumerate(values)]
        self._returned = ""

    def function(self, parameters: Sequence[str], low: str | None) -> Function:
        plan = functools.partial(entry.planned, self._settings, low)
        specs = [DESCRIBED.spec(each) for each in self._tensors]
        traced = tracing.trace(self._call, specs, plan)
        lines = [f"_uo_out = _uo_traced({', '.join(self._passed)})", f"return {self._returned}"]
        return function(parameters, lines, traced=traced, **self._namespace)

    def _argument(self, index: int, value: Any) -> Any:
        op, name = self._op, self._op.argument_names[index]
        argument = op.schema.arguments[index]
        variables = [each for each in call_values.flatten([value]) if isinstance(each, Variable)]
        if not variables:
            return self._with_inputs(value, name, is_written=index in op.mutated)
        is_list, is_whole = not isinstance(value, Variable), variables[0].is_whole
        is_operand = op.elementwise and argument.type.is_tensor and not is_list
        if not is_operand and (
            not argument.type.may_be_a_tensor or name in op.inference.parameters
        ):
            raise OpNotImplementedError(
                f"{op.name}: in a MindSpore graph, '{argument.name}' must be a constant"
            )
        convert = internals.primitive_class("TupleToTensor" if is_list else "ScalarToTensor")
        dtype = mindspore.int64 if is_whole else mindspore.float32
        self._namespace.update({f"convert{index}": convert(), f"dtype{index}": dtype})
        source = f"_uo_convert{index}({f'tuple({name})' if is_list else name}, _uo_dtype{index})"
        found = self._input(Described((len(value),) if is_list else (), dtype), source)
        found.is_number = is_operand
        return found

    def _with_inputs(self, value: Any, source: str, is_written: bool) -> Any:
        if isinstance(value, list):
            items = enumerate(value)
            return [self._with_inputs(x, f"{source}[{i}]", is_written) for i, x in items]
        if not isinstance(value, Described):
            return value
        if self._op.elementwise and not is_written:  # A native op may be the first to read it.
            source = entry.read(source, value.dtype, self._namespace)
        return self._input(value, source)

    def _input(self, tensor: Described, source: str) -> _Input:
        self._tensors.append(tensor)
        self._passed.append(source)
        return _Input(len(self._tensors) - 1)

    def _call(self, xp: Namespace, arrays: Sequence[Array]) -> list[Any]:
        writer = tracing.writer_of(xp)

        def given(value: Any) -> Any:
            if isinstance(value, _Input):
                return writer.element(arrays[value]) if value.is_number else arrays[value]
            return list(map(given, value)) if isinstance(value, list) else value

        computed: list[Any] = []
        sources = {id(array): source for array, source in zip(arrays, self._passed, strict=True)}

        def source(value: Any) -> str:
            if isinstance(value, list | tuple):
                items = "".join(f"{source(item)}, " for item in value)
                return f"[{items}]" if isinstance(value, list) else f"({items})"
            if id(value) in sources:
                return sources[id(value)]
            if not isinstance(value, Array | Number | Element):
                return literal(value)
            computed.append(value.scalar if isinstance(value, Element) else value)
            return f"_uo_out[{len(computed) - 1}]"

        values = list(map(given, self._values))
        self._returned = source(front.call(self._op, xp, values, writer.run))
        return computed or [0]
