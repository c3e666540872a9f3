"""Paddle's simulated `npu` custom device."""

from __future__ import annotations

import os
import sys
from importlib import metadata
from pathlib import Path

from unified_ops.adapters.bridges import BridgeBuilder
from unified_ops.testing.simulator import cann

_STRIDES = "FLAGS_use_stride_kernel"


def prepare(package: Path) -> None:
    """Paddle loads every library in CUSTOM_DEVICE_ROOT as it is imported."""
    library = BridgeBuilder(
        "the simulated npu of Paddle",
        " ".join(metadata.version(name) for name in _distributions()),
        [Path(__file__).parent / "csrc" / "paddle_device.cpp"],
        [package / "include", cann.INCLUDE_DIR],
        ldflags=cann.link_flags(),
    ).build()
    folder = Path(os.environ["ASCEND_HOME_PATH"], "paddle_custom_device")
    folder.mkdir()
    (folder / "libpaddle_npu.so").symlink_to(library)
    os.environ["CUSTOM_DEVICE_ROOT"] = str(folder)
    # Views need kernels of the device, and this one has none.
    os.environ[_STRIDES] = "0"


def install() -> None:
    """As with a real plug-in, `paddle.set_device("npu")` chooses the device."""
    sys.modules["paddle"].set_device("cpu")
    # A child process must not load the device unless it starts a simulator of its own.
    del os.environ["CUSTOM_DEVICE_ROOT"], os.environ[_STRIDES]


def _distributions() -> list[str]:
    return sorted(
        each.name for each in metadata.distributions() if each.name.startswith("paddlepaddle")
    )
