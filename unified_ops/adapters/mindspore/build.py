"""Compile and load the libraries that join our runtime to MindSpore."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from unified_ops.adapters.common.bridges import QUICK_CFLAGS, BridgeBuilder, linking
from unified_ops.adapters.mindspore import internals
from unified_ops.adapters.mindspore.internals import HOME, RELEASE
from unified_ops.core.errors import BuildError, OpNotImplementedError
from unified_ops.kernels.build.builder import load_extension

T = TypeVar("T")

SOURCES = Path(__file__).parent / "csrc"
# A MindIR file stores the path of the trampoline's library. The path of a fixed file descriptor is
# the same on every machine, so we name the library by that.
_DESCRIPTOR = 997
_PRIVATE_MEMBERS = "-fno-access-control"
_INCLUDES = (
    *("", "third_party", "third_party/robin_hood_hashing", "third_party/securec/include"),
    *(f"mindspore/core/{each}" for each in ("include", "mindrt/include", "mindrt")),
    *(f"mindspore/{each}" for each in ("include", "ops", "ops/include", "ops/kernel/include")),
    *(f"mindspore/ccsrc/{each}" for each in ("", "include", "minddata/mindrecord/include")),
)
_LIBRARIES = (
    *("core", "ms_backend", "pynative", "pyboost", "ops_host", "hardware_abstract"),
    *("runtime_pipeline", "runtime_utils", "profiler"),
)


def builder(
    name: str, source: Path | str, flags: Sequence[str] = (), libraries: Sequence[str] = _LIBRARIES
) -> BridgeBuilder:
    """A builder for one C++ file that uses MindSpore's headers."""
    return BridgeBuilder(
        name,
        RELEASE.version,
        [SOURCES / source],
        [HOME / "include" / each for each in _INCLUDES],
        [*internals.ABI_FLAGS, "-O1", *QUICK_CFLAGS, '-DUO_FRAMEWORK="mindspore"', *flags],
        linking(HOME / "lib", *(f"mindspore_{each}" for each in libraries)),
    )


TRAMPOLINE = builder("the MindSpore bridge", "trampoline.cpp", [_PRIVATE_MEMBERS], ["core"])
RUNNER = builder("MindSpore's fast path, in up to a minute", "runner.cpp", [_PRIVATE_MEMBERS])
ASCEND = builder("MindSpore's Ascend bridge, in up to a minute", "ascend.cpp")
ASCEND.ldflags += linking(HOME / "lib/plugin", ":libmindspore_ascend.so.2", "mindspore_ops_ascend")
CUDA = builder("MindSpore's CUDA bridge", "cuda.cpp")
PASS_HOOK = builder("the hook in MindSpore's compiler", "internals/pass_hook.cpp")
PASS = builder("the pass for MindSpore's graphs", "internals/saved_results.cpp", ["-O0"])
WORKERS = builder("the fork handlers for MindSpore", "internals/workers.cpp", [_PRIVATE_MEMBERS])


def optional(feature: str, load: Callable[[], T]) -> T | None:
    """Call `load`. If this release lacks what it needs, warn and return None."""
    try:
        return RELEASE.optional(feature, load)
    except (BuildError, OSError, OpNotImplementedError) as error:
        if RELEASE.is_proven and not isinstance(error, OpNotImplementedError):
            raise  # On a proven release the cause is this machine, which the user can fix.
        RELEASE.go_without(feature, str(error))
        return None


@functools.cache
def trampoline() -> str:
    """Build the trampoline's library, and return the path that CPU primitives use for it."""
    path, portable = TRAMPOLINE.build(), f"/proc/self/fd/{_DESCRIPTOR}"
    ctypes.CDLL(str(path))  # Fail here, because MindSpore would not give the reason.
    with path.open("rb") as file, contextlib.suppress(OSError):
        descriptor = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, _DESCRIPTOR)
        if descriptor == _DESCRIPTOR and Path(portable).exists():
            return portable
        os.close(descriptor)
    RELEASE.go_without(
        "portable MindIR files",
        f"{portable} is taken or out of reach, so a file saved here names {path}, and one saved "
        "elsewhere cannot be loaded. Import unified_ops.mindspore before opening so many files",
    )
    return str(path)


def runner(kind: str = "cpu", device: ctypes.CDLL | None = None) -> ModuleType:
    """Load the fast path. From now on it runs kernels through the library `device`, if given."""
    internals.require(internals.FAST_PATH)
    module = load_extension(RUNNER.build(), "runner")
    run = ctypes.cast(device.uo_run, ctypes.c_void_p).value if device else 0
    module.set_up(internals.bump_version, run, kind)
    return module


@functools.cache
def workers() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(str(WORKERS.build()))
    except BuildError as error:  # Python would print this error at every fork, and then ignore it.
        RELEASE.go_without("its fork handlers beside other threads", str(error))
        return None
