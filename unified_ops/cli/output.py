"""Print results to stdout, as tables or as JSON. Progress and all other output go to stderr."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")]
Row = Mapping[str, Any]


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=2, default=str))


def print_table(rows: Sequence[Row], title: str | None = None) -> None:
    """The keys of the first row are the columns."""
    if not rows:
        return
    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD)
    for key in rows[0]:
        table.add_column(key.replace("_", " "), overflow="fold")
    for row in rows:
        table.add_row(*(Text(_cell(value)) for value in row.values()))
    # Do not wrap lines in a pipe, because grep cannot find a path that is split over two lines.
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def print_rows(rows: Sequence[Row], as_json: bool) -> None:
    print_json(rows) if as_json else print_table(rows)


@contextlib.contextmanager
def stdout_reserved() -> Iterator[None]:
    """Redirect stdout to stderr, so that what frameworks and plugins print cannot break the JSON.

    It redirects the file descriptor, because they also print from C++.
    """
    sys.stdout.flush()
    kept = [os.dup(1)]
    os.dup2(2, 1)
    # Close the real stdout in each child. A crashed framework may leave a worker process running,
    # which would keep the pipe open and its reader waiting.
    os.register_at_fork(after_in_child=lambda: os.close(kept.pop()) if kept else None)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(kept[0], 1)
        os.close(kept.pop())


def _cell(value: Any) -> str:
    if isinstance(value, Mapping):
        return "\n".join(f"{key}: {_cell(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_cell, value))
    if isinstance(value, float):
        return f"{value:.2f}"
    return "-" if value is None else str(value)
