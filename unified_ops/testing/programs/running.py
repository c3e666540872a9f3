"""Run scripts, either in this process or in a worker process that may crash or hang."""

from __future__ import annotations

import importlib.util
import itertools
import multiprocessing
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from unified_ops.testing.simulator import Simulator, simulate_ascend

_serial = itertools.count()
# Workers are restarted after this many scripts, because compilers keep every graph that they make.
_SCRIPTS_PER_WORKER = 250


@dataclass(frozen=True)
class Raised:
    """`messages` are those of the exception and of its causes."""

    kind: str
    messages: tuple[str, ...]
    trace: str


@dataclass(frozen=True)
class Died:
    cause: str
    log: str


Outcome = list[dict[str, np.ndarray]] | Raised | Died


def run_here(source: str, parent: Path | None = None) -> Outcome:
    """Run a script as a module in a real file, because compilers read its source from the file."""
    name = f"unified_ops_program_{next(_serial)}"
    with tempfile.TemporaryDirectory(dir=parent) as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        path = Path(folder, f"{name}.py")
        path.write_text(source)
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        _forget_translations()
        try:
            spec.loader.exec_module(module)
            return [module.observe(**data) for data in module.CALLS]
        except Exception as error:
            _end_recording()
            return Raised(type(error).__name__, _messages(error), traceback.format_exc(-6))


def _messages(error: BaseException | None) -> tuple[str, ...]:
    return () if error is None else (str(error), *_messages(error.__cause__ or error.__context__))


def _forget_translations() -> None:
    """Clear SOT's cache, or it would reuse an earlier script's equal function and globals."""
    if cache := sys.modules.get("paddle.jit.sot.opcode_translator.executor.executor_cache"):
        cache.OpcodeExecutorCache().clear()


def _end_recording() -> None:
    """Stop MindSpore's autograd, which goes on recording after an exception in `mindspore.grad`."""
    if primitive := sys.modules.get("mindspore.ops.primitive"):
        executor = primitive._pynative_executor
        if executor.grad_flag():
            executor.clear_res()


def _is_left_tracing() -> bool:
    """Whether MindSpore is stuck in a trace. That happens after its own errors in one."""
    tracer = sys.modules.get("mindspore.graph.jit_context")
    return bool(tracer and tracer.jit_context())


class Worker:
    """A process that runs one script after another, and is replaced when it dies.

    With `real_ascend`, it runs them under `simulate_ascend(real=True)`.
    """

    def __init__(self, timeout: float = 300, *, real_ascend: bool = False) -> None:
        self._timeout, self._real_ascend = timeout, real_ascend
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        self._process: subprocess.Popen[bytes] | None = None
        self._served = 0

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()
        self._folder.cleanup()

    def run(self, source: str) -> Outcome:
        if self._served >= _SCRIPTS_PER_WORKER:
            self.stop()
        process = self._process = self._process or self._start()
        self._served += 1
        self._log.write_bytes(b"")
        try:
            self._connection.send(source)
            if self._connection.poll(self._timeout):
                outcome, is_spoiled = self._connection.recv()
                if is_spoiled:
                    self.stop()
                return outcome
            cause = f"no answer in {self._timeout:g} s"
        except (EOFError, OSError):
            code = process.wait()
            cause = f"exit code {code}" if code >= 0 else signal.strsignal(-code) or "a signal"
        self.stop()
        return Died(cause, self._log.read_text(errors="replace")[-3000:])

    def stop(self) -> None:
        """The next script gets a new process."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._connection.close()
        self._process, self._served = None, 0

    def _start(self) -> subprocess.Popen[bytes]:
        self._connection, theirs = multiprocessing.Pipe()
        # Run a real file. MindSpore's tracer reads the source of every frame, and cannot with `-c`
        # or `-m`.
        main = Path(self._folder.name, "worker.py")
        call = f"serve({theirs.fileno()}, {self._real_ascend})"
        main.write_text(f"from {__name__} import serve\n\n{call}\n")
        with theirs, self._log.open("ab") as log:
            return subprocess.Popen(
                [sys.executable, "-X", "faulthandler", main],
                cwd=self._folder.name,  # MindSpore leaves files where it runs.
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
            )


def serve(descriptor: int, real_ascend: bool) -> None:
    simulator = simulate_ascend(real=True) if real_ascend else None
    connection = Connection(descriptor)
    while True:
        try:
            source = connection.recv()
        except EOFError:
            return
        # The parent removes this folder, even after a crash.
        outcome = run_here(source, Path.cwd())
        fault = None if simulator is None else _fault_on_device(simulator, outcome)
        connection.send((fault or outcome, fault is not None or _is_left_tracing()))


def _fault_on_device(simulator: Simulator, outcome: Outcome) -> Raised | None:
    """Any fault that the simulator saw. It may leave the framework's launch queue unusable."""
    try:
        simulator.synchronize()
        if not simulator.launches and not isinstance(outcome, Raised):
            raise RuntimeError("the program launched nothing on the npu")
    except Exception as error:
        return Raised(type(error).__name__, _messages(error), traceback.format_exc(-6))
    finally:
        simulator.launches.clear()
    return None
