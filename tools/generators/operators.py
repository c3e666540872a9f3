"""Write the operator reference: an index, and a page for each built-in op."""

import inspect
import itertools
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

from generators import NOTICE, ROOT, docstrings
from unified_ops.adapters.mindspore.classes import class_name
from unified_ops.cli.listing import gradient_of
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.kernel import Kernel
from unified_ops.core.plugins import registry
from unified_ops.core.plugins.hooks import PROJECT
from unified_ops.kernels.ascend.kernel import Aclnn

FOLDER = ROOT / "docs/reference/ops"
CPU_KERNELS = ROOT / "unified_ops/kernels/csrc/cpu"
CHIPS = {"Atlas A2": "Ascend910B4", "A3": "Ascend910_9392", "Ascend 950": "Ascend950PR_9599"}
FLOATS = ["float16", "bfloat16", "float32", "float64"]
LOW = "the low-precision dtype"

INTRODUCTION = """\
Every op is a function of `uo.torch`, `uo.mindspore`, `uo.paddle` and `uo.numpy`, with the same
arguments. `unified-ops show rms_norm` prints an op's documentation in a terminal.

On each op's page:

- `[..., H]` is a shape. The dots stand for any number of leading dimensions.
- "Floating-point" means float16, bfloat16, float32 or float64.
- A wrong shape or attribute raises `ValueError`, a wrong dtype raises `TypeError`, and a dimension
  that is out of range raises `IndexError`. The page lists only the errors that depend on the data.
- The example uses NumPy, and shows four decimals, as after `np.set_printoptions(4, suppress=True)`.
- The table of kernels gives the dtypes of the op's main tensor. If no kernel takes a call, the
  [reference](definitions.md#choosing-a-kernel) runs on the same device. The built-in ops have no
  CUDA kernels, so on a GPU they always run their references.

The Ascend kernels have run only on the simulator. [Ascend](ascend.md) says what was tested, and
which calls each kernel declines."""


def built_in_ops() -> list[Definition]:
    ops = [op for op in registry.definitions() if op.package == PROJECT]
    return sorted(ops, key=lambda op: op.name)


def public_ops() -> list[Definition]:
    return [op for op in built_in_ops() if not op.private]


def files(ops: list[Definition]) -> dict[Path, str]:
    pages = {FOLDER / f"{op.name}.md": page(op, ops) for op in ops}
    return {ROOT / "docs/operators.md": index(ops), **pages}


def index(ops: list[Definition]) -> str:
    parts = ["# Operators", f"<!-- {NOTICE} -->", INTRODUCTION]
    for family, members in itertools.groupby(sorted(ops, key=_family), _family):
        rows = ["| Op | What it does | Gradient | Kernels |", "|---|---|---|---|"]
        for op in members:
            devices = ", ".join(map(_device, op.kernels))
            gradient = "yes" if gradient_of(op) else "no"
            link = f"[`{op.name}`](reference/ops/{op.name}.md)"
            rows.append(f"| {link} | {docstrings.parse(op.doc).summary} | {gradient} | {devices} |")
        parts += [f"## {family}", "\n".join(rows)]
    return "\n\n".join(parts) + "\n"


def page(op: Definition, ops: list[Definition]) -> str:
    doc = docstrings.parse(op.doc)
    others = "|".join(each.name for each in ops if each is not op)

    def linked(text: str) -> str:
        arguments = {each.name for each in op.schema.arguments}
        return re.sub(
            f"`({others})`", lambda m: m[0] if m[1] in arguments else f"[{m[0]}]({m[1]}.md)", text
        )

    parts = [f"# {op.name}", f"<!-- {NOTICE} -->", linked(doc.summary), _schema(op), _callers(op)]
    for section in doc.sections:
        text = doc.markdown(section)
        if section == "Example":
            text = text.replace("\n", "\n>>> import numpy as np\n>>> import unified_ops as uo\n", 1)
        elif section == "Formula":
            text += f"\n\n{linked(doc.prose)}".rstrip()
        else:
            text = linked(text)
        parts += [f"## {docstrings.TITLES[section]}", text]
        if section == "Args" and op.autocast:
            parts.append(_autocast(op))
    return "\n\n".join([*parts, "## Gradient", _gradient(op), "## Kernels", _kernels(op)]) + "\n"


def _source(op: Definition) -> Path:
    return Path(inspect.getfile(op.inference.function))


def _family(op: Definition) -> str:
    package = sys.modules[f"unified_ops.ops.{_source(op).parent.name}"]
    return package.__doc__.splitlines()[0].rstrip(".")


def _device(backend: str) -> str:
    return backend.title() if backend == "ascend" else backend.upper()


def _link(text: str, path: Path) -> str:
    return f"[{text}](../../../{path.relative_to(ROOT)})"


def _listed(names: list[str]) -> str:
    *first, last = (f"`{name}`" for name in names)
    return f"{', '.join(first)} and {last}" if first else last


def _schema(op: Definition) -> str:
    text = str(op.schema)
    if len(text) > 80:
        head, _, results = text.rpartition(") -> ")
        name, _, arguments = head.partition("(")
        lines = re.sub(r", (?![^\[]*\])", ",\n    ", arguments)
        text = f"{name}(\n    {lines}\n) -> {results}"
    return f"```text\n{text}\n```"


def _callers(op: Definition) -> str:
    functions = [f"uo.{name}.{op.name}" for name in ("torch", "mindspore", "paddle", "numpy")]
    text = f"The functions are {_listed(functions)}."
    if op.is_plain:
        text += f"\nMindSpore also has the class `uo.mindspore.{class_name(op)}`."
    return f"{text}\nThe definition is in {_link(f'`{_source(op).name}`', _source(op))}."


def _gradient(op: Definition) -> str:
    if not gradient_of(op):
        return "The op has no gradient."
    text = "The op has its own backward." if op.backward else "It comes from the op's reference."
    if constant := [each.name for each in op.outputs if not each.differentiable]:
        text += (
            f" No gradient flows through {_listed(constant)}{' by default' * bool(op.delegates)}."
        )
    return text


def _autocast(op: Definition) -> str:
    clauses = []
    for rule in dict.fromkeys(op.autocast.values()):
        cast = [index for index, each in op.autocast.items() if each == rule]
        names = _listed([op.schema.arguments[index].name for index in cast])
        what = "its floating-point inputs" if set(cast) == set(op.tensor_arguments) else names
        clauses.append(f"{what} to {LOW if rule == 'low' else rule}")
    return (
        f"Under [autocast](../../definitions.md#autocast), the op casts {', and '.join(clauses)}."
    )


def _kernels(op: Definition) -> str:
    """The op's kernels, then those of the private ops in its file, such as its fused backward."""
    helpers = [each for each in built_in_ops() if each.private and _source(each) == _source(op)]
    parts = [_table(op)]
    for helper in filter(lambda each: each.kernels, helpers):
        summary = docstrings.parse(helper.doc).summary
        parts += [f"**`{helper.name}`** (private): {summary}", _table(helper)]
    return "\n\n".join(parts)


def _table(op: Definition) -> str:
    rows = ["| Device | Kernel | Dtypes | Limited to |", "|---|---|---|---|"]
    for backend, kernels in op.kernels.items():
        for kernel in kernels:
            if isinstance(kernel, Aclnn):
                code, dtypes = _functions(kernel.names), kernel.dtypes
            else:
                source = _cpu_source(kernel.symbol)
                code = _link(f"`{source.name}`", source)
                dtypes = kernel.dtypes or kernel.function(op).dtypes
            cells = _device(backend), code, _dtypes(dtypes), _needs(op, kernel)
            rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows)


def _functions(names: Sequence[str]) -> str:
    """The main ACLNN functions come first. A long list ends in small steps, such as casts."""
    shown = names if len(names) <= 6 else names[:3]
    rest = f" and {len(names) - len(shown)} more" if shown != names else ""
    return ", ".join(f"`{name}`" for name in shown) + rest


def _dtypes(dtypes: Sequence[str] | None) -> str:
    if not dtypes:
        return "any"
    floats = [each for each in FLOATS if each in dtypes]
    others = [each for each in dtypes if each not in FLOATS]
    return ", ".join([*(["floating-point"] if floats == FLOATS else floats), *others])


def _cpu_source(symbol: str) -> Path:
    export = re.compile(rf"UO_KERNEL\(\s*{symbol}\b")
    return next(path for path in CPU_KERNELS.rglob("*.cpp") if export.search(path.read_text()))


def _needs(op: Definition, kernel: Kernel) -> str:
    needs = []
    if condition := kernel.condition(op):
        if set(condition.parameters) == {"device"}:
            devices = {chip: SimpleNamespace(soc=soc, cann=None) for chip, soc in CHIPS.items()}
            needs.append(", ".join(chip for chip in CHIPS if condition({"device": devices[chip]})))
        else:
            on_chips = " and chips" if "device" in condition.parameters else ""
            needs.append(f"Certain arguments{on_chips}")
    if isinstance(kernel, Aclnn) and kernel._cann:
        needs.append(f"CANN {kernel._cann} or later")
    return "; ".join(needs)
