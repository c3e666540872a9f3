"""The memory's bandwidth, and the time that a program spends inside our kernels."""

import contextlib
import ctypes
import functools
from pathlib import Path

import torch
from timing import Contender

import unified_ops as uo
from unified_ops.kernels.runtime import isa, planner
from unified_ops.kernels.runtime.native import native

READ_BYTES = 512 << 20


@functools.cache
def _library():
    flags, source = isa.compiler_flags()[isa.active()], Path(__file__).with_suffix(".cpp")
    library = ctypes.CDLL(
        str(uo.OpBuilder("probes", source, cflags=flags, ldflags=["-pthread"]).build())
    )
    library.with_timer.argtypes, library.with_timer.restype = [ctypes.c_void_p], ctypes.c_void_p
    library.read_memory.argtypes = ctypes.c_void_p, ctypes.c_int64, ctypes.c_int
    library.seconds_in_kernels.restype = ctypes.c_double
    return library


def reading_memory(threads):
    """A contender that reads `READ_BYTES` from a tensor allocated like a framework's weights."""
    data = torch.ones(READ_BYTES // 4)
    return Contender(lambda: _library().read_memory(data.data_ptr(), data.numel(), threads))


@contextlib.contextmanager
def timed_kernels():
    """Gives a function for the seconds that have been spent inside kernels."""

    def plan(*call):
        answer = planner.plan(*call)
        return answer._replace(run=answer.run and _library().with_timer(answer.run))

    planner.plan_with(plan)
    native.forget_plans()
    try:
        yield _library().seconds_in_kernels
    finally:
        planner.plan_with(planner.plan)
        native.forget_plans()
