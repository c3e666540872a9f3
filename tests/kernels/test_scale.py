"""Very large tensors, very many calls, and other threads."""

import sys
import threading

import numpy as np
import pytest
from support import run_python
from support.frameworks import Framework

import unified_ops as uo


def test_more_than_two_to_the_31_elements():
    x = np.zeros(2**31 + 70, np.int8)  # Its pages are never touched, but for the last.
    x[-1] = -5
    y = uo.numpy.abs(x)
    assert (y[-1], np.count_nonzero(y)) == (5, 1)


def test_offsets_beyond_two_to_the_31():
    rows = np.zeros((3, 2**30 + 8), np.float16)[:, :4]
    rows[2] = [0, 0, 0, 8]
    assert uo.numpy.rms_norm(rows, np.ones(4, np.float16))[0][2].tolist() == [0, 0, 0, 2]


def test_memory_stays_flat_as_shapes_keep_changing():
    script = """
        import resource, numpy as np, unified_ops.numpy as ours
        for count in range(1, 100_001):
            ours.abs(np.empty((0, count), "float32"))
            if count in (20_000, 100_000):
                print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    """
    early, late = map(int, run_python(script).stdout.split())
    assert late - early < 1024  # Kilobytes. Keeping each plan would take some 50 MB.


@pytest.mark.parametrize("name", ["numpy", "torch", "paddle"])  # MindSpore has a thread for them.
def test_a_long_kernel_lets_other_threads_run(name):
    framework = Framework(name)
    x, started, ran = framework.tensor(np.ones((1, 8, 1024, 64))), threading.Lock(), []
    framework.ops.attention(x, x, x)
    started.acquire()
    other = threading.Thread(target=lambda: ran.append(started.acquire()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Now only a release of the GIL lets the other thread run.
    try:
        other.start()
        started.release()
        for _ in range(20):
            ran or framework.ops.attention(x, x, x)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()
