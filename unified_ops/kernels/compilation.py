"""Compile and link one shared library with ninja, in an empty folder."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from unified_ops.core.errors import BuildError
from unified_ops.kernels.toolchain import find_ninja

_OUTPUT = "library.so"
_ERROR = re.compile(r"\berror\b:|undefined reference|multiple definition|\bld: cannot")
_EXCERPT_LINES = 12


def compile_library(
    name: str,
    compiler: Sequence[str],
    sources: Sequence[str],
    cflags: Sequence[str],
    ldflags: Sequence[str],
    *,
    folder: Path,
    log: Path,
) -> tuple[Path, list[Path]]:
    """Return the library, and the sources and headers that went into it."""
    objects = [f"{index}.o" for index in range(len(sources))]
    lines = ["rule run", "  command = $line", "  description = $line"]
    for source, output in zip(sources, objects, strict=True):
        command = [*compiler, *cflags, "-MMD", "-MF", f"{output}.d", "-c", source, "-o", output]
        lines += [f"build {output}: run", f"  line = {_quote(name, command)}"]
    command = [*compiler, "-shared", *objects, *ldflags, "-o", _OUTPUT]
    lines += [f"build {_OUTPUT}: run {' '.join(objects)}", f"  line = {_quote(name, command)}", ""]
    (folder / "build.ninja").write_bytes(os.fsencode("\n".join(lines)))

    # A new file, since the compiler of a killed build may still be writing to the old one.
    log.unlink(missing_ok=True)
    log.touch(mode=0o644)
    with log.open("wb") as stream:
        finished = subprocess.run(
            [find_ninja()],
            cwd=folder,
            env={**os.environ, "LANGUAGE": "en", "NINJA_STATUS": "[%f/%t] "},
            stdin=subprocess.DEVNULL,
            stdout=stream,
            stderr=subprocess.STDOUT,
            check=False,
        )
    if finished.returncode != 0 or not (folder / _OUTPUT).exists():
        excerpt = _first_error(log.read_text(encoding="utf-8", errors="replace"))
        raise BuildError(f"{name} failed to compile:\n{excerpt}\nThe whole log is in {log}")
    headers = [path for depfile in folder.glob("*.d") for path in _dependencies(depfile)]
    return folder / _OUTPUT, [folder / path for path in [*sources, *headers]]


def _quote(name: str, words: Sequence[str]) -> str:
    """A command line that neither ninja nor the shell finds any syntax in."""
    for word in words:
        if re.search(r"[\r\n\0]", word):
            raise BuildError(f"{name}: a path or flag cannot hold a line break or NUL: {word!r}")
    return shlex.join(words).replace("$", "$$")


def _dependencies(depfile: Path) -> list[str]:
    """The files that a compiler listed in make's syntax."""
    text = os.fsdecode(depfile.read_bytes()).replace("\\\n", " ").partition("\n")[0]
    words = re.findall(r"(?:\\[ \t]|[^ \t])+", text.partition(":")[2])
    return [re.sub(r"\\([ \t#:])", r"\1", word).replace("$$", "$") for word in words]


def _first_error(log: str) -> str:
    """The first error with the source that it points at, or else the end of the log."""
    lines = [line for line in log.splitlines() if not line.startswith(("ninja: build stop", "["))]
    errors = [index for index, line in enumerate(lines) if _ERROR.search(line)]
    if not errors:
        return "\n".join(lines[-_EXCERPT_LINES:])
    first, following = errors[0], [*errors, len(lines)][1]
    # An error inside a template is in our header; the author needs the line that asked for it.
    origin = [line for line in lines[:first] if "required from here" in line][-1:]
    return "\n".join(origin + lines[first : min(following, first + _EXCERPT_LINES)])
