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
        source += indented(delegation(op))
        namespace["ops"] = facade.operators(framework)
    source += indented(body)
    function = define_function(source, name, prefixed(namespace), f"{op.name} for {framework}")
    function.__module__ = f"{PROJECT}.{framework}"
    parts = op.schema.namespace, name, op.schema.overload
    function.__qualname__ = ".".join(filter(None, parts))
    function.__doc__ = f"{op.schema}\n\n{op.doc}".strip()
    return function


def delegation(op: Definition) -> str:
    """`Definition.delegated` as source code.

    It uses the op's arguments, and `_uo_ops` for `xp.ops`.
    """
    lines = []
    for attribute, other in op.delegates.items():
        passed = ", ".join(f"{name}={name}" for name in other.argument_names)
        lines += [f"if {attribute}:", f"    return _uo_ops.{'.'.join(path_of(other))}({passed})"]
    generators = (each for each in op.schema.arguments if each.type.base == "Generator")
    return "\n".join([*lines, *(f"{each.python_name} = None" for each in generators)])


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
