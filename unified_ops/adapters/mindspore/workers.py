"""The threads of MindSpore 2.10 and their queues, reached through its C++ symbols."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import mindspore

from unified_ops.adapters.mindspore import build

QUEUES = 5  # The class Pipeline is a pointer to each.


class Workers:
    """Raises AttributeError if a symbol is missing."""

    def __init__(self) -> None:
        library = ctypes.CDLL(mindspore._c_expression.__file__)

        def symbol(name: str, result: Any = None) -> Any:
            found = getattr(library, f"_ZN9mindspore{name}")
            found.restype = result
            return found

        self._pipeline = symbol("7runtime8Pipeline3GetEv", ctypes.POINTER(ctypes.c_void_p))()
        self._construct = symbol("7runtime8PipelineC1Ev")
        self._is_empty = symbol("7runtime11AsyncRQueue5EmptyEv", ctypes.c_bool)
        self._levels = symbol("7runtime11AsyncRQueue24thread_id_to_wait_level_E")
        self._levels_mutex = symbol("7runtime11AsyncRQueue12level_mutex_E")
        # These two stop and start the thread of the graph compiler, and do not read `this`.
        self.stop_compiler = symbol("8pipeline15GraphExecutorPy16ParentBeforeForkEv")
        self.start_compiler = symbol("8pipeline15GraphExecutorPy15ParentAfterForkEv")

    def are_idle(self) -> bool:
        return all(self._is_empty(ctypes.c_void_p(each)) for each in self._pipeline[:QUEUES])

    def know(self, thread: int) -> bool:
        """Whether that thread has run an op or read a result."""
        function = build.trampoline()[0].uo_is_producer
        function.restype = ctypes.c_bool
        return bool(function(self._levels, self._levels_mutex, ctypes.c_ulong(thread)))

    def await_at_fork(self, threads: Iterable[int]) -> None:
        """Let the next fork wait a little for the workers to sleep, and for those native ids."""
        awaited = list(threads)
        for name in Path("/proc/self/task").glob("*/comm"):
            with contextlib.suppress(OSError):
                if name.read_bytes().endswith(b"_queue\n"):
                    awaited.append(int(name.parent.name))
        for each in awaited:
            build.trampoline()[0].uo_await_at_fork(each)

    def were_at_rest(self) -> bool:
        """In a child: whether the fork caught no op half done, and so no lock held."""
        return self.are_idle() and bool(build.trampoline()[0].uo_all_slept())

    def abandon(self) -> None:
        """Make new queues. Destroying the old would wait for threads that a child does not have."""
        self._construct(self._pipeline)


@functools.cache
def find() -> Workers | None:
    try:
        return Workers() if build.has_extension() else None
    except AttributeError:
        return None
