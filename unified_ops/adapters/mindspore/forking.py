"""Keep MindSpore's threads alive in the child of a fork, where every op would otherwise hang.

MindSpore has handlers for that, but runs them only for `mindspore.multiprocessing`. The parent's
replaces the queues, which hangs if another thread fills one meanwhile. So beside other threads the
parent only waits for its queues, and both handlers run in the child, which is alone.
"""

from __future__ import annotations

import inspect
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import mindspore
from mindspore._c_expression import fork_utils
from mindspore.ops.primitive import _pynative_executor as _executor

from unified_ops.adapters.mindspore import workers
from unified_ops.core.switches import switched_on

_PATIENCE_SECONDS = 0.25  # Only with threads that are awake. A fork waits for its own thread's ops.


class _Sequel(NamedTuple):
    """What is left to do after the fork."""

    in_parent: Callable[[], None] = lambda: None
    in_child: Callable[[], None] = lambda: None


_forking = threading.local()


def watch() -> None:
    if switched_on("UNIFIED_OPS_NO_FORK_HANDLERS"):
        return
    os.register_at_fork(
        before=_before,
        after_in_parent=lambda: vars(_forking).pop("sequel", _Sequel()).in_parent(),
        after_in_child=lambda: vars(_forking).pop("sequel", _Sequel()).in_child(),
    )


def _before() -> None:
    on_cpu = mindspore.get_context("device_target") == "CPU"  # A device survives no fork.
    is_main = threading.current_thread() is threading.main_thread()
    if not on_cpu or not is_main or _is_mindspores_fork():
        return
    found = workers.find() if len(sys._current_frames()) > 1 else None
    _forking.sequel = _prepare_beside_threads(found) if found else _prepare_alone()


def _prepare_alone() -> _Sequel:
    error = _take_error()
    fork_utils.prepare_before_fork()

    def resume(handler: Callable[[], None]) -> None:
        handler()
        _queue(error)

    return _Sequel(
        lambda: resume(fork_utils.parent_at_fork), lambda: resume(fork_utils.child_at_fork)
    )


def _take_error() -> Exception | None:
    """Wait for the queues, and return the error of an op in them. Python drops a hook's errors."""
    error = None
    for _ in range(workers.QUEUES + 1):  # Each queue may hold one.
        try:
            _executor.sync()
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

    mindspore.ops.Custom(fail, lambda shape: shape, lambda dtype: dtype, "pyfunc")(
        mindspore.Tensor([0.0])
    )


def _prepare_beside_threads(found: workers.Workers) -> _Sequel:
    """The child is left as it is if another thread is at work, since that may be holding locks."""
    users = _wait_for_queues(found)
    if users is None or any(map(_is_inside_mindspore, users)):
        return _Sequel()

    def revive() -> None:
        if found.were_at_rest():
            error = _take_error()
            found.abandon()
            found.start_compiler()
            _prepare_alone().in_child()
            _queue(error)

    found.stop_compiler()
    found.await_at_fork(users.values())
    return _Sequel(found.start_compiler, revive)


def _wait_for_queues(found: workers.Workers) -> dict[int, int] | None:
    """The native id of each other thread that has used MindSpore, or None if they may be busy."""
    deadline, first = time.monotonic() + _PATIENCE_SECONDS, None
    while True:
        threads = set(filter(found.know, sys._current_frames())) - {threading.get_ident()}
        native_ids = {each.ident: each.native_id or 0 for each in threading.enumerate()}
        try:
            users = {each: native_ids[each] for each in sorted(threads)}
            # Linux's clock of each thread. pthread_getcpuclockid may crash once one has ended.
            spent = [time.clock_gettime(~each << 3 | 6) for each in users.values()]
        except (KeyError, OSError):  # `threading` did not start it, or it has just ended.
            spent = None
        if spent is not None and found.are_idle():
            return users
        first = spent if first is None else first
        if time.monotonic() > deadline and (spent is None or spent != first):
            return None
        time.sleep(0.001)


def _is_inside_mindspore(thread: int) -> bool:
    """Such a thread may sleep while a graph runs for it."""
    frame = sys._current_frames().get(thread)
    return frame is not None and frame.f_globals.get("__name__", "").startswith("mindspore.")


def _is_mindspores_fork() -> bool:
    """Running the handlers twice would abort the process."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith((__name__, "multiprocessing.")):
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__") == "mindspore.multiprocessing"
