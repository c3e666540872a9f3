"""Say which call was under way when a process died.

Where possible the work runs in a forked child, and a crash becomes a failed check. A framework that
has started its threads cannot be forked. In that case a watcher process prints the call after this
process has died. Neither way needs a signal handler, which frameworks would replace with their own.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, NamedTuple, NoReturn, TypeVar

from unified_ops.core.errors import OpRuntimeError
from unified_ops.testing.conformance.outcome import Outcome

T = TypeVar("T")
_PR_SET_PDEATHSIG = 1
_POLL_SECONDS = 0.2
_LINES_KEPT, _BYTES_KEPT = 5, 2000
_LENGTH_BYTES = 8


class Place(NamedTuple):
    """The call that the kit is about to make, and what it has found so far."""

    outcome: Outcome
    check: str
    call: str


class Crash(OpRuntimeError):
    """A child died, or hung and was killed. `place` is None if it was not checking an op."""

    def __init__(self, cause: str, place: Place | None = None, output: bytes = b"") -> None:
        lines = output.decode(errors="replace").strip().splitlines()[-_LINES_KEPT:]
        details = [f"for {place.call}"] if place else []
        details += ["its last output was:", *(f"  {line}" for line in lines)] if lines else []
        super().__init__("\n    ".join([cause, *details]))
        self.place = place

    def as_outcome(self) -> Outcome:
        if self.place is None:
            raise self
        outcome, check, _ = self.place
        outcome.crashed = True
        outcome.fail(check, str(self))
        return outcome


_listener: Callable[[Place | None], None] | None = None


def announce(place: Place | None) -> None:
    if _listener is not None:
        _listener(place)


@contextlib.contextmanager
def watched() -> Iterator[None]:
    """If the process dies inside this context, print the last announced `Place` to stderr."""
    global _listener
    if _listener is not None:
        yield
        return
    with tempfile.TemporaryFile() as note:

        def write(place: Place | None) -> None:
            note.truncate(0)
            if place is not None:
                where = f"[{place.outcome.framework}] {place.check}"
                text = f"unified_ops: {where}: the process crashed\n    for {place.call}\n"
                os.pwrite(note.fileno(), text.encode(), 0)

        # The watcher's stdin closes when this process dies. The watcher then prints the note, which
        # is the file open as its stdout.
        command = ["/bin/sh", "-c", "read -r _; cat 0<&1 >&2"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=note) as watcher:
            _listener = write
            try:
                yield
            finally:
                _listener = None
                # Closing its stdin is not enough: a worker that a framework forked may hold the
                # pipe open.
                watcher.kill()


def isolated(work: Callable[[], Iterable[T]], timeout: float | None = None) -> Iterator[T]:
    """Run `work` in a forked child, and yield or raise whatever it yields or raises.

    Raises `Crash` if the child dies, or sends neither an item nor a `Place` for `timeout` seconds.
    """
    place = None
    with contextlib.closing(_Child(work)) as child:
        while True:
            kind, value = child.receive(timeout)
            if kind == "place":
                place = value
                # If this process is also a child, this resets its parent's timeout.
                announce(place)
            elif kind == "item":
                yield value
            elif kind == "error":
                raise value
            elif kind == "lost":
                announce(None)
                raise Crash(value, place, child.last_output)
            else:
                return


class _Child:
    """A forked process that sends messages. Its output is forwarded to this process's stderr."""

    def __init__(self, work: Callable[[], Iterable[Any]]) -> None:
        self._messages, messages = os.pipe()
        self._stderr, stderr = os.pipe()
        parent = os.getpid()
        _flush()
        with warnings.catch_warnings():
            # Python warns about forking with threads running. The child uses none of them.
            warnings.simplefilter("ignore")
            self._pid = os.fork()
        if self._pid == 0:
            os.dup2(stderr, 1)
            os.dup2(stderr, 2)
            for each in (self._messages, self._stderr, stderr):
                os.close(each)
            _serve(work, os.fdopen(messages, "wb"), parent)
        os.close(messages)
        os.close(stderr)
        self._open = [self._messages, self._stderr]
        self._unread = bytearray()
        self._code: int | None = None
        self.last_output = b""

    def receive(self, timeout: float | None) -> tuple[str, Any]:
        """The next message, or "lost" with the cause."""
        start = time.monotonic()
        while (message := self._next_message()) is None:
            if self._code is not None:
                return "lost", f"the process crashed: {_cause(self._code)}"
            if timeout is not None and time.monotonic() - start > timeout:
                return "lost", f"the process hung: it was killed after {timeout:g} seconds"
            self._read(_POLL_SECONDS if self._messages in self._open else 0.005)
            # Poll for the child's exit. The pipes may never close, because a worker that a
            # framework forked holds them too.
            ended, status = os.waitpid(self._pid, os.WNOHANG)
            if ended:
                self._code = os.waitstatus_to_exitcode(status)
                self._read(0)
        return message

    def close(self) -> None:
        if self._code is None:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
        self._read(0)
        os.close(self._messages)
        os.close(self._stderr)

    def _read(self, seconds: float) -> None:
        poll = select.poll()
        for pipe in self._open:
            poll.register(pipe, select.POLLIN)
        for pipe, _ in poll.poll(seconds * 1000):
            data = os.read(pipe, 1 << 20)  # As much as a pipe can hold.
            if not data:
                self._open.remove(pipe)
            elif pipe == self._messages:
                self._unread += data
            else:
                self.last_output = (self.last_output + data)[-_BYTES_KEPT:]
                with contextlib.suppress(OSError), os.fdopen(2, "wb", closefd=False) as stderr:
                    stderr.write(data)

    def _next_message(self) -> tuple[str, Any] | None:
        end = _LENGTH_BYTES + int.from_bytes(self._unread[:_LENGTH_BYTES], "little")
        if len(self._unread) < end:
            return None
        message = pickle.loads(self._unread[_LENGTH_BYTES:end])
        del self._unread[:end]
        return message


def _cause(code: int) -> str:
    cause = f"exit code {code}" if code >= 0 else signal.strsignal(-code) or "a signal"
    with contextlib.suppress(ValueError):
        cause += f" ({signal.Signals(-code).name})"
    return cause


def _serve(work: Callable[[], Iterable[Any]], pipe: IO[bytes], parent: int) -> NoReturn:
    global _listener

    def send(kind: str, value: Any) -> None:
        _flush()  # The parent kills this process after the last message.
        data = pickle.dumps((kind, value))
        pipe.write(len(data).to_bytes(_LENGTH_BYTES, "little") + data)
        pipe.flush()

    code = 1
    try:
        # Die with the parent. A child that outlived a killed parent would keep holding its device.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() == parent:
            _listener = lambda place: send("place", place)  # noqa: E731
            for item in work():
                send("item", item)
            send("end", None)
    except Exception as error:
        send("error", _portable(error))
    except KeyboardInterrupt as interrupt:
        send("error", interrupt)
    except SystemExit as request:
        if isinstance(request.code, int | None):
            code = request.code or 0
        else:
            print(request.code, file=sys.stderr)
    finally:
        _flush()
        os._exit(code)  # Skip the exit handlers and open contexts inherited from the parent.


def _portable(error: Exception) -> Exception:
    """A copy of `error` that the parent can unpickle, with the child's traceback as a note.

    Unpickling an exception imports the module of its type, which may be a framework. So an error
    that is neither built in nor ours is replaced by its text.
    """
    copy: Exception = OpRuntimeError(f"{type(error).__name__}: {error}")
    if type(error).__module__.partition(".")[0] in ("builtins", "unified_ops"):
        with contextlib.suppress(Exception):
            copy = pickle.loads(pickle.dumps(error))
    copy.__notes__ = ["".join(traceback.format_exception(error))]
    return copy


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
