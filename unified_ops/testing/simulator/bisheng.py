"""Stands in for CANN's device compiler: it builds an Ascend C source with the host's compiler.

The simulated installation's `bin/bisheng` runs this file with the path of the simulated runtime,
and then the arguments that it was given.
"""

from __future__ import annotations

import argparse
import hashlib
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

_SOURCES = Path(__file__).parent / "csrc"
_INCLUDES = (
    _SOURCES / "ascend_c",
    _SOURCES / "include",
    Path(__file__).parents[2] / "kernels/csrc/include",
)
_LAUNCH = re.compile(r"([\w:]+(?:<[^<>;]*>)?)\s*<<<(.*?)>>>", re.S)


def install(home: Path, runtime: Path) -> None:
    """Give the installation at `home` its `bin/bisheng`."""
    program = home / "bin" / "bisheng"
    program.parent.mkdir()
    command = shlex.join([sys.executable, "-I", __file__, str(runtime)])
    program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    program.chmod(0o755)


def main(runtime: str, arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("the simulated bisheng", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=_version())
    parser.add_argument("source", type=Path)
    parser.add_argument("-shared", action="store_true", required=True)
    parser.add_argument("-o", required=True)
    parser.add_argument("--npu-arch", required=True, choices=["dav-2201", "dav-3510"])
    parser.add_argument("-x", choices=["asc"])
    for flag in "IDLlO":
        parser.add_argument(f"-{flag}", action="append", default=[])
    for flag in ("-fPIC", "-g"):
        parser.add_argument(flag, action="store_true")
    given = parser.parse_args([each for each in arguments if not each.startswith("-std=")])
    if given.source.suffix != ".asc" and not given.x:
        parser.error(f"{given.source} does not end in .asc, so it needs -x asc")
    try:
        source = given.source.read_text()
    except OSError as error:
        parser.error(str(error))
    text = _LAUNCH.sub(r'::aclsim::ascend_c::launch("\1", &\1, \2)', source)
    # The simulated runtime stands for all of CANN's libraries, so -L and -l are dropped.
    command = [
        *shlex.split(os.environ.get("CXX") or "g++"),
        *("-std=c++17", "-O1", "-fPIC", "-shared", "-o", given.o),
        *(f"-I{folder}" for folder in (given.source.parent, *_INCLUDES, *given.I)),
        *(f"-D{macro}" for macro in given.D),
        *("-xc++", "-", "-xnone", runtime),
    ]
    numbered = f'#line 1 "{given.source.name}"\n{text}'
    return subprocess.run(command, input=numbered.encode(), check=False).returncode


def _version() -> str:
    """A version that changes with this stand-in's source, so that build caches do not go stale."""
    files = [Path(__file__), *sorted(_INCLUDES[0].iterdir())]
    digest = hashlib.sha256(b"".join(each.read_bytes() for each in files)).hexdigest()
    return f"simulated bisheng {digest[:12]}"


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
