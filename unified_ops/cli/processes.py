"""Run plugins, frameworks and CANN in child processes, and never in the command's own process.

Any of them may crash, exit or hang. Also, Paddle's NPU plug-in exits if CANN has already been
initialised.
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
        min=1, metavar="SECONDS", help="Stop any import or call that takes longer than this."
    ),
]


def result_of(function: Callable[[], T], timeout: float) -> T:
    """Run `function` in a child process. Raises `Crash` if that process dies or hangs."""
    (result,) = crashes.isolated(lambda: [function()], timeout)
    return result


def explain(error: Exception) -> str:
    return str(error) if isinstance(error, UnifiedOpsError) else f"{type(error).__name__}: {error}"
