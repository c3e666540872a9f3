"""The `unified-ops` command. It exits with 1 if the work failed, and with 2 for bad usage."""

import sys

import typer

from unified_ops.cli import bench, building, checking, doctor, listing, scaffold
from unified_ops.core.errors import UnifiedOpsError

app = typer.Typer(
    help="Define an operator once; call it from PyTorch, MindSpore and PaddlePaddle.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(doctor.doctor)
app.command("list")(listing.list_ops)
app.command()(listing.show)
app.command()(scaffold.new)
app.command()(building.build)
app.command()(checking.check)
app.command()(bench.bench)
app.command()(building.cache)


def main() -> None:
    try:
        app(prog_name="unified-ops")
    except (UnifiedOpsError, OSError) as error:
        sys.exit(f"unified-ops: {error}")
