"""`doctor`: what this machine has, and what would run on it. It compiles nothing."""

from __future__ import annotations

import platform
from collections.abc import Mapping
from typing import Any

import typer

import unified_ops
from unified_ops.cli import output, selection
from unified_ops.core import plugins
from unified_ops.core.errors import UnifiedOpsError
from unified_ops.kernels import cache, toolchain


def doctor(as_json: output.AsJson = False) -> None:
    """Report the machine, CANN, each framework, and whether each op's kernels resolve.

    Having no CANN, or not every framework, is no failure. A broken plugin or framework is.
    """
    with output.stdout_reserved():
        found = {**environment(), "kernels": _kernels()}
    found["problems"] = [str(each) for each in plugins.problems()] + [
        f"{name}: {facts['broken']}"
        for name, facts in found["frameworks"].items()
        if "broken" in facts
    ]
    if as_json:
        output.print_json(found)
    else:
        parts = {"machine": found["machine"], "Ascend": found["ascend"], **found["frameworks"]}
        output.print_table([{"part": name, "facts": facts} for name, facts in parts.items()])
        output.print_table(found["kernels"])
        output.print_table([{"problem": each} for each in found["problems"]])
    raise typer.Exit(int(bool(found["problems"])))


def environment() -> dict[str, Any]:
    from unified_ops.kernels import isa
    from unified_ops.kernels.ascend import device

    compiler = toolchain.find_compiler()
    machine = {
        "unified_ops": unified_ops.__version__,
        "Python": platform.python_version(),
        "CPU": f"{platform.machine()}, using {isa.active()}",
        "compiler": " ".join(compiler.command) if compiler else "not found",
        "cache": str(cache.cache_dir()),
    }
    frameworks = {name: _framework(name) for name in plugins.adapter_names()}
    return {"machine": machine, "ascend": device.report(), "frameworks": frameworks}


def _framework(name: str) -> Mapping[str, str]:
    output.progress(f"looking at {name}")
    try:
        return dict(plugins.load_adapter(name).describe())
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == name:
            return {"version": "not installed"}
        return {"broken": f"{type(error).__name__}: {error}"}


def _kernels() -> list[dict[str, str]]:
    rows = []
    for op in selection.ops_named(None, private=True):
        for backend, kernels in op.kernels.items():
            for kernel in kernels:
                try:
                    status = kernel.status(op)
                except UnifiedOpsError as error:
                    status = str(error)
                rows.append({"op": op.name, "device": backend, "status": status})
    return rows
