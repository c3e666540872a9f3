"""The `build` and `cache` commands."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from unified_ops.cli import output, selection
from unified_ops.core.errors import BuildError
from unified_ops.core.plugins import extensions
from unified_ops.kernels.build import cache as store
from unified_ops.kernels.build.manifest import Manifest
from unified_ops.kernels.cpp import Cpp

Job = tuple[str, Callable[[], Sequence[Path]]]


def build(
    names: selection.OpNames = None,
    frameworks: selection.Frameworks = None,
    in_place: Annotated[
        bool,
        typer.Option(
            "--in-place", help="Put the built kernels beside their sources, to ship in a wheel."
        ),
    ] = False,
    as_json: output.AsJson = False,
) -> None:
    """Compile bridges and kernels ahead of time, so that first calls do not wait for a compiler.

    If you name ops, only their kernels are built. If you name frameworks, only their bridges are.
    """
    rows: list[dict[str, Any]] = []
    with output.stdout_reserved():
        jobs = _kernel_jobs(names, in_place) if names or in_place or not frameworks else []
        if frameworks or not (names or in_place):
            jobs += [(name, adapter.build) for name, adapter in selection.adapters(frameworks)]
        for number, (name, job) in enumerate(jobs, 1):
            output.progress(f"[{number}/{len(jobs)}] {name}")
            try:
                rows += [{"target": name, "built": True, "result": path} for path in job()]
            except BuildError as error:
                rows.append({"target": name, "built": False, "result": str(error)})
    output.print_rows(rows, as_json)
    is_incomplete = bool(extensions.problems()) and not names and not frameworks
    raise typer.Exit(int(is_incomplete or not all(row["built"] for row in rows)))


def _kernel_jobs(names: Sequence[str] | None, in_place: bool) -> list[Job]:
    return [
        (op.name, functools.partial(kernel.build_in_place if in_place else kernel.build, op))
        for op in selection.ops_named(names, private=True)
        for kernels in op.kernels.values()
        for kernel in kernels
        if isinstance(kernel, Cpp)
    ]


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete every build.")] = False,
    as_json: output.AsJson = False,
) -> None:
    """List what has been compiled, or delete it."""
    root = store.cache_dir()
    entries = store.entries(root)
    rows = list(map(_describe, entries))
    for entry in entries if clear else ():
        store.clear(entry)
    if as_json:
        output.print_json({"folder": root, "cleared": clear, "builds": rows})
    else:
        output.print_table(rows)
        print(f"{'Deleted' if clear else 'There are'} {len(rows)} builds in {root}")


def _describe(entry: Path) -> dict[str, Any]:
    manifest = Manifest.read(entry)
    size = sum(path.stat().st_size for path in entry.glob("*.so"))
    return {"name": manifest and manifest.name, "megabytes": size / 1e6, "folder": entry.name}
