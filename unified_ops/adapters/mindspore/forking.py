"""Keep MindSpore's threads alive in the child of a fork, where every op would otherwise hang.

MindSpore has handlers for that, but runs them only for `mindspore.multiprocessing`.
"""

from __future__ import annotations

import inspect
import os
import threading

import mindspore
from mindspore._c_expression import fork_utils

_prepared = threading.local()


def watch() -> None:
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)


def _before() -> None:
    _prepared.by_us = False
    # The handlers drain the queues, which only their producer may do. A device survives no fork.
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and mindspore.get_context("device_target") == "CPU" and not _is_mindspores_fork():
        fork_utils.prepare_before_fork()
        _prepared.by_us = True


def _in_parent() -> None:
    if _prepared.by_us:
        fork_utils.parent_at_fork()


def _in_child() -> None:
    if _prepared.by_us:
        fork_utils.child_at_fork()


def _is_mindspores_fork() -> bool:
    """Running the handlers twice would abort the process."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith((__name__, "multiprocessing.")):
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__") == "mindspore.multiprocessing"
