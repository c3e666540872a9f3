"""Write a program as the function that a user of one framework would write."""

from __future__ import annotations

import ast
import itertools
import textwrap
from collections.abc import Iterable, Mapping

from unified_ops.core.definition.definition import Definition
from unified_ops.core.plugins import registry
from unified_ops.core.plugins.hooks import PROJECT
from unified_ops.core.schema.model import python_name
from unified_ops.testing.programs.modes import Dialect, Mode
from unified_ops.testing.programs.program import (
    FUNCTIONS,
    Block,
    Body,
    Program,
    Step,
    free_names,
)

_SAVED_HOOKS = {
    "numpy": "if True:",
    "torch": "with torch.autograd.graph.saved_tensors_hooks(pack, unpack):",
    "mindspore": "with ms.saved_tensors_hooks(pack, unpack):",
    "paddle": "with paddle.autograd.saved_tensors_hooks(pack, unpack):",
}
_RECOMPUTE = {
    "torch": "torch.utils.checkpoint.checkpoint",
    "paddle": "paddle.distributed.fleet.utils.recompute",
}


def indented(lines: Iterable[str]) -> list[str]:
    return [textwrap.indent(line, "    ") for line in lines]


class Renderer:
    """The source `text` defines `program` and its helpers. In GRAPH_MODE, `program` is a cell."""

    def __init__(self, program: Program, mode: Mode) -> None:
        self._framework, self._dialect = mode.framework, mode.dialect
        as_cell = mode.name == "mindspore-graph"
        self._serial = itertools.count(1)
        self._names: dict[str, None] = {}
        self._parts: list[str] = []
        state = [each.name for each in program.inputs("state")]
        spelled = {name: f"self.{name}" for name in state if as_cell}
        loss = " + ".join(f"sin({name}).sum()" for name in program.outputs)
        lines = self._body(program.body, spelled)
        lines += self._expand(f"loss = {loss}", {})
        lines.append(f"return loss, {', '.join(program.outputs)}")
        parameters = [each.name for each in program.inputs("leaf", "constant")]
        if as_cell:
            self._cell("program", parameters, lines, state)
        else:
            self._function("program", parameters, lines)
        self.text = "\n\n\n".join(filter(None, ["\n".join(self._names), *self._parts]))

    def _function(self, name: str, parameters: list[str], lines: list[str]) -> None:
        self._parts.append("\n".join([f"def {name}({', '.join(parameters)}):", *indented(lines)]))

    def _cell(self, name: str, parameters: list[str], lines: list[str], state: list[str]) -> None:
        members = [f"def construct({', '.join(['self', *parameters])}):", *indented(lines)]
        if state:
            start = ["super().__init__()", *(f"self.{each} = {each}" for each in state)]
            members = ["def __init__(self):", *indented(start), "", *members]
        self._parts.append("\n".join([f"class {name.title()}(ms.nn.Cell):", *indented(members)]))
        self._parts.append(f"{name} = {name.title()}()")

    def _body(self, body: Body, spelled: Mapping[str, str]) -> list[str]:
        lines = []
        for each in body:
            lines += (
                self._step(each, spelled) if isinstance(each, Step) else self._block(each, spelled)
            )
        return lines

    def _step(self, step: Step, spelled: Mapping[str, str]) -> list[str]:
        names = {key: spelled.get(name, name) for key, name in step.names.items()}
        if step.style == "native":
            lines = self._expand(step.form.native, names)
        else:
            lines = self._expand(step.form.ours, {**names, "call": self._call(step, names)})
        return lines + (self._expand(f"hook({step.results[0]})", {}) if step.hooked else [])

    def _call(self, step: Step, names: Mapping[str, str]) -> str:
        op = registry.get(str(step.form.op))
        given = {key: self._expand(text, names)[0] for key, text in step.form.arguments.items()}
        prefix = f"ops.{op.schema.namespace}" if op.schema.namespace else "ops"
        if step.style == "class":
            attributes, tensors = _passed(op, given, False), _passed(op, given, True)
            return f"{prefix}.{_class_name(op)}({attributes})({tensors})"
        name = python_name(op.schema.base_name)
        if step.style == "module":
            return f"{prefix}.{name}({_passed(op, given, True, False)})"
        if op.package == PROJECT:
            self._names[f"from unified_ops.{self._framework} import {name}"] = None
        else:  # A plugin's op may have the name of one of the script's own variables.
            self._names[f"plugin_{name} = {prefix}.{name}"] = None
            name = f"plugin_{name}"
        return f"{name}({_passed(op, given, True, False)})"

    def _block(self, block: Block, spelled: Mapping[str, str]) -> list[str]:
        if block.construct in FUNCTIONS:
            return self._called(block, spelled)
        result, operands = block.result, [spelled.get(name, name) for name in block.operands]
        # Paddle cannot differentiate a data-dependent loop whose body ignores the carried value.
        kept = f" + {result} * 0.25" if block.construct == "while" else ""
        first, *other = (
            indented([*self._body(arm.body, spelled), f"{result} = {arm.result}{kept}"])
            for arm in block.arms
        )
        if block.construct == "if":
            return [f"if {operands[0]}.sum() > 0.3:", *first, "else:", *other[0]]
        if block.construct == "for":
            return [f"{result} = {operands[0]}", "for _ in range(2):", *first]
        if block.construct == "while":
            count = f"count{next(self._serial)}"
            start = [f"{result} = {operands[0]}", f"{count} = two * 0", f"while {count} < two:"]
            return [*start, *first, *indented([f"{count} = {count} + 1"])]
        return [_SAVED_HOOKS[self._framework], *first]

    def _called(self, block: Block, spelled: Mapping[str, str]) -> list[str]:
        arm, name = block.arms[0], f"part{next(self._serial)}"
        parameters = free_names(arm.body)
        lines = [*self._body(arm.body, {}), f"return {arm.result}"]
        given = ", ".join(spelled.get(each, each) for each in parameters)
        call = f"{name}({given})"
        if block.construct != "function" and self._framework == "mindspore":
            self._cell(name, parameters, lines, [])
            self._parts[-1] += f"\n{name}.recompute()"
        else:
            self._function(name, parameters, lines)
            if block.construct != "function" and self._framework != "numpy":
                option = f"use_reentrant={block.construct == 'reentrant'}"
                call = f"{_RECOMPUTE[self._framework]}({name}, {given}, {option})"
        return [f"{block.result} = {call}"]

    def _expand(self, template: str, names: Mapping[str, str]) -> list[str]:
        tree = ast.parse(template)
        own = {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and n.id.startswith("_")}
        serial = next(self._serial) if own else 0
        texts = {**names, **{name: f"{name[1:]}{serial}" for name in own}}
        values = {name: _expression(text) for name, text in texts.items()}
        return ast.unparse(_Substitution(values, self._dialect).visit(tree)).splitlines()


class _Substitution(ast.NodeTransformer):
    def __init__(self, values: Mapping[str, ast.AST], dialect: Dialect) -> None:
        self._values, self._dialect = values, dialect

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return self._values.get(node.id, node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        value = self.visit(node.value)
        return value if isinstance(value, ast.stmt) else ast.Expr(value)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if not (isinstance(node.func, ast.Name) and node.func.id in self._dialect):
            return node
        spelling = ast.parse(self._dialect[node.func.id]).body[0]
        arguments = _Substitution(dict(zip("AB", node.args, strict=False)), {})
        return arguments.visit(spelling.value if isinstance(spelling, ast.Expr) else spelling)


def _expression(text: str) -> ast.AST:
    return ast.parse(text, mode="eval").body


def _passed(op: Definition, given: Mapping[str, str], *are_tensors: bool) -> str:
    """Source for the tensor or non-tensor arguments.

    Leading tensors go by position, others by name.
    """
    texts, by_position = [], True
    for each in op.schema.arguments:
        if each.type.is_tensor in are_tensors:
            name = each.python_name
            by_position &= each.type.is_tensor and name in given and not each.keyword_only
            if name in given:
                texts.append(given[name] if by_position else f"{name}={given[name]}")
    return ", ".join(texts)


def _class_name(op: Definition) -> str:
    """As the manual spells it: `rms_norm` gives RmsNorm, and `add_` gives Add_."""
    base = op.schema.base_name
    words = "".join(w[:1].upper() + w[1:] for w in f"{base}_{op.schema.overload}".split("_"))
    return "_" * base.startswith("_") + words + "_" * base.endswith("_")
