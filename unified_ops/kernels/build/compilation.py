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
from unified_ops.kernels.build.toolchain import find_ninja

_OUTPUT, _LINKED = "library.so", "linked.txt"
_ERROR = re.compile(r"\berror\b:|undefined reference|multiple definition|\bld: cannot")
_EXCERPT_LINES = 12


class Built(NamedTuple):
    """A library, and the files that the compiler and the linker read for it."""

    library: Path
    inputs: list[Path]
    system_inputs: list[Path]


def compile_library(
    name: str,
    compiler: Sequence[str],
    sources: Sequence[str],
    cflags: Sequence[str],
    ldflags: Sequence[str],
    *,
    folder: Path,
    log: Path,
) -> Built:
    objects = [f"{index}.o" for index in range(len(sources))]
    lines = ["rule run", "  command = $line", "  description = $line"]
    for source, output in zip(sources, objects, strict=True):
        command = [*compiler, *cflags, "-MD", "-MF", f"{output}.d", "-c", source, "-o", output]
        lines += [f"build {output}: run", f"  line = {_quote(name, command)}"]
    command = [*compiler, "-shared", "-Wl,--trace", *objects, *ldflags, "-o", _OUTPUT]
    lines += [f"build {_OUTPUT}: run {' '.join(objects)}"]
    lines += [f"  line = {_quote(name, command)} > {_LINKED}", ""]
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
    system_headers, system_archives = _system_folders(compiler, cflags)
    system = {path for path in headers if os.path.normpath(path).startswith(system_headers)}
    system |= {path for path in archives if os.path.realpath(Path(path).parent) in system_archives}
    read = dict.fromkeys([*sources, *headers, *archives])
    return Built(
        folder / _OUTPUT,
        [folder / path for path in read if path in sources or path not in system],
        [folder / path for path in read if path in system],
    )


def _system_folders(
    compiler: Sequence[str], cflags: Sequence[str]
) -> tuple[tuple[str, ...], set[str]]:
    """The compiler's own folders of headers, with those of `-isystem`, and of libraries."""

    def ask(*arguments: str) -> str:
        command, english = [*compiler, *arguments], {**os.environ, "LC_ALL": "C"}
        for variable in ("CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH"):
            english.pop(variable, None)
        finished = subprocess.run(command, input=b"", capture_output=True, env=english, check=False)
        return os.fsdecode(finished.stdout + finished.stderr)

    search = re.search(
        r"<\.\.\.> search starts here:\n(.*?)End of", ask("-xc++", "-E", "-v", "-"), re.S
    )
    headers = [line.strip() for line in search[1].splitlines()] if search else []
    headers += re.findall(r"\0-isystem\0?([^\0]+)", "\0".join(["", *cflags]))
    libraries = "".join(re.findall(r"^libraries: =(.*)", ask("-print-search-dirs"), re.MULTILINE))
    return (
        tuple(os.path.normpath(each) + os.sep for each in headers),
        set(map(os.path.realpath, filter(None, libraries.split(os.pathsep)))),
    )


def _linked(trace: Path) -> list[str]:
    """The objects and archives that a linker listed. Some add a member, or a flag, to a line."""
    lines = os.fsdecode(trace.read_bytes()).splitlines()
    found = (re.fullmatch(r"(?:-l\S+ )?\(?(.+?\.[ao])(?:\).*|\(.*\))?", line) for line in lines)
    return [match[1] for match in found if match and (trace.parent / match[1]).is_file()]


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
