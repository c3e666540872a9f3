"""Compile and link one shared library with ninja, in an empty folder."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from unified_ops.core.errors import BuildError
from unified_ops.kernels.build.toolchain import Toolchain, ask, find_ninja

_OUTPUT, _LINKED = "library.so", "linked.txt"
_ERROR = re.compile(
    r"\berror\b(?: #[\w-]+)?:|undefined reference|multiple definition|\bld: cannot|^nvcc fatal"
)
_EXCERPT_LINES = 12


class Built(NamedTuple):
    """A library, and the files that the compiler and the linker read for it."""

    library: Path
    inputs: list[Path]
    system_inputs: list[Path]


def compile_library(
    name: str,
    toolchain: Toolchain,
    compiler: Sequence[str],
    sources: Sequence[str],
    cflags: Sequence[str],
    ldflags: Sequence[str],
    *,
    folder: Path,
    log: Path,
) -> Built:
    toolchain.check_words(name, [*compiler, *cflags, *sources, *ldflags])
    objects = [f"{index}.o" for index in range(len(sources))]
    lines = ["rule run", "  command = $line", "  description = $line"]
    for source, output in zip(sources, objects, strict=True):
        command = [*compiler, *cflags, "-MD", "-MF", f"{output}.d", "-c", source, "-o", output]
        lines += [f"build {output}: run", f"  line = {_quote(command)}"]
    command = [*compiler, *toolchain.link_flags, *objects, *ldflags, "-o", _OUTPUT]
    lines += [f"build {_OUTPUT}: run {' '.join(objects)}"]
    lines += [f"  line = {_quote(command)} > {_LINKED}", ""]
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
    archives = [path for path in _linked(folder / _LINKED) if path not in objects]
    system_headers, system_archives = _system_folders(toolchain, compiler, cflags)
    system = {path for path in headers if os.path.normpath(path).startswith(system_headers)}
    system |= {path for path in archives if os.path.realpath(Path(path).parent) in system_archives}
    read = dict.fromkeys([*sources, *headers, *archives])
    return Built(
        folder / _OUTPUT,
        [folder / path for path in read if path in sources or path not in system],
        [folder / path for path in read if path in system],
    )


def _system_folders(
    toolchain: Toolchain, compiler: Sequence[str], cflags: Sequence[str]
) -> tuple[tuple[str, ...], set[str]]:
    """The compiler's own folders of headers, with those of `-isystem`, and of libraries."""
    listing = ask(compiler, *toolchain.list_headers)
    search = re.search(r"<\.\.\.> search starts here:\n(.*?)End of", listing, re.S)
    headers = [line.strip() for line in search[1].splitlines()] if search else []
    headers += re.findall(r"\0-isystem\0?([^\0]+)", "\0".join(["", *cflags]))
    libraries = toolchain.library_folders(ask(compiler, *toolchain.list_libraries))
    return (
        tuple(os.path.normpath(each) + os.sep for each in headers),
        set(map(os.path.realpath, libraries)),
    )


def _linked(trace: Path) -> list[str]:
    """The objects and archives that a linker listed. Some add a member, or a flag, to a line."""
    lines = os.fsdecode(trace.read_bytes()).splitlines()
    found = (re.fullmatch(r"(?:-l\S+ )?\(?(.+?\.[ao])(?:\).*|\(.*\))?", line) for line in lines)
    return [match[1] for match in found if match and (trace.parent / match[1]).is_file()]


def _quote(words: Sequence[str]) -> str:
    """Quote a command line, so that neither ninja nor the shell interprets any part of it."""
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
