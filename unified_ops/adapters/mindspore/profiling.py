"""Show the parts of an eager call that run in Python in MindSpore's profiler.

The fast path records its own calls (csrc/profiler.h), and graph/scopes.py names a graph's nodes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from unified_ops.adapters.mindspore import target


def named(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function`. If the profiler is on, it shows the call as an event with this name."""
    runner = target.runner()
    if runner and runner.is_profiling():
        return runner.profiled(name, functools.partial(function, *arguments))
    return function(*arguments)
