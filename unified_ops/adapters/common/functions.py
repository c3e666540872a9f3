"""Generate the function that users call, with the op's own signature and documentation.

The function is made from real source, because the frameworks' graph compilers read or trace it.
"""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Iterable
from typing import Any

from unified_ops.adapters.common import facade
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import wrong_type
from unified_ops.core.plugins import extensions
from unified_ops.core.plugins.hooks import PROJECT
from unified_ops.core.plugins.operators import path_of
from unified_ops.core.schema.model import Argument, python_name
from unified_ops.core.source import define_function


def facade_function(
    framework: str, op: Definition, body: str, **namespace: Any
) -> Callable[..., Any]:
    """A function with the op's parameters. `body` sees each `namespace` name as `_uo_<name>`."""
    name = python_name(op.schema.base_name)
    source = f"def {name}({parameter_list(op.schema.arguments)}):\n"
    if op.delegates:
        source += indented(delegation(op, _through_facade))
        namespace.update(for_delegation(framework), ops=facade.operators(framework))
    source += indented(body)
    function = define_function(source, name, prefixed(namespace), f"{op.name} for {framework}")
    function.__module__ = f"{PROJECT}.{framework}"
    parts = op.schema.namespace, name, op.schema.overload
    function.__qualname__ = ".".join(filter(None, parts))
    function.__doc__ = f"{op.schema}\n\n{op.doc}".strip()
    return function


def delegation(op: Definition, call: Callable[[Definition], str]) -> str:
    """`Definition.delegated` as source code. `call` gives the source that calls a delegate.

    It uses the op's arguments, and the names of `for_delegation`.
    """
    arguments = dict(zip(op.argument_names, op.schema.arguments, strict=True))
    generators = [name for name, each in arguments.items() if each.type.base == "Generator"]
    lines = []
    for name in generators:  # A call that draws nothing would never look at it.
        lines += [f"if {name} is not None and not _uo_isinstance({name}, _uo_Generator):"]
        lines += [f"    _uo_refuse_generator({op.name!r}, {name!r}, {name})"]
    for name, other in op.delegates.items():
        # A delegate need not take a bool. So a value of a wrong type stays here, and is refused.
        test = f"{name} == True" if arguments[name].type.base == "bool" else name
        lines += [f"if {test}:", f"    return {call(other)}"]
    return "\n".join([*lines, *(f"{name} = None" for name in generators)])


def for_delegation(framework: str) -> dict[str, Any]:
    generator = extensions.load_adapter(framework)._generator_class
    return {"isinstance": isinstance, "Generator": generator, "refuse_generator": _refuse_generator}


def _refuse_generator(op_name: str, argument: str, value: object) -> None:
    raise wrong_type(op_name, argument, "a Generator of this framework", value)


def _through_facade(op: Definition) -> str:
    passed = ", ".join(f"{name}={name}" for name in op.argument_names)
    return f"_uo_ops.{'.'.join(path_of(op))}({passed})"


def prefixed(namespace: dict[str, Any]) -> dict[str, Any]:
    """Prefix the names that generated source uses, so that no op argument can shadow them."""
    return {f"_uo_{key}": value for key, value in namespace.items()}


def indented(body: str) -> str:
    return textwrap.indent(textwrap.dedent(body).strip("\n"), "    ") + "\n"


def parameter_list(arguments: Iterable[Argument]) -> str:
    parts: list[str] = []
    for each in arguments:
        if each.keyword_only and "*" not in parts:
            parts.append("*")
        parts.append(each.python_name + (f"={literal(each.default)}" if each.has_default else ""))
    return ", ".join(parts)


def as_tuple(names: Iterable[str]) -> str:
    return f"({''.join(f'{name}, ' for name in names)})"


def literal(value: Any) -> str:
    """Source for the value of an attribute."""
    if isinstance(value, tuple):
        return as_tuple(map(literal, value))
    if isinstance(value, float) and not math.isfinite(value):
        return "1e999" if value > 0 else "-1e999" if value < 0 else "(1e999 - 1e999)"
    return repr(str(value) if isinstance(value, str) else value)
