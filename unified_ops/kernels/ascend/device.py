"""Say which CANN and which SoC this machine has. Nothing here starts a device."""

import ctypes
import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

from unified_ops.kernels.ascend.version import CannVersion
from unified_ops.kernels.runtime.library import symbol_address

# Before 8.5 a component's `Version` is an internal number (7.7.0.1.238 in 8.1.RC1), so we read that
# key only from the file that 8.5 introduced.
_VERSION_FILES = (
    ("{machine}-linux/ascend_toolkit_install.info", "version"),
    ("opp/version.info", "version_dir"),
    ("share/info/runtime/version.info", "Version"),
)


def describe(index: int) -> dict[str, str]:
    """What a kernel's `when` sees of a device. All devices of a machine have one SoC."""
    return {"soc": soc_name(), "cann": cann_version()}


def report() -> dict[str, str]:
    """The lines of `unified-ops doctor`."""
    count_devices = _runtime_function("aclrtGetDeviceCount", ctypes.c_int, ctypes.c_void_p)
    if count_devices is None:
        place = f"in {home()}" if home() else "(ASCEND_HOME_PATH is not set)"
        return {"CANN": f"not found {place}"}
    count = ctypes.c_uint32()
    status = count_devices(ctypes.byref(count))
    return {
        "CANN": f"{cann_version() or 'of unknown version'} in {home() or 'the library path'}",
        "SoC": soc_name() or "unknown",
        "devices": f"none: aclrtGetDeviceCount returned {status}" if status else str(count.value),
    }


def home() -> Path | None:
    """The folder that CANN's set_env.sh names."""
    folder = os.environ.get("ASCEND_HOME_PATH")
    return Path(folder) if folder else None


def soc_name() -> str:
    """Such as "Ascend910B4", or "" where the runtime does not say."""
    get_name = _runtime_function("aclrtGetSocName", ctypes.c_char_p)
    return (get_name() or b"").decode(errors="replace") if get_name else ""


def cann_version() -> CannVersion:
    """Such as "8.1.RC1", or "" where the installation does not say."""
    folder = home()
    if folder is not None:
        for file, key in _VERSION_FILES:
            version = CannVersion(_setting(folder / file.format(machine=platform.machine()), key))
            if version.known:
                return version
    return CannVersion("")


def _setting(path: Path, key: str) -> str:
    try:
        lines = path.read_text(encoding="utf-8", errors="replace").splitlines()
    except OSError:
        return ""
    pairs = (line.partition("=") for line in lines)
    return next((value.strip(' "') for name, _, value in pairs if name.strip() == key), "")


def _runtime_function(name: str, result: type, *arguments: type) -> Callable[..., Any] | None:
    look_up = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
    address = look_up(symbol_address("uo_acl_runtime_symbol"))(name.encode())
    return ctypes.CFUNCTYPE(result, *arguments)(address) if address else None
