"""Write the type stubs of the facades, such as unified_ops/torch.pyi."""

import subprocess
import sys
import textwrap
from collections.abc import Iterable
from pathlib import Path

from generators import NOTICE, ROOT
from unified_ops.adapters.common.functions import literal
from unified_ops.adapters.mindspore.classes import class_name
from unified_ops.core.definition.definition import Definition
from unified_ops.core.schema.model import Argument, Type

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


def files(ops: list[Definition]) -> dict[Path, str]:
    return {ROOT / f"unified_ops/{name}.pyi": stub(ops, name) for name in IMPORTS}
