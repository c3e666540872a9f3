"""Find the compiler and ninja, without starting either, and say how the compiler is called."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from unified_ops.core.errors import BuildError

_SEARCH_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")


class Compiler(NamedTuple):
    """A command such as `g++` or `ccache g++`, and text that changes when the compiler does."""

    command: list[str]
    identity: str


class Toolchain:
    """The C++ compiler. A subclass stands for a compiler of another kind."""

    strict_cflags: tuple[str, ...] = ("-Wall", "-Wextra", "-Werror")
    link_flags: tuple[str, ...] = ("-shared", "-Wl,--trace")
    # With these it prints the folders that it searches by itself.
    list_headers: tuple[str, ...] = ("-xc++", "-E", "-v", "-")
    list_libraries: tuple[str, ...] = ("-print-search-dirs",)

    def find(self) -> Compiler | None:
        return find_compiler()

    def missing(self) -> str:
        """The message for when `find` finds no compiler."""
        chosen = os.environ.get("CXX", "").strip()
        cause = f"CXX is {chosen!r}, which is not a program" if chosen else "none is on PATH"
        return (
            f"it needs a C++ compiler, and {cause}. Install g++ 9.4 or later "
            "(`apt install g++` or `dnf install gcc-c++`), or set CXX to a compiler."
        )

    def cflags(self, given: Sequence[str]) -> list[str]:
        """The default flags, then the given ones, which can therefore override them."""
        return ["-std=c++17", "-O2", "-fPIC", "-fvisibility-inlines-hidden", *given]

    def check_words(self, name: str, words: Sequence[str]) -> None:
        """Refuse a command line that would not reach the compiler as it is."""
        for word in words:
            if re.search(r"[\r\n\0]", word):
                raise BuildError(
                    f"{name}: a path or flag cannot hold a line break or NUL: {word!r}"
                )

    def library_folders(self, listing: str) -> list[str]:
        """The folders in what `list_libraries` printed."""
        folders = "".join(re.findall(r"^libraries: =(.*)", listing, re.MULTILINE))
        return list(filter(None, folders.split(os.pathsep)))


CXX = Toolchain()


def find_compiler() -> Compiler | None:
    """The compiler that CXX names, or else the first usual one on PATH."""
    return first_compiler("CXX", ["g++", "c++", "clang++"])


def first_compiler(
    variable: str, usual: Sequence[str], settings: Sequence[str] = ()
) -> Compiler | None:
    """The compiler that `variable` names, or else the first of `usual` that is installed.

    The environment variables in `settings` become part of its identity.
    """
    chosen = os.environ.get(variable, "").strip()
    for candidate in [chosen] if chosen else usual:
        try:
            words = [candidate] if shutil.which(candidate) else shlex.split(candidate)
        except ValueError:
            continue
        if program := shutil.which(words[0]):
            identity = [_identify(word) for word in words]
            identity += [os.environ.get(each, "") for each in (*_SEARCH_VARIABLES, *settings)]
            return Compiler([str(Path(program).absolute()), *words[1:]], " ".join(identity))
    return None


def _identify(word: str) -> str:
    program = shutil.which(word)
    if program is None:
        return word
    path = Path(program).resolve()
    status = path.stat()
    return f"{path}:{status.st_size}:{status.st_mtime_ns}"


def ask(compiler: Sequence[str], *arguments: str) -> str:
    """Run the compiler to query it, with English output and without the user's search paths."""
    import subprocess

    env = {name: value for name, value in os.environ.items() if name not in _SEARCH_VARIABLES}
    finished = subprocess.run(
        [*compiler, *arguments],
        input=b"",
        capture_output=True,
        env={**env, "LC_ALL": "C"},
        check=False,
    )
    return os.fsdecode(finished.stdout + finished.stderr)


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
