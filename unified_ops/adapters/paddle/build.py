"""Compile and load the bridge."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import paddle

from unified_ops.adapters.common.bridges import QUICK_CFLAGS, BridgeBuilder, linking
from unified_ops.adapters.paddle import internals
from unified_ops.core.errors import BuildError
from unified_ops.kernels.build.builder import load_extension

_SOURCES = Path(__file__).parent / "csrc"
_HOME = Path(paddle.__file__).parent
_VERSION = f"{paddle.version.full_version} {paddle.version.commit}"
_INCLUDES = _HOME / "include", _HOME / "include/third_party"


def builder(name: str, sources: Iterable[Path]) -> BridgeBuilder:
    """A builder for a library that is compiled against the installed Paddle."""
    cflags = ["-DPADDLE_WITH_CUSTOM_DEVICE", '-DUO_FRAMEWORK="paddle"', "-O1", *QUICK_CFLAGS]
    return BridgeBuilder(name, _VERSION, sources, _INCLUDES, cflags, _linking())


def _linking() -> list[str]:
    # The AArch64 wheel has the graph classes in a separate library.
    libraries = ["phi_core", "common", *(["pir"] if (_HOME / "libs/libpir.so").exists() else [])]
    return [*linking(_HOME / "base", ":libpaddle.so"), *linking(_HOME / "libs", *libraries)]


@functools.cache
def _modules() -> dict[str, ModuleType]:
    """Build the one library that holds both modules, and load them.

    On an untested release, a module that fails to build is left out, with a warning.
    """
    for names, feature in (("eager", "graph"), internals.GRAPHS), (("eager",), internals.GRADIENTS):
        sources = [_SOURCES / f"{name}.cpp" for name in names]
        try:
            path = builder("the Paddle bridge", sources).build()
            return {name: load_extension(path, name) for name in names}
        except BuildError as error:
            if internals.RELEASE.is_proven:
                raise
            internals.lose(feature, error)
    internals.lose("kernels", "the bridge does not build, so each op runs its reference")
    return {}


def module(name: str) -> Any:
    """The bridge's module "eager" or "graph", or None if it failed to build."""
    return _modules().get(name)


def cuda_builder() -> BridgeBuilder:
    """A builder for the library that finds Paddle's CUDA stream. nvcc supplies CUDA's headers."""
    return BridgeBuilder(
        "the link to Paddle's CUDA stream",
        _VERSION,
        [_SOURCES / "stream.cu"],
        _INCLUDES,
        ["-DPADDLE_WITH_CUDA"],
        _linking(),
    )


@internals.untraced
@functools.cache
def cuda_stream() -> int:
    """The address of the function in csrc/stream.cu, or 0 if it cannot be built."""
    try:
        library = ctypes.CDLL(str(cuda_builder().build()))
        return ctypes.cast(library.uo_cuda_stream, ctypes.c_void_p).value or 0
    except (BuildError, OSError) as error:
        internals.lose("CUDA kernels", f"each op runs its reference on the GPU, since {error}")
        return 0
