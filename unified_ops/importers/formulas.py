"""Create an op's backward from its entry in OpPlugin's derivatives file."""

from __future__ import annotations

import re
from collections.abc import Callable

from unified_ops.core.schema.model import Schema, python_name
from unified_ops.core.source import define_function
from unified_ops.importers import expressions
from unified_ops.importers.documents import Mapping
from unified_ops.importers.expressions import Node, Unsupported
from unified_ops.importers.vocabulary import CONSTANTS, plain_name

Overloads = dict[str, list[Schema]]

_SETTINGS = ("name", "version", "output_differentiability")
_OPERATORS = {mark: mark for mark in ("+", "-", "*", "/", "==", "!=", "<", "<=", ">", ">=")}
_OPERATORS.update({"&&": "and", "||": "or"})
_METHODS = {
    **{(name, 0): "tuple({0}.shape)" for name in ("sizes", "sym_sizes")},
    **{(name, 1): "{0}.shape[{1}]" for name in ("size", "sym_size")},
    **{(name, 0): "({0} is not None)" for name in ("defined", "has_value")},
    **{(name, 0): "{0}" for name in ("value", "contiguous", "clone", "expect_int")},
    ("dim", 0): "{0}.ndim",
    ("scalar_type", 0): "{0}.dtype",
    ("neg", 0): "(-{0})",
    ("mul", 1): "({0} * {1})",
}


def nondifferentiable(schema: Schema, entry: Mapping) -> list[str]:
    """The names of the results that have no gradient according to `entry`."""
    names, flags = [each.name for each in schema.returns], entry.get("output_differentiability")
    if flags is None:
        # As in torch, a formula that uses `grad` and not `grads` covers only the first result.
        formulas = " ".join(str(value) for key, value in entry.items() if key != "name")
        return names[1:] if re.search(r"\bgrad\b", formulas) and "grads" not in formulas else []
    words = [str(flag).lower() for flag in flags] if isinstance(flags, list) else []
    if len(words) != len(names) or not set(words) <= {"true", "false"}:
        raise entry.error(f"output_differentiability needs true or false for each of {names}")
    return [name for name, word in zip(names, words, strict=True) if word == "false"]


def strays(schema: Schema, entry: Mapping) -> list[str]:
    """The entry's keys that name neither an argument nor a result of the op."""
    known = {*_SETTINGS, *(each.name for each in schema.arguments)}
    known.update(each.name for each in schema.returns)
    return [
        key
        for key in entry
        if not all(name in known or re.fullmatch(r"result\d*", name) for name in _targets(key))
    ]


def _targets(key: str) -> list[str]:
    return [name.strip() for name in key.split(",")]


def backward(schema: Schema, entry: Mapping, ops: Overloads) -> Callable[..., object]:
    """The backward function. Its formulas can call `ops`, which are in the schema's namespace.

    We generate Python source, because MindSpore compiles a backward from its source. No text from
    the YAML file is copied into that source. It consists only of templates from this module,
    checked names, and numbers.
    """
    writer = _Writer(schema, entry, ops)
    tensors = [each.name for each in schema.arguments if each.type.is_tensor]
    gradients = dict.fromkeys(tensors, "None")
    lines: list[str] = []
    for key, formula in entry.items():
        targets = _targets(key)
        if not set(targets) <= set(tensors) or formula == "non_differentiable":
            continue  # Skip the name, the version and the forward-mode formulas.
        node = expressions.parse(str(formula))
        try:
            source = writer.write(node)
        except Unsupported as error:
            raise Unsupported(f"{error}, in '{str(formula)[:200]}'") from None
        found = f"_uo_found{len(lines)}"
        lines.append(f"    {found} = {source}\n")
        gradients.update(
            {t: f"{found}[{i}]" if len(targets) > 1 else found for i, t in enumerate(targets)}
        )
    header = f"def backward({', '.join(['xp', *sorted(writer.used)])}):\n"
    returned = f"    return {', '.join(gradients.values())}\n"
    return define_function(header + "".join(lines) + returned, "backward", {})


class _Writer:
    def __init__(self, schema: Schema, entry: Mapping, ops: Overloads) -> None:
        self._namespace, self._ops = schema.namespace, ops
        results = [python_name(each.name) for each in schema.returns]
        constant = nondifferentiable(schema, entry)
        self._grads = [
            f"grad_{python_name(r.name)}" for r in schema.returns if r.name not in constant
        ]
        self._names = {
            **{f"result{index}": name for index, name in enumerate(results)},
            **{each.name: python_name(each.name) for each in schema.returns},
            **{each.name: each.python_name for each in schema.arguments},
            **dict(zip(["result"], results, strict=False)),
            **{name: name for name in self._grads},
            **dict(zip(["grad"], self._grads, strict=False)),
        }
        self.used: set[str] = set()

    def write(self, node: Node) -> str:
        if node.kind == "value":
            return (
                repr(node.value).replace("inf", "1e999")
                if type(node.value) is float
                else repr(node.value)
            )
        if node.kind == "name":
            return self._name(node.name)
        if node.kind == "[]" and node.operands[0] == Node("name", "grads"):
            return self._cotangent(node.operands[1].value)
        parts = [self.write(operand) for operand in node.operands]
        if node.kind in _OPERATORS:
            return f"({parts[0]} {_OPERATORS[node.kind]} {parts[1]})"
        if node.kind == "call":
            return self._call(plain_name(node.name), parts)
        forms = {
            "?": "({1} if {0} else {2})",
            "unary-": "(-{0})",
            "unary!": "(not {0})",
            "[]": "{0}[{1}]",
        }
        form = forms.get(node.kind) or _METHODS.get((node.name, len(parts) - 1))
        if node.kind == "list":
            return f"({''.join(f'{part}, ' for part in parts)})"
        if form is None:
            raise Unsupported(f"'{node.name or node.kind}' is C++ that cannot be evaluated")
        return form.format(*parts)

    def _name(self, name: str) -> str:
        if name in self._names:
            self.used.add(self._names[name])
            return self._names[name]
        if plain_name(name) not in CONSTANTS:
            raise Unsupported(f"'{name}' is not known")
        value = CONSTANTS[plain_name(name)]
        return f"xp.{value}" if isinstance(value, str) else repr(value)

    def _cotangent(self, index: float | str | None) -> str:
        if not isinstance(index, int) or index >= len(self._grads):
            raise Unsupported(f"there is no grads[{index}]")
        return self._name(self._grads[index])

    def _call(self, name: str, parts: list[str]) -> str:
        if name in self._ops:
            passed = ", ".join(_with_keywords(parts, self._ops[name]))
            return f"xp.ops.{self._namespace}.{python_name(name)}({passed})"
        if (name, len(parts)) == ("maybe_multiply", 2):
            return f"({parts[0]} * {parts[1]})"
        if (name, len(parts)) == ("zeros_like", 1):
            return f"xp.zeros_like({parts[0]})"
        raise Unsupported(f"'{name}' is not among the ops that were loaded")


def _with_keywords(parts: list[str], overloads: list[Schema]) -> list[str]:
    """Add keywords to the keyword-only arguments, which the C++ formula passes by position."""
    fitting = [each.arguments for each in overloads if len(each.arguments) >= len(parts)]
    if not fitting:
        raise Unsupported(f"'{overloads[0].base_name}' does not take {len(parts)} arguments")
    arguments = min(fitting, key=lambda taken: sum(a.keyword_only for a in taken[: len(parts)]))
    pairs = zip(arguments, parts, strict=False)
    return [f"{each.python_name}={part}" if each.keyword_only else part for each, part in pairs]
