"""Ask NVIDIA's driver which GPUs this process may use.

That starts the driver, after which a forked child cannot use a GPU. So nothing asks on import.
"""

from __future__ import annotations

import ctypes
import functools
from typing import NamedTuple

from unified_ops.kernels.build.nvcc import NVCC

# As CUdevice_attribute numbers them.
_MULTIPROCESSORS, _MAJOR, _MINOR = 16, 75, 76


class Gpu(NamedTuple):
    """What a kernel's `when` sees of a device."""

    name: str
    capability: tuple[int, int]
    multiprocessors: int

    @property
    def architecture(self) -> str:
        """As nvcc names it, such as "sm_90"."""
        return "sm_{}{}".format(*self.capability)


@functools.cache
def gpus() -> tuple[Gpu, ...]:
    """The GPUs, in the order in which the frameworks number them. Empty if no driver works."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return ()
    count = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return ()
    return tuple(_gpu(driver, index) for index in range(count.value))


def _gpu(driver: ctypes.CDLL, index: int) -> Gpu:
    handle, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    driver.cuDeviceGet(ctypes.byref(handle), index)
    driver.cuDeviceGetName(name, len(name), handle)

    def attribute(number: int) -> int:
        value = ctypes.c_int()
        driver.cuDeviceGetAttribute(ctypes.byref(value), number, handle)
        return value.value

    capability = attribute(_MAJOR), attribute(_MINOR)
    return Gpu(name.value.decode(errors="replace"), capability, attribute(_MULTIPROCESSORS))


def describe(index: int) -> dict[str, object]:
    """The facts of one GPU. They are empty or zero if the driver does not know it."""
    return (gpus()[index] if index < len(gpus()) else Gpu("", (0, 0), 0))._asdict()


def report() -> dict[str, str]:
    """The lines of `unified-ops doctor`."""
    compiler = NVCC.find()
    names = [f"{gpu.name} ({gpu.architecture})" for gpu in gpus()]
    return {
        "nvcc": " ".join(compiler.command) if compiler else "not found",
        "GPUs": ", ".join(names) or "none",
    }
