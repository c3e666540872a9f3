"""Find the compiler and ninja, without starting either."""

from __future__ import annotations

import os
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

from unified_ops.core.errors import BuildError

_SEARCH_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")


class Compiler(NamedTuple):
    """A command such as `g++` or `ccache g++`, and text that changes when the compiler does."""

    command: list[str]
    identity: str


def find_compiler() -> Compiler | None:
    """The compiler that CXX names, or else the first usual one on PATH."""
    chosen = os.environ.get("CXX", "").strip()
    for candidate in [chosen] if chosen else ["g++", "c++", "clang++"]:
        try:
            words = [candidate] if shutil.which(candidate) else shlex.split(candidate)
        except ValueError:
            continue
        if program := shutil.which(words[0]):
            identity = [_identify(word) for word in words]
            identity += [os.environ.get(variable, "") for variable in _SEARCH_VARIABLES]
            return Compiler([str(Path(program).absolute()), *words[1:]], " ".join(identity))
    return None


def _identify(word: str) -> str:
    program = shutil.which(word)
    if program is None:
        return word
    path = Path(program).resolve()
    status = path.stat()
    return f"{path}:{status.st_size}:{status.st_mtime_ns}"


def missing_compiler() -> str:
    """What to tell someone for whom `find_compiler` found nothing."""
    chosen = os.environ.get("CXX", "").strip()
    cause = f"CXX is {chosen!r}, which is not a program" if chosen else "none is on PATH"
    return (
        f"it needs a C++ compiler, and {cause}. Install g++ 9.4 or later "
        "(`apt install g++` or `dnf install gcc-c++`), or set CXX to a compiler."
    )


def find_ninja() -> str:
    """The ninja that pip installed with us, which is not on PATH unless the venv is active."""
    from importlib import metadata

    try:
        files = metadata.files("ninja") or []
    except metadata.PackageNotFoundError:
        files = []
    candidates = [str(file.locate()) for file in files if file.name == "ninja"]
    for candidate in [*candidates, "ninja"]:
        if program := shutil.which(candidate):
            return program
    raise BuildError("ninja was not found. Install it with `pip install ninja`.")


def cpu_features() -> str:
    """All that this processor can do, which is what `-march=native` builds for."""
    with Path("/proc/cpuinfo").open(encoding="ascii", errors="replace") as lines:
        return next((line for line in lines if line.startswith(("flags", "Features"))), "")
