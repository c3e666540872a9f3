"""Compile and load the bridge."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import paddle

from unified_ops.adapters.common.bridges import BridgeBuilder, linking
from unified_ops.kernels.build.builder import load_extension

_SOURCES = Path(__file__).parent / "csrc"
_HOME = Path(paddle.__file__).parent


def builder(name: str, sources: Iterable[Path]) -> BridgeBuilder:
    """A library that is compiled against this Paddle."""
    # The wheel for AArch64 has the graph's classes in a library of their own.
    libraries = ["phi_core", "common", *(["pir"] if (_HOME / "libs/libpir.so").exists() else [])]
    return BridgeBuilder(
        name,
        f"{paddle.__version__} {paddle.version.commit}",
        sources,
        [_HOME / "include", _HOME / "include/third_party"],
        ["-DPADDLE_WITH_CUSTOM_DEVICE", "-O1"],
        [*linking(_HOME / "base", ":libpaddle.so"), *linking(_HOME / "libs", *libraries)],
    )


def bridge_builder() -> BridgeBuilder:
    return builder("the Paddle bridge", [_SOURCES / "eager.cpp", _SOURCES / "graph.cpp"])


@functools.cache
def bridge() -> Any:
    return load_extension(bridge_builder().build(), "bridge")
