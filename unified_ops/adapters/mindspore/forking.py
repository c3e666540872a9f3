"""Restart MindSpore's threads in the child of a fork. Without them, every op would hang.

MindSpore has fork handlers, but runs them only for `mindspore.multiprocessing`. Its handler for the
parent replaces the queues, and hangs if another thread adds to a queue at that time. So if there
are other threads, the parent only waits for its queues to empty. The child has no other threads,
and runs both handlers.
"""

from __future__ import annotations

import ctypes
import inspect
import os
import threading
import time
from collections.abc import Callable

import mindspore

from unified_ops.adapters.mindspore import build, internals
from unified_ops.core.switches import switched_on

# While a fork waits for the queues, it gives up after it has seen another thread run this many
# times. A limit in seconds would also be reached on a busy machine, and the child would then hang.
_PATIENCE = 100
Step = Callable[[], None]


def watch() -> None:
    is_wanted = internals.HAS_FORK_HANDLERS and not switched_on("UNIFIED_OPS_NO_FORK_HANDLERS")
    if is_wanted and (handlers := internals.fork_handlers()):
        fork = _Fork(handlers)
        os.register_at_fork(
            before=fork.before,
            after_in_parent=lambda: fork.after(0),
            after_in_child=lambda: fork.after(1),
        )


class _Fork:
    def __init__(self, handlers: list[Step]) -> None:
        self._prepare, self._in_parent, self._in_child = handlers[:3]
        self._stop_compiler, self._start_compiler = handlers[3:]
        # For each forking thread, the steps to run after the fork: in the parent, and in the child.
        self._sequels: dict[int, tuple[Step, Step] | None] = {}

    def before(self) -> None:
        on_cpu = mindspore.get_context("device_target") == "CPU"  # No device works after a fork.
        is_main = threading.current_thread() is threading.main_thread()
        if on_cpu and is_main and not _is_mindspores_fork():
            is_alone = len(internals.current_frames()) == 1
            sequels = self._alone() if is_alone else self._beside_threads()
            self._sequels[threading.get_ident()] = sequels

    def after(self, side: int) -> None:
        if sequels := self._sequels.pop(threading.get_ident(), None):
            sequels[side]()

    def _alone(self) -> tuple[Step, Step]:
        error = _take_error()
        self._prepare()

        def resume(handler: Step) -> None:
            handler()
            _queue(error)

        return lambda: resume(self._in_parent), lambda: resume(self._in_child)

    def _beside_threads(self) -> tuple[Step, Step] | None:
        """Prepare a fork in a process with other threads.

        Returns None if one of them is inside MindSpore. It may hold locks, so the child cannot be
        repaired.
        """
        workers = build.workers()
        users = _wait_for_queues(workers) if workers else None
        if workers is None or users is None or any(map(_is_inside_mindspore, users)):
            return None

        def revive() -> None:
            if workers.uo_were_at_rest():
                error = _take_error()
                workers.uo_abandon_queues()
                self._start_compiler()
                self._prepare()
                self._in_child()
                _queue(error)

        self._stop_compiler()
        workers.uo_await_at_fork((ctypes.c_int * len(users))(*users.values()), len(users))
        return self._start_compiler, revive


def _take_error() -> Exception | None:
    """Wait for the queues, and return the error of a queued op, if any.

    It is not raised here, because Python ignores errors in a fork handler.
    """
    error = None
    for _ in range(internals.QUEUES + 1):  # Each queue may hold one.
        try:
            internals.synchronize()
            break
        except Exception as caught:
            error = error or caught
    return error


def _queue(error: Exception | None) -> None:
    """Queue an op that fails, so that whoever next reads a result gets the error."""
    if error is None:
        return

    def fail(_: object) -> None:
        raise error

    failing = mindspore.ops.Custom(fail, lambda shape: shape, lambda dtype: dtype, "pyfunc")
    failing(mindspore.Tensor([0.0]))


def _wait_for_queues(workers: ctypes.CDLL) -> dict[int, int] | None:
    """Wait until the queues are empty, and return None if they stay busy.

    Otherwise, map the identifier of each other thread that has used MindSpore to its native id.
    """
    last, times_seen_running = None, 0
    while times_seen_running < _PATIENCE:
        others = sorted(set(internals.current_frames()) - {threading.get_ident()})
        ids = {each.ident: each.native_id or 0 for each in threading.enumerate()}
        try:
            users = {each: ids[each] for each in others if workers.uo_is_user(ctypes.c_ulong(each))}
            # This is Linux's id for a thread's CPU clock. `pthread_getcpuclockid` may crash for a
            # thread that has ended.
            spent = [time.clock_gettime(~each << 3 | 6) for each in users.values()]
        except (KeyError, OSError):  # `threading` did not start it, or it has just ended.
            spent = None
        if spent is not None and workers.uo_are_idle():
            return users
        times_seen_running += spent is None or spent != last
        last = spent
        time.sleep(0.001)
    return None


def _is_inside_mindspore(thread: int) -> bool:
    """Whether the thread is in MindSpore's Python. It may be asleep while its graph runs."""
    frame = internals.current_frames().get(thread)
    return frame is not None and frame.f_globals.get("__name__", "").startswith("mindspore.")


def _is_mindspores_fork() -> bool:
    """Whether `mindspore.multiprocessing` is forking. Running its handlers twice would abort."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith((__name__, "multiprocessing.")):
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__") == "mindspore.multiprocessing"
