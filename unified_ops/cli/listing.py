"""The `list` and `show` commands."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from unified_ops.cli import output, selection
from unified_ops.core.autodiff import gradient
from unified_ops.core.definition.definition import Definition
from unified_ops.core.plugins import registry


def list_ops(names: selection.OpNames = None, as_json: output.AsJson = False) -> None:
    """List the registered ops."""
    rows = [
        {
            "op": op.name,
            "package": op.package,
            "kernels": list(op.kernels),
            "gradient": gradient_of(op),
        }
        for op in selection.ops_named(names)
    ]
    output.print_rows(rows, as_json)


def show(
    name: Annotated[str, typer.Argument(metavar="OP")], as_json: output.AsJson = False
) -> None:
    """Show one op's schema, documentation and kernels."""
    op = registry.get(name)
    facts: dict[str, Any] = {
        "package": op.package,
        "reference": op.reference is not None,
        "gradient": gradient_of(op),
        "independent_dimensions": op.elementwise or op.independent is not None,
        "kernels": {backend: list(map(repr, each)) for backend, each in op.kernels.items()},
    }
    if as_json:
        output.print_json({"op": op.name, "schema": str(op.schema), "doc": op.doc, **facts})
    else:
        print(f"{op.schema}\n\n{op.doc}".strip())
        output.print_table([facts])


def gradient_of(op: Definition) -> str | None:
    if not gradient.has_gradient(op):
        return None
    return "backward" if op.backward else "from the reference"
