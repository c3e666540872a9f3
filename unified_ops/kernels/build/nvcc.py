"""nvcc: where it is, and how its command lines differ from a C++ compiler's."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from unified_ops.core.errors import BuildError
from unified_ops.kernels.build.toolchain import Compiler, Toolchain, ask, first_compiler

_HOME_VARIABLES = ("CUDA_HOME", "CUDA_PATH")
_USUAL_HOME = "/usr/local/cuda"
_FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN")
_FORWARD = "--forward-unknown-to-host-compiler"
_CFLAGS = (
    _FORWARD,
    "-x=cu",
    "--extended-lambda",
    "--expt-relaxed-constexpr",
    # Such a call is otherwise dropped from the GPU's code, with no more than a warning.
    "-Werror=cross-execution-space-call",
    "-Xcompiler=-fPIC,-fvisibility-inlines-hidden",
)
_ARCHITECTURE = r"-arch\b|-gencode\b|--gpu-architecture|--generate-code"
# nvcc warns of an option that is given twice, so drop each of these if the user gives its match.
# `all-major` is machine code for each generation that nvcc knows, and PTX for later ones.
_DEFAULTS = {"-std=c++17": "--?std", "-O2": r"-O\d|--optimize", "-arch=all-major": _ARCHITECTURE}


class Nvcc(Toolchain):
    """It links the CUDA runtime statically, so a library needs only the driver."""

    strict_cflags = ("-Werror=all-warnings", "-Xcompiler=-Wall,-Wextra,-Werror")
    link_flags = (_FORWARD, "--no-device-link", *Toolchain.link_flags)
    list_headers = ("-x=cu", "-E", "-Xcompiler=-v", "-o", os.devnull, os.devnull)
    list_libraries = ("-v", "--no-device-link", "-Xcompiler=-print-search-dirs", "none.o")

    def find(self) -> Compiler | None:
        """The one that CUDACXX names, or that of CUDA_HOME, of PATH or of /usr/local/cuda."""
        homes = filter(None, map(os.environ.get, _HOME_VARIABLES))
        usual = [*(f"{home}/bin/nvcc" for home in homes), "nvcc", f"{_USUAL_HOME}/bin/nvcc"]
        return first_compiler("CUDACXX", usual, _FLAG_VARIABLES)

    def missing(self) -> str:
        chosen = os.environ.get("CUDACXX", "").strip()
        cause = f"none is in CUDA_HOME, on PATH or in {_USUAL_HOME}"
        if chosen:
            cause = f"CUDACXX is {chosen!r}, which is not a program"
        return (
            f"it needs nvcc, and {cause}. Install the CUDA Toolkit, 12 or later (NVIDIA's package "
            "`cuda-toolkit`, or `conda install -c conda-forge cuda-nvcc`), or set CUDA_HOME to one."
        )

    def cflags(self, given: Sequence[str]) -> list[str]:
        defaults = [flag for flag, rival in _DEFAULTS.items() if not _has(given, rival)]
        return [*_CFLAGS, *defaults, *given]

    def check_words(self, name: str, words: Sequence[str]) -> None:
        super().check_words(name, words)
        for word in words:
            if re.search(r"[$`]", word):
                raise BuildError(
                    f"{name}: nvcc hands its paths and flags to a shell, "
                    f"so they cannot hold $ or `: {word!r}"
                )

    def library_folders(self, listing: str) -> list[str]:
        own = "".join(re.findall(r"^#\$ LIBRARIES=(.*)", listing, re.MULTILINE))
        return [*super().library_folders(listing), *re.findall(r'"?-L([^"]+?)(?:"| -|$)', own)]

    def knows(self, architectures: Sequence[str]) -> bool:
        """Whether nvcc is installed and supports each of these architectures, such as "sm_90"."""
        compiler = self.find()
        listed = ask(compiler.command, "--list-gpu-code").split() if compiler else ()
        return set(architectures) <= set(listed)


NVCC = Nvcc()


def is_cuda_source(source: str) -> bool:
    return Path(source).suffix == ".cu"


def names_architecture(cflags: Sequence[str]) -> bool:
    return _has(cflags, _ARCHITECTURE)


def _has(flags: Sequence[str], pattern: str) -> bool:
    return any(re.match(pattern, flag) for flag in flags)
