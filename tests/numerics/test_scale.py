"""Very large tensors, very many calls, and other threads."""

import threading
import time

import numpy as np
import pytest
from support import FRAMEWORKS, ROOT, ops, run_python  # noqa: F401


def run_in(name, script):
    """In a process of its own, which gives its memory back. `ours` is the Framework."""
    start = f"""
        import sys, numpy as np
        sys.path.insert(0, {str(ROOT / "tests")!r})
        from support.frameworks import Framework
        ours = Framework({name!r})
    """
    return run_python(start + script).stdout


@pytest.mark.slow
@pytest.mark.xdist_group("gigabytes")
@pytest.mark.parametrize("name", ["numpy", *FRAMEWORKS])
def test_more_than_two_to_the_31_elements(name):
    script = """
        data = np.zeros(2**31 + 70, np.int8)  # Its pages are never touched, but for the last.
        data[-2:] = -4, -5
        x = ours.sharing(data)
        y = ours.ops.abs(x)
        found = np.from_dlpack(y) if ours.name == "paddle" else ours.array(y)
        assert (found[-1], np.count_nonzero(found)) == (5, 2)
        assert ours.array(ours.ops.abs(x[:: 2**30 + 34])).tolist() == [0, 0, 4]
    """
    run_in(name, script)


@pytest.mark.xdist_group("gigabytes")
@pytest.mark.parametrize("name", ["numpy", *FRAMEWORKS])
def test_rows_at_offsets_beyond_two_to_the_31(name):
    script = """
        data = np.zeros((3, 2**30 + 8), np.float16)
        data[2, 3] = 8
        y = ours.ops.rms_norm(ours.sharing(data)[:, :4], ours.tensor([1] * 4, "float16"))[0]
        assert ours.array(y)[2].tolist() == [0, 0, 0, 2]
    """
    run_in(name, script)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["numpy", *FRAMEWORKS])
def test_memory_stays_flat_as_shapes_keep_changing(name):
    script = """
        def empty(shape):
            if ours.name == "paddle":  # It leaks whenever it makes a tensor from an array.
                return sys.modules["paddle"].empty(shape, "int8")
            return ours.sharing(np.empty(shape, "int8"))

        for count in range(100_000):
            y = ours.ops.abs(empty((0, count + 1)))
            if count % 100 == 99:
                ours.array(y)  # An asynchronous framework's queue would hold the tensors.
            if count in (29_999, 99_999):
                print(open("/proc/self/status").read().partition("VmRSS:")[2].split()[0])
    """
    early, late = map(int, run_in(name, script).split())
    assert late - early < 4096  # Kilobytes. Keeping each plan would take some 45 MB.


def test_a_long_kernel_lets_other_threads_run(framework_or_numpy):
    ours, flags = framework_or_numpy, np.zeros(2, np.int8)

    def answer():
        while not flags[0]:
            time.sleep(0.001)
        flags[1] = 1

    threading.Thread(target=answer, daemon=True).start()
    answered = ours.ops.demo.handshake(ours.tensor(np.ones(2**20)), flags.ctypes.data)
    assert ours.array(answered).tolist() == [1]
