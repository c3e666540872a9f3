"""Compile the device code with CANN's compiler, bisheng, and link the host code against it."""

import functools
import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import unified_ops as uo

ARCHITECTURE = "dav-2201"


class AscendCBuilder(uo.OpBuilder):
    """`host_source` has the UO_KERNEL. It calls the C functions that `device_source` exports."""

    # Atlas A2 and A3, which both have the architecture above.
    SOCS = ("Ascend910B", "Ascend910_93")

    def __init__(self, name: str, host_source: Path, device_source: Path) -> None:
        super().__init__(name, host_source)
        self.device_source = device_source

    def get_ldflags(self) -> list[str]:
        # The library's name has a hash of its source, so an edit also relinks the host code.
        return [str(device_library(self.device_source))]


@functools.cache
def device_library(source: Path) -> Path:
    """The path of the library built from `source`. It is compiled unless it is in the cache."""
    compiler, home = _find_compiler(source)
    flags = ["-shared", "-fPIC", "-O2", f"--npu-arch={ARCHITECTURE}"]
    inputs = [each.read_bytes() for each in (source, *sorted(source.parent.glob("*.h")))]
    recipe = repr((_run(source, compiler, "--version"), flags, inputs))
    library = _cache() / f"lib{source.stem}-{hashlib.sha256(recipe.encode()).hexdigest()[:16]}.so"
    if not library.exists():
        library.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Several ranks may compile at once, so build in a temporary folder and then rename.
        with tempfile.TemporaryDirectory(dir=library.parent) as folder:
            draft = Path(folder, library.name)
            cann = [f"-I{home}/include", f"-L{home}/lib64", "-lascendcl"]
            _run(source, compiler, *flags, str(source), "-o", str(draft), *cann)
            draft.replace(library)
    return library


def _find_compiler(source: Path) -> tuple[str, str]:
    home = os.environ.get("ASCEND_HOME_PATH")
    compiler = home and (shutil.which(f"{home}/bin/bisheng") or shutil.which("bisheng"))
    if not (home and compiler):
        raise uo.BuildError(
            f"{source.name} needs bisheng, the compiler of the CANN toolkit. "
            "Install the toolkit, and source its set_env.sh."
        )
    return compiler, home


def _run(source: Path, *command: str) -> str:
    finished = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if finished.returncode != 0:
        raise uo.BuildError(f"{source.name} failed to compile:\n{finished.stderr}")
    return finished.stdout


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ascend_c_ops")
