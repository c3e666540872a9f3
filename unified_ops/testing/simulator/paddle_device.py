"""Paddle's simulated `npu` custom device."""

from __future__ import annotations

import os
import sys
from importlib import metadata
from pathlib import Path

from unified_ops.adapters.common.bridges import QUICK_CFLAGS, BridgeBuilder, linking
from unified_ops.testing.simulator import bindings, cann, simulate_ascend

_SOURCES = Path(__file__).parent / "csrc"


def prepare(package: Path) -> None:
    """Build the device. Paddle loads every library in CUSTOM_DEVICE_ROOT when it is imported."""
    library = BridgeBuilder(
        "the simulated npu of Paddle",
        " ".join(metadata.version(name) for name in _distributions()),
        [_SOURCES / "paddle_device.cpp", _SOURCES / "paddle_kernels.cpp"],
        [package / "include", package / "include/third_party", cann.INCLUDE_DIR],
        ["-DPADDLE_WITH_CUSTOM_DEVICE", "-O0", *QUICK_CFLAGS],
        # Paddle closes the library before it destroys the kernels.
        [*cann.link_flags(), *linking(package / "libs", "phi_core", "common"), "-Wl,-z,nodelete"],
    ).build()
    folder = Path(os.environ["ASCEND_HOME_PATH"], "paddle_custom_device")
    folder.mkdir()
    (folder / "libpaddle_npu.so").symlink_to(library)
    os.environ["CUSTOM_DEVICE_ROOT"] = str(folder)


def install() -> None:
    """Finish after Paddle's import. The CPU is the default until `paddle.set_device("npu")`."""
    sys.modules["paddle"].set_device("cpu")
    # A child process must not load the device unless it starts a simulator of its own.
    del os.environ["CUSTOM_DEVICE_ROOT"]
    _hide_from_sot()


def _hide_from_sot() -> None:
    """Stop SOT from tracing the simulator's doubles, which run in Python inside an eager call."""
    from unified_ops.adapters.paddle.internals import untraced

    bindings.set_hooks(simulate_ascend().runtime, *map(untraced, bindings.hooks[-1]))


def _distributions() -> list[str]:
    return sorted(
        each.name for each in metadata.distributions() if each.name.startswith("paddlepaddle")
    )
