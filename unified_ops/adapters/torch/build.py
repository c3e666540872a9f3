"""Compile and load the bridge, and its links to torch_npu and to compiled autograd."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

import torch

from unified_ops.adapters.common.bridges import QUICK_CFLAGS, BridgeBuilder, linking
from unified_ops.adapters.torch import internals
from unified_ops.adapters.torch.internals import RELEASE
from unified_ops.adapters.torch.tensors import TENSORS
from unified_ops.core.errors import BuildError
from unified_ops.kernels.build.builder import load_extension

_SOURCES = Path(__file__).parent / "csrc"
NPU_LINK, NPU_SOURCE = "the link to torch_npu", _SOURCES / "npu.cpp"
_TORCH = Path(torch.__file__).parent
# The macro keeps the declarations of torch's thousands of ops out of the headers.
_LEAN_CFLAGS = ("-DAT_PER_OPERATOR_HEADERS", '-DUO_FRAMEWORK="torch"', *QUICK_CFLAGS)
# This macro makes pybind11 take the GIL with Python's own functions, so it needs none of torch's
# pybind11 state.
_BRIDGE_CFLAGS = ("-DPYBIND11_SIMPLE_GIL_MANAGEMENT", "-fvisibility=hidden", *_LEAN_CFLAGS)


def builder(
    name: str,
    sources: Iterable[Path],
    *,
    includes: Iterable[Path] = (),
    cflags: Iterable[str] = (),
    ldflags: Iterable[str] = (),
    version: str = "",
) -> BridgeBuilder:
    """A library that is compiled against this torch."""
    standard = "c++20" if RELEASE.series >= (2, 11) else "c++17"
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
    return BridgeBuilder(
        name,
        f"{torch.version.__version__} {torch.version.git_version} {version}",
        sources,
        [_TORCH / "include", _TORCH / "include/torch/csrc/api/include", *includes],
        [f"-std={standard}", abi, "-O1", "-DNDEBUG", *cflags],
        [*ldflags, *linking(_TORCH / "lib", "c10", "torch_cpu", "torch_python")],
    )


def bridge_builder() -> BridgeBuilder:
    sources = [_SOURCES / "module.cpp", _SOURCES / "autograd.cpp"]
    return builder("the PyTorch bridge", sources, cflags=_BRIDGE_CFLAGS)


@functools.cache
def bridge() -> ModuleType | None:
    """Build and load the bridge. If that fails on an unproven release, warn and return None."""
    try:
        module = load_extension(bridge_builder().build(), "bridge")
    except BuildError as error:
        if RELEASE.is_proven:
            raise
        remedy = f"ops run their references. The proven releases are {', '.join(RELEASE.proven)}"
        RELEASE.go_without("its kernels", f"{remedy}. Here {error}")
        return None
    for ours, native in TENSORS.native_dtypes.items():
        module.add_dtype(native, ours)
    return module


def find_torch_npu() -> Path | None:
    spec = importlib.util.find_spec("torch_npu")
    return Path(spec.origin).parent if spec and spec.origin else None


def npu_builder() -> BridgeBuilder | None:
    """None if there is no torch_npu."""
    if (torch_npu := find_torch_npu()) is None:
        return None
    folders = ("include", "include/third_party/acl/inc", "include/third_party/hccl/inc")
    features = [f"-DUO_HAS_{each}" for each in internals.torch_npu_features(torch_npu)]
    return builder(
        NPU_LINK,
        [NPU_SOURCE],
        includes=[torch_npu / folder for folder in folders],
        cflags=[*features, *_LEAN_CFLAGS],
        ldflags=linking(torch_npu / "lib", "torch_npu"),
        version=(torch_npu / "version.py").read_text(),
    )


@functools.cache
def npu_table() -> int:
    """The address of the table in csrc/npu.h."""
    found = npu_builder()
    if found is None:
        raise BuildError("tensors on an npu device need the torch_npu package")
    return _table(found, "uo_torch_npu")


def compiled_autograd_builder() -> BridgeBuilder:
    sources = [_SOURCES / "compiled_autograd.cpp"]
    return builder("the link to compiled autograd", sources, cflags=_BRIDGE_CFLAGS)


@functools.cache
def compiled_autograd_table() -> int:
    """The address of the table in csrc/compiled_autograd.h."""
    return _table(compiled_autograd_builder(), "uo_torch_compiled_autograd")


def _table(library: BridgeBuilder, symbol: str) -> int:
    table = getattr(ctypes.CDLL(str(library.build())), symbol)
    table.restype = ctypes.c_void_p
    return table()
