"""Compile and load the bridge, and its links to torch_npu and to compiled autograd."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from unified_ops.adapters.common.bridges import (
    QUICK_CFLAGS,
    BridgeBuilder,
    linking,
    require_version,
)
from unified_ops.core.errors import BuildError
from unified_ops.kernels.build.builder import load_extension

require_version("torch", torch.__version__, "2.6")

_SOURCES = Path(__file__).parent / "csrc"
_TORCH = Path(torch.__file__).parent
# Both macros cut down what the headers bring in.
_MACROS = ("-DAT_PER_OPERATOR_HEADERS", "-DPYBIND11_SIMPLE_GIL_MANAGEMENT")
_BRIDGE_CFLAGS = ("-fvisibility=hidden", *_MACROS, *QUICK_CFLAGS)
# The simulator puts its stand-in here: the folder of its headers, and its linker arguments.
torch_npu_stand_in: tuple[Path, list[str]] | None = None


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
    standard = "c++20" if torch.__version__ >= "2.11" else "c++17"
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
    return BridgeBuilder(
        name,
        f"{torch.__version__} {torch.version.git_version} {version}",
        sources,
        [_TORCH / "include", _TORCH / "include/torch/csrc/api/include", *includes],
        [f"-std={standard}", abi, "-O1", "-DNDEBUG", *cflags],
        [*ldflags, *linking(_TORCH / "lib", "c10", "torch_cpu", "torch_python")],
    )


def bridge_builder() -> BridgeBuilder:
    sources = [_SOURCES / "module.cpp", _SOURCES / "autograd.cpp"]
    return builder("the PyTorch bridge", sources, cflags=_BRIDGE_CFLAGS)


@functools.cache
def bridge() -> Any:
    return load_extension(bridge_builder().build(), "bridge")


def npu_builder() -> BridgeBuilder | None:
    """None if there is no torch_npu."""
    name, sources = "the link to torch_npu", [_SOURCES / "npu.cpp"]
    if torch_npu_stand_in:
        return builder(
            name, sources, includes=torch_npu_stand_in[:1], ldflags=torch_npu_stand_in[1]
        )
    spec = importlib.util.find_spec("torch_npu")
    if spec is None or spec.origin is None:
        return None
    torch_npu = Path(spec.origin).parent
    folders = ("include", "include/third_party/acl/inc", "include/third_party/hccl/inc")
    return builder(
        name,
        sources,
        includes=[torch_npu / folder for folder in folders],
        cflags=[*_torch_npu_features(torch_npu), *_MACROS[:1], *QUICK_CFLAGS],
        ldflags=linking(torch_npu / "lib", "torch_npu"),
        version=(torch_npu / "version.py").read_text(),
    )


def _torch_npu_features(folder: Path) -> list[str]:
    """Releases before 2.13 gained these at different times. From then on, a rename is an error."""
    exports = {
        "CORE_LIMITS": "check_enqueue_need_use",
        "DETERMINISTIC_LEVEL": "ApplyDeterministicLevel",
        "DIRECT_EMPTY": "apply_tensor_without_format",
    }
    if torch.__version__ < "2.13":
        listing = subprocess.run(
            ["nm", "--dynamic", "--defined-only", folder / "lib" / "libtorch_npu.so"],
            check=True,
            capture_output=True,
            text=True,
        ).stdout
        exports = {feature: name for feature, name in exports.items() if name in listing}
    return [f"-DUO_HAS_{feature}" for feature in exports]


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
