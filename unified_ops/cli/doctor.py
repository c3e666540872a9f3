"""The `doctor` command, which reports what this machine can run. It compiles nothing."""

from __future__ import annotations

import functools
import platform
from collections.abc import Callable
from typing import Any, TypeVar

import typer

import unified_ops
from unified_ops.cli import output, processes, selection
from unified_ops.core.errors import UnifiedOpsError
from unified_ops.core.plugins import extensions
from unified_ops.kernels.build import cache, toolchain

T = TypeVar("T")


def doctor(timeout: processes.Timeout = processes.TIMEOUT, as_json: output.AsJson = False) -> None:
    """Report on the machine, CANN, CUDA, each framework, and each op's kernels.

    The command fails if a plugin or a framework is broken. It does not fail because CANN or a
    framework is not installed.
    """
    problems: list[str] = []

    def look_at(part: str, function: Callable[[], T]) -> T | None:
        output.progress(f"looking at {part}")
        try:
            return processes.result_of(function, timeout)
        except Exception as error:
            problems.append(f"{part}: {processes.explain(error)}")
            return None

    with output.stdout_reserved():
        names, broken = look_at("the plugins", _plugins) or ([], [])
        problems += broken
        found: dict[str, Any] = {
            "machine": look_at("the machine", machine) or {},
            "ascend": look_at("CANN", ascend) or {},
            "cuda": look_at("CUDA", cuda) or {},
            "frameworks": {name: _framework_apart(name, timeout) for name in names},
            "kernels": (look_at("the kernels", _kernels) or []) if names else [],
        }
    found["problems"] = problems + [
        f"{name}: {facts['broken']}"
        for name, facts in found["frameworks"].items()
        if "broken" in facts
    ]
    if as_json:
        output.print_json(found)
    else:
        parts = {"machine": found["machine"], "Ascend": found["ascend"], "CUDA": found["cuda"]}
        parts.update(found["frameworks"])
        output.print_table([{"part": name, "facts": facts} for name, facts in parts.items()])
        output.print_table(found["kernels"])
        output.print_table([{"problem": each} for each in found["problems"]])
    raise typer.Exit(int(bool(found["problems"])))


def machine() -> dict[str, str]:
    from unified_ops.kernels.runtime import isa

    compiler = toolchain.find_compiler()
    return {
        "unified_ops": unified_ops.__version__,
        "Python": platform.python_version(),
        "CPU": f"{platform.machine()}, using {isa.active()}",
        "compiler": " ".join(compiler.command) if compiler else "not found",
        "cache": str(cache.cache_dir()),
    }


def ascend() -> dict[str, str]:
    from unified_ops.kernels.ascend import device

    return device.report()


def cuda() -> dict[str, str]:
    from unified_ops.kernels.cuda import device

    return device.report()


def framework(name: str) -> dict[str, str]:
    """Facts about a framework, as plain strings.

    They go to the parent process, where a framework's own version class would import the framework.
    """
    try:
        facts = extensions.load_adapter(name).describe()
        return {key: str(value) for key, value in facts.items()}
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == name:
            return {"version": "not installed"}
        return {"broken": f"{type(error).__name__}: {error}"}


def _framework_apart(name: str, timeout: float) -> dict[str, str]:
    output.progress(f"looking at {name}")
    try:
        return processes.result_of(functools.partial(framework, name), timeout)
    except UnifiedOpsError as error:
        return {"broken": str(error)}


def _plugins() -> tuple[list[str], list[str]]:
    return extensions.adapter_names(), [str(each) for each in extensions.problems()]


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
