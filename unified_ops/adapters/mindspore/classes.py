"""An op as a class, such as `RmsNorm(eps=1e-6)`.

The constructor takes the op's attributes, and a call of the object takes its tensors.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from mindspore import ops

from unified_ops.adapters.common.functions import (
    as_tuple,
    delegation,
    for_delegation,
    indented,
    parameter_list,
    prefixed,
)
from unified_ops.adapters.mindspore import internals
from unified_ops.adapters.mindspore.graph.primitives import Selector
from unified_ops.core.definition.definition import Definition
from unified_ops.core.plugins.hooks import PROJECT
from unified_ops.core.schema.model import Argument
from unified_ops.core.source import define_function


class Operator(ops.Custom, internals.JitClass):
    """The base of every op's class.

    Graph mode ignores the `__call__` of a primitive, so the object could not learn the call's
    dtypes or which optional tensors it has. `JitClass` makes the compiler read `__call__`.
    """

    name, func_type = "Custom", "aot"
    # The settings from `add_prim_attr`, such as `recompute`. They go to the primitive in the graph.
    _uo_settings: tuple[tuple[str, Any], ...] = ()

    @property
    def attrs(self) -> dict[str, Any]:
        return dict(self._uo_settings)

    def add_prim_attr(self, name: str, value: Any) -> Operator:
        self._uo_settings = tuple({**self.attrs, name: value}.items())
        return self

    def del_prim_attr(self, name: str) -> Operator:
        self._uo_settings = tuple(pair for pair in self._uo_settings if pair[0] != name)
        return self

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _restore, (type(self), vars(self))

    def __deepcopy__(self, memo: Any) -> Operator:
        return _restore(type(self), copy.deepcopy(self.__dict__, memo))

    def __repr__(self) -> str:
        given = (f"{k[5:]}={v!r}" for k, v in vars(self).items() if k.startswith("_arg_"))
        return f"{type(self).__name__}({', '.join(given)})"


def _start(operator: Operator) -> None:
    # Skip `Custom.__init__`. It costs as much as several calls, and we choose the kernel later.
    internals.require(internals.CLASSES, type(operator).__name__)
    internals.init_primitive(operator, operator.name)


# Pickles refer to this function by name, so it must not be renamed or moved.
def _restore(cls: type[Operator], state: dict[str, Any]) -> Operator:
    operator = cls.__new__(cls)
    _start(operator)
    operator.__dict__.update(state)
    return operator


def class_name(op: Definition) -> str:
    """`rms_norm` gives RmsNorm, `add_` gives Add_, and `pad.circular` gives PadCircular."""
    words = f"{op.schema.base_name}_{op.schema.overload}".split("_")
    name = "".join(word[:1].upper() + word[1:] for word in words)
    return (
        "_" * op.schema.base_name.startswith("_") + name + "_" * op.schema.base_name.endswith("_")
    )


def define_class(
    op: Definition, select: Selector, delegates: Mapping[Definition, Selector]
) -> type:
    name = class_name(op)
    attributes = [each for each in op.schema.arguments if not each.type.is_tensor]
    stored = "".join(f"\n_uo_self._arg_{a.python_name} = {a.python_name}" for a in attributes)
    methods = f"def __init__({_parameters('_uo_self', attributes)}):\n"
    methods += indented(f"_uo_start(_uo_self){stored}")
    # MindSpore's compiler takes a parameter named `self` for the method's object.
    tensors = {
        each: replace(each, name="self_") if each.name == "self" else each
        for each in op.schema.arguments
        if each.type.is_tensor
    }
    values = [
        tensors[each].python_name if each in tensors else f"self._arg_{each.python_name}"
        for each in op.schema.arguments
    ]
    methods += f"def __call__({_parameters('self', tensors.values())}):\n"
    namespace: dict[str, Any] = {"base": Operator, "select": select, "start": _start}
    if delegates:
        selectors = {other: f"select{index}" for index, other in enumerate(delegates)}
        namespace.update(for_delegation("mindspore"))
        namespace.update({selectors[other]: each for other, each in delegates.items()})
        choice = delegation(op, lambda other: _call(selectors[other], other.argument_names))
        methods += indented(f"{as_tuple(op.argument_names)} = {as_tuple(values)}\n{choice}")
        values = list(op.argument_names)
    methods += indented(f"return {_call('select', values)}")
    source = f"class {name}(_uo_base):\n{indented(methods)}"
    cls = define_function(source, name, prefixed(namespace))
    cls.__module__, cls.__doc__ = f"{PROJECT}.mindspore", f"{op.schema}\n\n{op.doc}".strip()
    cls.__qualname__ = ".".join(filter(None, (op.schema.namespace, name)))
    if any(each.name == "self" for each in tensors):
        cls.__call__ = _taking_self(cls.__call__)
    return cls


def _call(selector: str, values: Iterable[str]) -> str:
    passed = ", ".join([*values, "self._uo_settings"])
    return f"_uo_{selector}({passed})({passed})"


def _taking_self(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `method` so that callers can pass `self=`. The compiler reads the unwrapped method."""

    @functools.wraps(method)
    def call(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
        named = {"self_" if name == "self" else name: value for name, value in kwargs.items()}
        return method(operator, *args, **named)

    return call


def _parameters(first: str, arguments: Iterable[Argument]) -> str:
    return ", ".join(filter(None, [first, parameter_list(arguments)]))
