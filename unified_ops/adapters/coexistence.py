"""Let MindSpore load in a process that already has Paddle."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import sys
from pathlib import Path

from unified_ops.core.imports import before_import

_LIBRARY = "libdnnl.so.3"


def protect_mindspore() -> None:
    """Each ships its own libdnnl.so.3, and MindSpore would get Paddle's, which lacks symbols."""
    if "mindspore" not in sys.modules:
        before_import("mindspore", _load_its_own_dnnl)


def _load_its_own_dnnl() -> None:
    try:
        ctypes.CDLL(_LIBRARY, os.RTLD_NOLOAD)
    except OSError:
        return
    spec = importlib.util.find_spec("mindspore")
    own = Path(spec.origin).parent / "lib" / _LIBRARY if spec and spec.origin else None
    if own is not None and own.exists():
        ctypes.CDLL(str(own), ctypes.RTLD_GLOBAL)
