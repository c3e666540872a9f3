"""Give a warning that points at the user's own line."""

from __future__ import annotations

import sys
import warnings
from types import FrameType

from unified_ops.core.errors import UnifiedOpsWarning

# The packages whose lines a warning never points at. Each facade adds its framework.
LIBRARIES = {__name__.partition(".")[0], "contextlib"}


def warn(message: str) -> None:
    """Warn at the innermost frame that belongs neither to this package nor to a framework."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and _is_library(frame):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UnifiedOpsWarning, stacklevel=level)


def _is_library(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in LIBRARIES
