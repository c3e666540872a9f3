"""Say which call was under way when a process died.

Work that can be forked runs in a child, and a crash becomes a failure. A framework that has
started its threads cannot be forked, so there a watcher process prints the call after we are gone.
Neither needs a signal handler, which frameworks replace with their own.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, NamedTuple, NoReturn, TypeVar

from unified_ops.core.errors import OpRuntimeError
from unified_ops.testing.conformance.outcome import Outcome

T = TypeVar("T")


class Place(NamedTuple):
    """The call that the kit is about to make, and what it has found so far."""

    outcome: Outcome
    check: str
    call: str


class Crash(OpRuntimeError):
    """A child died. `place` is None if it was not checking an op."""

    def __init__(self, code: int, place: Place | None) -> None:
        cause = f"exit code {code}" if code >= 0 else signal.strsignal(-code) or "a signal"
        with contextlib.suppress(ValueError):
            cause += f" ({signal.Signals(-code).name})"
        super().__init__(f"the process crashed: {cause}")
        self.place = place

    def as_outcome(self) -> Outcome:
        if self.place is None:
            raise self
        outcome, check, call = self.place
        outcome.crashed = True
        outcome.fail(check, f"{self}\n    for {call}")
        return outcome


_listener: Callable[[Place | None], None] | None = None


def announce(place: Place | None) -> None:
    if _listener is not None:
        _listener(place)


@contextlib.contextmanager
def watched() -> Iterator[None]:
    """If the process dies inside this context, the last place is printed to stderr."""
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

        # Its input ends when we die. It then reads the note from its standard output.
        command = ["/bin/sh", "-c", "read -r _; cat 0<&1 >&2"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=note) as watcher:
            _listener = write
            try:
                yield
            finally:
                _listener = None
                watcher.kill()  # A worker that a framework has forked may hold its input open.


def isolated(work: Callable[[], Iterable[T]]) -> Iterator[T]:
    """What `work` yields or raises in a forked child. Raises `Crash` if the child dies."""
    reading, writing = os.pipe()
    _flush()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About threads, of which the child uses none.
        child = os.fork()
    if child == 0:
        os.close(reading)
        _serve(work, os.fdopen(writing, "wb"))
    os.close(writing)
    place, kind = None, "place"
    value: Any = None
    try:
        with os.fdopen(reading, "rb") as pipe:
            while kind in ("place", "item"):
                try:
                    kind, value = pickle.load(pipe)
                except (EOFError, pickle.UnpicklingError):
                    kind = "died"
                if kind == "place":
                    place = value
                elif kind == "item":
                    yield value
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if kind == "died":
        raise Crash(code, place)
    if kind == "error":
        raise value


def _serve(work: Callable[[], Iterable[Any]], pipe: IO[bytes]) -> NoReturn:
    global _listener

    def send(kind: str, value: Any) -> None:
        pipe.write(pickle.dumps((kind, value)))
        pipe.flush()

    try:
        _listener = lambda place: send("place", place)  # noqa: E731
        for item in work():
            send("item", item)
        send("end", None)
    except Exception as error:
        send("error", _portable(error))
    except KeyboardInterrupt as interrupt:
        send("error", interrupt)
    finally:
        _flush()
        os._exit(1)  # The parent's exit handlers and open contexts are not ours to run.


def _portable(error: Exception) -> Exception:
    """`error` if it can be pickled, with the child's traceback where Python can show it."""
    trace = "".join(traceback.format_exception(error))
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception:
        return OpRuntimeError(trace)
    copy.__notes__ = [trace]
    return copy


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
