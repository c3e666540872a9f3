"""Keep plugins, frameworks and CANN out of the command's own process.

Any of them may crash, exit or hang, and Paddle's NPU plug-in exits if CANN has already started.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, TypeVar

import typer

from unified_ops.core.errors import UnifiedOpsError
from unified_ops.testing.conformance import crashes

T = TypeVar("T")
# Long enough for a first import, which compiles a bridge.
TIMEOUT = 900
Timeout = Annotated[
    int,
    typer.Option(
        min=1, metavar="SECONDS", help="Kill a process whose import or call takes longer."
    ),
]


def result_of(function: Callable[[], T], timeout: float) -> T:
    """What `function` returns or raises in a child. Raises `Crash` if that dies or hangs."""
    (result,) = crashes.isolated(lambda: [function()], timeout)
    return result


def explain(error: Exception) -> str:
    return str(error) if isinstance(error, UnifiedOpsError) else f"{type(error).__name__}: {error}"
