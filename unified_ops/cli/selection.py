"""Select the ops and the frameworks that a command works on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import PluginError
from unified_ops.core.plugins import extensions, registry
from unified_ops.core.plugins.adapter import Adapter
from unified_ops.core.plugins.hooks import PROJECT

OpNames = Annotated[
    list[str] | None,
    typer.Argument(metavar="[OP]...", help="Names of ops, namespaces or packages."),
]
Frameworks = Annotated[
    list[str] | None,
    typer.Option(
        "--framework",
        "-f",
        help="A framework to use. May be repeated. The default is every installed one.",
    ),
]


def ops_named(names: Sequence[str] | None, *, private: bool = False) -> list[Definition]:
    """The ops with these names, or in these namespaces or packages. With no names, every op."""
    known = sorted(registry.definitions(), key=lambda op: op.name)
    known = [op for op in known if private or not op.private]
    found: list[Definition] = []
    for name in names or ():
        group = [op for op in known if name in (op.schema.namespace, op.package)]
        found += group or [registry.get(name)]
    return list(dict.fromkeys(found)) if names else known


def ops_under_work(names: Sequence[str] | None) -> list[Definition]:
    """Like `ops_named`, but with no names it leaves out the built-in ops if there are plugins."""
    found = ops_named(names)
    return found if names else [op for op in found if op.package != PROJECT] or found


def adapters(names: Sequence[str] | None) -> Iterator[tuple[str, Adapter]]:
    """The adapters with these names. With no names, all whose framework is installed."""
    for name in names or extensions.adapter_names():
        try:
            yield name, extensions.load_adapter(name)
        except ModuleNotFoundError as error:
            if names:
                raise PluginError(f"{name} is not installed: {error}") from error
