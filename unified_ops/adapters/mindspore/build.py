"""Compile and load the trampoline, which is small, and the extension, which takes a minute."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import functools
import os
from pathlib import Path
from typing import Any

import mindspore
from mindspore._c_expression import typing as ms_typing

from unified_ops.adapters.bridges import BridgeBuilder, linking, require_version
from unified_ops.adapters.mindspore.tensors import TENSORS
from unified_ops.kernels.builder import load_extension

_SOURCES = Path(__file__).parent / "csrc"
_HOME = Path(mindspore.__file__).parent
_CFLAGS = ("-D_GLIBCXX_USE_CXX11_ABI=0",)
# MindIR stores the trampoline's path. That of this file descriptor is the same on every machine.
_DESCRIPTOR = 997
# The extension uses MindSpore's C++ classes, which change between its releases.
EXTENSION_VERSION = "2.10"


def trampoline_builder() -> BridgeBuilder:
    flags = (*_CFLAGS, "-fvisibility=hidden")
    return BridgeBuilder("the MindSpore bridge", "", [_SOURCES / "trampoline.cpp"], cflags=flags)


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


def forget_parsed_functions() -> None:
    """Empty the compiler's cache of parsed functions, as it does itself between graphs."""
    symbol = "_ZN9mindspore5parse14data_converter16ClearObjectCacheEv"
    if clear := getattr(ctypes.PyDLL(mindspore._c_expression.__file__), symbol, None):
        clear()


def has_extension() -> bool:
    return mindspore.__version__.startswith(f"{EXTENSION_VERSION}.")


def extension_builder(on_ascend: bool) -> BridgeBuilder:
    """For MindSpore's Ascend target, or for its CPU target."""
    inner = _HOME / "include" / "mindspore"
    outer = ("", "third_party", "third_party/robin_hood_hashing", "third_party/securec/include")
    parts: tuple[str, ...]
    parts = ("include", "core/include", "core/mindrt/include", "core/mindrt", "ops", "ops/include")
    parts += ("ops/kernel/include", "ccsrc", "ccsrc/include", "ccsrc/minddata/mindrecord/include")
    libraries = ("core", "ms_backend", "pynative", "pyboost", "ops_host", "hardware_abstract")
    ldflags = linking(_HOME / "lib", *(f"mindspore_{n}" for n in (*libraries, "runtime_pipeline")))
    if on_ascend:
        ldflags += linking(
            _HOME / "lib/plugin", ":libmindspore_ascend.so.2", "mindspore_ops_ascend"
        )
    return BridgeBuilder(
        "MindSpore's fast path" + " for Ascend" * on_ascend,
        mindspore.__version__,
        [_SOURCES / "runner.cpp", _SOURCES / "kernel_mod.cpp"],
        [*(_HOME / "include" / each for each in outer), *(inner / each for each in parts)],
        [*_CFLAGS, "-DENABLE_FAST_HASH_TABLE=1", "-O1", *["-DUO_ASCEND_TARGET"] * on_ascend],
        ldflags,
    )


@functools.cache
def extension(on_ascend: bool) -> Any:
    require_version("MindSpore, to run on Ascend,", mindspore.__version__, EXTENSION_VERSION)
    module = load_extension(extension_builder(on_ascend).build(), "extension")
    for code, type_id in _type_ids():
        module.add_dtype(code, type_id)
    return module


def _type_ids() -> list[tuple[int, int]]:
    pairs = TENSORS.native_dtypes.items()
    return [(ours.code, int(ms_typing.type_to_type_id(native))) for ours, native in pairs]
