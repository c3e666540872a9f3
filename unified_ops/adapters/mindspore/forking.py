"""Keep MindSpore's threads alive in the child of a fork, where every op would otherwise hang.

MindSpore has handlers for that, but runs them only for `mindspore.multiprocessing`.
"""

from __future__ import annotations

import inspect
import os
import sys
import threading
from collections.abc import Callable

import mindspore
from mindspore._c_expression import fork_utils

from unified_ops.adapters.mindspore import build

_QUEUES = 5  # Each may hold an error.
_prepared = threading.local()


def watch() -> None:
    os.register_at_fork(
        before=_before,
        after_in_parent=lambda: _after(fork_utils.parent_at_fork),
        after_in_child=lambda: _after(fork_utils.child_at_fork),
    )


def _before() -> None:
    _prepared.by_us, _prepared.error = False, None
    # A device survives no fork.
    on_cpu = mindspore.get_context("device_target") == "CPU"
    if not on_cpu or not _is_only_producer() or _is_mindspores_fork():
        return
    for _ in range(_QUEUES + 1):
        try:
            fork_utils.prepare_before_fork()
        except Exception as error:  # That of a queued op. Python would drop it if it were raised.
            _prepared.error = _prepared.error or error
        else:
            _prepared.by_us = True
            return


def _after(handler: Callable[[], None]) -> None:
    if _prepared.by_us:
        handler()
    error, _prepared.error = _prepared.error, None
    if error is not None:
        _queue(error)


def _queue(error: Exception) -> None:
    """Queue an op that fails, so that whoever next reads a result gets the error."""

    def fail(_: object) -> None:
        raise error

    mindspore.ops.Custom(fail, lambda shape: shape, lambda dtype: dtype, "pyfunc")(
        mindspore.Tensor([0.0])
    )


def _is_only_producer() -> bool:
    """The handlers drain the queues, and hang if another thread is filling them."""
    others = sys._current_frames().keys() - {threading.get_ident()}
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and not build.any_is_producer(others)


def _is_mindspores_fork() -> bool:
    """Running the handlers twice would abort the process."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith((__name__, "multiprocessing.")):
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__") == "mindspore.multiprocessing"
