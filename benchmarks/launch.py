"""The host's cost of a cached ACLNN launch, against a hand-written C++ call, with no device."""

import ctypes
import functools
import os
import tempfile
from pathlib import Path

from timing import Contender, race

import unified_ops as uo
import unified_ops.numpy  # Tells the runtime about the ops.

CALLS = 2000


def do_nothing_library():
    return uo.OpBuilder("a CANN that does nothing", Path(__file__).with_suffix(".cpp")).build()


def measure(options, threads):
    if threads != min(options.threads):
        return
    path = do_nothing_library()
    library = ctypes.CDLL(str(path))
    with tempfile.TemporaryDirectory() as home:
        Path(home, "lib64").mkdir()
        Path(home, "lib64/libopapi.so").symlink_to(path)
        os.environ["ASCEND_HOME_PATH"] = home
        calls = {"ours": library.through_the_runtime, "by hand": library.by_hand}
        if any(call(1) for call in calls.values()):
            raise RuntimeError("aclnnAbs was not launched")
        field = {name: Contender(functools.partial(call, CALLS)) for name, call in calls.items()}
        seconds = {name: time / CALLS for name, time in race(field, rounds=15).items()}
    yield {"case": "aclnnAbs", "seconds": seconds}
