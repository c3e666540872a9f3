"""MindSpore goes on working in both processes after a fork."""

import sys
import textwrap
from importlib import metadata

import pytest
from support import run, run_python

pytestmark = pytest.mark.skipif(
    metadata.version("mindspore") != "2.10.0", reason="the fork handlers act only on 2.10.0"
)


@pytest.mark.parametrize("module", ["multiprocessing", "mindspore.multiprocessing"])
def test_a_forked_worker_reads_a_result_that_was_still_queued(module):
    run_python(f"""
        import signal, mindspore as ms, unified_ops.mindspore as ours, {module} as processes
        import threading, time

        threading.Thread(target=lambda: time.sleep(1000), daemon=True).start()

        def work():
            signal.alarm(30)
            assert ours.abs(queued[-1]).asnumpy().min() == (-queued[-1]).asnumpy().min() == 2

        x = -ms.ops.ones((512, 1024))
        queued = [ours.add(x, x) for _ in range(50)]
        worker = processes.Process(target=work)
        worker.start()
        worker.join()
        assert worker.exitcode == 0
        work()
    """)


def test_a_child_forked_beside_an_idle_thread_that_ran_ops_can_run_and_compile_them(tmp_path):
    script = """
        import os, signal, mindspore as ms, unified_ops.mindspore as ours
        from concurrent.futures import ThreadPoolExecutor

        @ms.jit
        def compiled(x):
            return ours.abs(x) + 1

        x = -ms.ops.ones((512, 1024))
        with ThreadPoolExecutor(1) as pool:
            for rows in (1, 2, 3):
                assert pool.submit(lambda: ours.abs(x).asnumpy()).result().min() == 1
                queued = [ours.add(x, x) for _ in range(50)]
                child = os.fork()
                signal.alarm(60)
                assert (-queued[-1]).asnumpy().min() == compiled(x[:rows]).asnumpy().min() == 2
                assert ms.grad(lambda x: ours.mul(x, x).sum())(x).asnumpy().max() == -2
                assert os.wait()[1] == 0 if child else os._exit(0)
    """
    # MindSpore compiles a function from its file.
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    run([sys.executable, tmp_path / "script.py"])


def test_a_fork_keeps_the_error_of_a_queued_op_alone_and_beside_a_thread():
    run_python("""
        import os, signal, pytest, mindspore as ms, unified_ops.mindspore as ours
        import threading, time

        x, rows = ms.ops.ones((2, 4)), ms.Tensor([0, 99], ms.int32)
        for _ in range(3):
            bad = ours.moe_unpermute(x, rows, ms.ops.ones((2, 1)))
            child = os.fork()
            signal.alarm(60)
            with pytest.raises(Exception, match="'rows' holds 99"):
                bad.asnumpy()
            assert ours.abs(-x).asnumpy().min() == 1
            assert os.wait()[1] == 0 if child else os._exit(0)
            threading.Thread(target=lambda: time.sleep(1000), daemon=True).start()
    """)


def test_a_child_works_beside_a_thread_that_had_a_workers_name_at_first():
    """The pool for kernels is started by a worker, and spins for long. This thread does as it."""
    run_python("""
        import hashlib, os, pathlib, signal, threading

        spinning = threading.Thread(target=hashlib.pbkdf2_hmac, args=("sha1", b"", b"", 1 << 30))
        name = lambda: pathlib.Path(f"/proc/self/task/{spinning.native_id}/comm")
        os.register_at_fork(before=lambda: name().write_text("ActorThread"))  # It follows ours.
        import mindspore as ms, unified_ops.mindspore as ours

        x = ours.abs(ms.ops.ones(4))
        spinning.start()
        name().write_text("backend_queue")
        if os.fork():
            os._exit(bool(os.wait()[1]))
        signal.alarm(30)
        os._exit(ours.abs(-x).tolist() != [1] * 4)
    """)


def test_a_fork_goes_through_while_another_thread_runs_ops():
    script = """
        import os, mindspore as ms, unified_ops.mindspore as ours
        from concurrent.futures import ThreadPoolExecutor

        def work(function):
            for _ in range(3000):
                function(x)

        x = ours.abs(ms.ops.ones(64))
        with ThreadPoolExecutor(1) as pool:
            for function in (ours.abs, ms.Tensor.abs):
                pool.submit(work, function).result()
                for _ in range(10):
                    running = pool.submit(work, function)
                    assert os.wait()[1] == 0 if os.fork() else os._exit(0)
                    running.result()
    """
    run_python(script, timeout=240)


@pytest.mark.parametrize(
    "start", ["_thread.start_new_thread(work, ())", "threading.Thread(target=work).start()"]
)
def test_a_fork_does_not_wait_for_a_thread_that_keeps_the_queues_full(start):
    script = f"""
        import _thread, os, threading, time, mindspore as ms, unified_ops.mindspore as ours

        def work():
            while True:
                ours.attention(q, q, q)
                started.set()
                time.sleep(0.01)

        q, started = ms.ops.ones((1, 8, 2048, 64)), threading.Event()
        {start}
        started.wait()
        os._exit(os.wait()[1] if os.fork() else 0)
    """
    run_python(script, timeout=120)


@pytest.mark.parametrize("switch", [0, 1])
def test_the_switch_leaves_a_fork_alone(switch):
    script = """
        import os
        from mindspore._c_expression import fork_utils

        prepare = fork_utils.prepare_before_fork
        fork_utils.prepare_before_fork = lambda: (print("prepared", flush=True), prepare())
        import unified_ops.mindspore
        os.wait() if os.fork() else os._exit(0)
    """
    printed = run_python(script, env={"UNIFIED_OPS_NO_FORK_HANDLERS": switch}).stdout
    assert ("prepared" in printed) != switch
