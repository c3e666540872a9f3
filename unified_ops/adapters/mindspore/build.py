"""Compile and load the trampoline, for graphs on the CPU, and the extension, for all else.

The whole extension takes a minute to compile. Its eager part for the CPU takes a few seconds.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import functools
import os
import re
from pathlib import Path
from typing import Any

import mindspore
from mindspore._c_expression import typing as ms_typing

from unified_ops.adapters.common.bridges import QUICK_CFLAGS, BridgeBuilder, linking
from unified_ops.adapters.mindspore.tensors import TENSORS
from unified_ops.core.errors import PluginError
from unified_ops.kernels.build.builder import load_extension

_SOURCES = Path(__file__).parent / "csrc"
_HOME = Path(mindspore.__file__).parent
_CFLAGS = ("-D_GLIBCXX_USE_CXX11_ABI=0",)
# MindIR stores the trampoline's path. That of this file descriptor is the same on every machine.
_DESCRIPTOR = 997
# The extension uses MindSpore's C++ classes, which change between its releases.
EXTENSION_VERSION = "2.10"


def trampoline_builder() -> BridgeBuilder:
    flags = (*_CFLAGS, "-fvisibility=hidden")
    sources = [_SOURCES / "trampoline.cpp", _SOURCES / "workers.cpp"]
    return BridgeBuilder("the MindSpore bridge", "", sources, cflags=flags)


@functools.cache
def trampoline() -> tuple[ctypes.CDLL, str]:
    """The library, and the path that a primitive names it by."""
    path = str(trampoline_builder().build())
    library = ctypes.CDLL(path)
    for code, type_id in _type_ids():
        library.uo_add_dtype(code, type_id)
    with Path(path).open("rb") as file, contextlib.suppress(OSError):
        descriptor = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, _DESCRIPTOR)
        if descriptor == _DESCRIPTOR and Path(f"/proc/self/fd/{descriptor}").exists():
            return library, f"/proc/self/fd/{descriptor}"
        os.close(descriptor)
    return library, path


def has_extension() -> bool:
    return mindspore.__version__.startswith(f"{EXTENSION_VERSION}.")


def ascend_obstacle() -> str | None:
    """Why our ops cannot run on Ascend with this release, if they cannot."""
    if not re.match(r"2\.[89]\.", mindspore.__version__):
        return None
    return (
        f"unified_ops does not work on Ascend with MindSpore {mindspore.__version__}. "
        f"Install MindSpore {EXTENSION_VERSION}, or use the CPU"
    )


def require_ascend_support() -> None:
    if obstacle := ascend_obstacle():
        raise PluginError(obstacle)


def has_quick_extension() -> bool:
    """Whether csrc/runner_declarations.h describes this very release."""
    return mindspore.__version__ == "2.10.0"


def quick_extension_builder() -> BridgeBuilder:
    flags = ["-DUO_CPU_ONLY", "-fvisibility=hidden", *QUICK_CFLAGS]
    return _against_headers("MindSpore's fast path", ["runner.cpp"], flags, [])


def extension_builder(on_ascend: bool) -> BridgeBuilder:
    """For MindSpore's Ascend target, or for its CPU target."""
    name, sources = "the MindSpore extension", ["runner.cpp", "kernel_mod.cpp"]
    if not on_ascend:
        return _against_headers(name, sources, [], [])
    ldflags = linking(_HOME / "lib/plugin", ":libmindspore_ascend.so.2", "mindspore_ops_ascend")
    return _against_headers(f"{name} for Ascend", sources, ["-DUO_ASCEND_TARGET"], ldflags)


def pass_hook_builder() -> BridgeBuilder:
    return _against_headers("the hook in MindSpore's compiler", ["pass_hook.cpp"], [], [])


def pass_builder() -> BridgeBuilder:
    flags = ["-O0", *QUICK_CFLAGS]
    return _against_headers("the pass for MindSpore's graphs", ["saved_results.cpp"], flags, [])


def eager_builder(on_ascend: bool) -> BridgeBuilder | None:
    """What serves PyNative mode on that target, if anything does in this release."""
    if has_quick_extension() and not on_ascend:
        return quick_extension_builder()
    return extension_builder(on_ascend) if has_extension() else None


def _against_headers(
    name: str, sources: list[str], cflags: list[str], ldflags: list[str]
) -> BridgeBuilder:
    inner = _HOME / "include" / "mindspore"
    outer = ("", "third_party", "third_party/robin_hood_hashing", "third_party/securec/include")
    parts: tuple[str, ...]
    parts = ("include", "core/include", "core/mindrt/include", "core/mindrt", "ops", "ops/include")
    parts += ("ops/kernel/include", "ccsrc", "ccsrc/include", "ccsrc/minddata/mindrecord/include")
    libraries = ("core", "ms_backend", "pynative", "pyboost", "ops_host", "hardware_abstract")
    runtime = ("runtime_pipeline", "runtime_utils")
    own = linking(_HOME / "lib", *(f"mindspore_{n}" for n in (*libraries, *runtime)))
    return BridgeBuilder(
        name,
        mindspore.__version__,
        [_SOURCES / each for each in sources],
        [*(_HOME / "include" / each for each in outer), *(inner / each for each in parts)],
        [*_CFLAGS, "-DENABLE_FAST_HASH_TABLE=1", "-O1", *cflags],
        [*own, *ldflags],
    )


@functools.cache
def quick_extension() -> Any:
    return _load(quick_extension_builder())


@functools.cache
def extension(on_ascend: bool) -> Any:
    return _load(extension_builder(on_ascend))


def _load(builder: BridgeBuilder) -> Any:
    module = load_extension(builder.build(), "extension")
    for code, type_id in _type_ids():
        module.add_dtype(code, type_id)
    set_versions = mindspore._c_expression._unsafe_set_version_counter
    module.bump_versions_with(lambda tensor: set_versions([tensor], [tensor._version + 1]))
    return module


def _type_ids() -> list[tuple[int, int]]:
    pairs = TENSORS.native_dtypes.items()
    return [(ours.code, int(ms_typing.type_to_type_id(native))) for ours, native in pairs]
