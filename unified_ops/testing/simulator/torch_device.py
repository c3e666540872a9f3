"""torch's simulated `npu` device, and `torch.npu`."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from unified_ops.testing.simulator import bindings, cann

_SOURCES = Path(__file__).parent / "csrc"
_AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"
_AUTOLOAD_BEFORE = os.environ.get(_AUTOLOAD)
_kept: list[Any] = []


@functools.cache
def _library() -> ctypes.CDLL:
    from unified_ops.adapters.torch import build

    path = build.builder(
        "the simulated npu of PyTorch",
        [_SOURCES / "torch_device.cpp", _SOURCES / "torch_ops.cpp"],
        includes=[cann.INCLUDE_DIR, _SOURCES],
        cflags=["-O0"],
        ldflags=cann.link_flags(),
    ).build()
    # The adapter's own link to torch_npu is then built against this library and our headers.
    build.npu_builder = lambda: build.builder(
        build.NPU_LINK, [build.NPU_SOURCE], includes=[_SOURCES], ldflags=[str(path)]
    )
    library = ctypes.CDLL(str(path))
    for name in ("SetDevice", "Synchronize", "Drain"):
        getattr(library, f"aclsimTorch{name}").restype = ctypes.c_char_p
    library.aclsimTorchExchangeStream.restype = ctypes.c_void_p
    library.aclsimTorchExchangeStream.argtypes = [ctypes.c_void_p]
    return library


def _check(problem: bytes | None) -> None:
    if problem is not None:
        raise RuntimeError(problem.decode(errors="replace"))


def prepare(package: Path) -> None:
    """Stop torch from importing an installed torch_npu, which would claim the same device."""
    os.environ[_AUTOLOAD] = "0"


def install() -> None:
    if _AUTOLOAD_BEFORE is None:
        del os.environ[_AUTOLOAD]
    else:
        os.environ[_AUTOLOAD] = _AUTOLOAD_BEFORE
    torch = sys.modules["torch"]
    torch.utils.rename_privateuse1_backend("npu")
    _library().aclsimTorchInstall()
    torch._register_device_module("npu", _Npu())
    torch.utils.generate_methods_for_privateuse1_backend()
    # Under autocast, torch's own ops keep their dtypes here.
    _kept.append(torch.library.Library("_", "IMPL"))
    _kept[-1].fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    atexit.register(_library().aclsimTorchDrain)


def synchronize() -> None:
    _check(_library().aclsimTorchDrain())


class _Npu:
    """The functions that torch needs in a device module, and a few more that torch_npu has."""

    __name__ = "torch.npu"

    def is_available(self) -> bool:
        return True

    is_initialized = is_available

    def _is_in_bad_fork(self) -> bool:
        return False

    def manual_seed_all(self, seed: int) -> None:
        """Random ops run on the CPU, with its generator."""

    def is_current_stream_capturing(self) -> bool:
        return False

    def get_rng_state(self, device: Any = None) -> Any:
        return sys.modules["torch"].get_rng_state()

    def set_rng_state(self, state: Any, device: Any = None) -> None:
        sys.modules["torch"].set_rng_state(state)

    def get_amp_supported_dtype(self) -> list[Any]:
        return [sys.modules["torch"].float16, sys.modules["torch"].bfloat16]

    def device_count(self) -> int:
        count = ctypes.c_uint32()
        bindings.load().aclrtGetDeviceCount(ctypes.byref(count))
        return count.value

    def current_device(self) -> int:
        return _library().aclsimTorchDevice()

    def set_device(self, device: Any) -> None:
        _check(_library().aclsimTorchSetDevice(self._index(device)))

    def synchronize(self, device: Any = None) -> None:
        _check(_library().aclsimTorchSynchronize(self._index(device)))

    @contextlib.contextmanager
    def device(self, device: Any) -> Iterator[None]:
        previous = self.current_device()
        self.set_device(device)
        try:
            yield
        finally:
            self.set_device(previous)

    def Stream(self) -> ctypes.c_void_p:
        """A new stream of the current device, for `stream`."""
        self.set_device(None)
        handle = ctypes.c_void_p()
        bindings.load().aclrtCreateStream(ctypes.byref(handle))
        return handle

    @contextlib.contextmanager
    def stream(self, stream: ctypes.c_void_p) -> Iterator[None]:
        previous = _library().aclsimTorchExchangeStream(stream)
        try:
            yield
        finally:
            _library().aclsimTorchExchangeStream(previous)

    def npu_format_cast(self, tensor: Any, acl_format: int) -> Any:
        """As `torch_npu.npu_format_cast`, between ND (2) and FRACTAL_NZ (29)."""
        return sys.modules["torch"].ops.aclsim.format_cast(tensor, acl_format)

    def get_npu_format(self, tensor: Any) -> int:
        """As `torch_npu.get_npu_format`."""
        return sys.modules["torch"].ops.aclsim.format_of(tensor)

    def _index(self, device: Any) -> int:
        if isinstance(device, str):
            device = sys.modules["torch"].device(device)
        index = getattr(device, "index", device)
        return self.current_device() if index is None else index
