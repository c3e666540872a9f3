"""Write the facades' type stubs and the operator reference from the built-in definitions."""

import subprocess
import sys
import textwrap
from collections.abc import Iterable
from pathlib import Path

from unified_ops.adapters.common.functions import literal
from unified_ops.adapters.mindspore.classes import class_name
from unified_ops.cli.listing import gradient_of
from unified_ops.core.definition.definition import Definition
from unified_ops.core.plugins import registry
from unified_ops.core.plugins.hooks import PROJECT
from unified_ops.core.schema.model import Argument, Type

ROOT = Path(__file__).parents[1]
NOTICE = "Written by tools/generate.py from the definitions. Do not edit."
IMPORTS = {
    "numpy": "from numpy import ndarray as Tensor",
    "torch": "from torch import Tensor",
    "paddle": "from paddle import Tensor",
    "mindspore": "from mindspore import Tensor\nfrom mindspore.ops import Custom",
}
PYTHON_TYPES = {"SymInt": "int", "Scalar": "float", "ScalarType": "Any", "Generator": "Any"}


def annotation(kind: Type) -> str:
    text = PYTHON_TYPES.get(kind.base, kind.base)
    return (f"Sequence[{text}]" if kind.is_list else text) + " | None" * kind.optional


def parameters(arguments: Iterable[Argument]) -> list[str]:
    return [
        f"{each.python_name}: {annotation(each.type)}"
        + (f" = {literal(each.default)}" if each.has_default else "")
        for each in arguments
    ]


def declarations(op: Definition, framework: str) -> str:
    returns = [annotation(each.type) for each in op.schema.returns] or ["None"]
    result = returns[0] if len(returns) == 1 else f"tuple[{', '.join(returns)}]"
    doc = textwrap.indent(f'"""{op.doc}\n"""', "    ")
    text = f"def {op.name}({', '.join(parameters(op.schema.arguments))}) -> {result}:\n{doc}\n"
    if framework != "mindspore" or not op.is_plain:
        return text
    tensors = parameters(each for each in op.schema.arguments if each.type.is_tensor)
    attributes = parameters(each for each in op.schema.arguments if not each.type.is_tensor)
    return f"""{text}
class {class_name(op)}(Custom):
    def __init__({", ".join(["self", *attributes])}) -> None: ...
    def __call__({", ".join(["self", *tensors])}) -> {result}: ...
"""


def stub(ops: list[Definition], framework: str) -> str:
    head = f"# {NOTICE}\nfrom collections.abc import Sequence\nfrom typing import Any\n\n"
    body = "\n".join(declarations(op, framework) for op in ops)
    tail = "# The namespaces of plugins.\ndef __getattr__(name: str) -> Any: ...\n"
    source = f"{head}{IMPORTS[framework]}\n\n{body}\n{tail}"
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", "stub.pyi"]
    return subprocess.check_output(command, input=source, text=True, cwd=ROOT)


def reference(ops: list[Definition]) -> str:
    lines = [f"<!-- {NOTICE} -->", "# Operators", ""]
    lines += ["| Op | Gradient | ACLNN function |", "|---|---|---|"]
    for op in ops:
        names = dict.fromkeys(f"`{kernel.name}`" for kernel in op.kernels.get("ascend", ()))
        gradient = "yes" if gradient_of(op) else "none"
        lines.append(f"| [`{op.name}`](#{op.name}) | {gradient} | {', '.join(names)} |")
    for op in ops:
        lines += ["", f"## {op.name}", "", "```text", str(op.schema), "```", "", op.doc]
        if constant := [f"`{each.name}`" for each in op.outputs if not each.differentiable]:
            lines += ["", f"No gradient flows through {' or '.join(constant)}."]
    return "\n".join([*lines, ""])


def files() -> dict[Path, str]:
    ops = [op for op in registry.definitions() if op.package == PROJECT and not op.private]
    ops.sort(key=lambda op: op.name)
    stubs = {ROOT / f"unified_ops/{name}.pyi": stub(ops, name) for name in IMPORTS}
    return {**stubs, ROOT / "docs/operators.md": reference(ops)}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, encoding="utf-8")
