"""Give a warning that points at the user's own line."""

from __future__ import annotations

import sys
import warnings
from types import FrameType

from unified_ops.core.errors import UnifiedOpsWarning

_PACKAGE = __name__.partition(".")[0]


def warn(message: str) -> None:
    """Warn at the innermost frame that belongs neither to this package nor to a framework."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and _is_library(frame):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UnifiedOpsWarning, stacklevel=level)


def _is_library(frame: FrameType) -> bool:
    """A framework in use has a facade of its own name, as `torch` has `unified_ops.torch`."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package in (_PACKAGE, "contextlib") or f"{_PACKAGE}.{package}" in sys.modules
