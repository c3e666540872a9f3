"""Record which kernel each eager call takes, for `uo.trace()`."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass

from unified_ops.core.definition.kernel import Kernel
from unified_ops.kernels.runtime.native import native


@dataclass(frozen=True)
class Call:
    """One call of an op, as `uo.trace()` records it."""

    op: str
    framework: str
    device: str
    kernel: str | None
    reason: str | None


_lock = threading.Lock()
# The list of each open trace. The tuple is replaced and never changed, so readers take no lock.
_open: tuple[list[Call], ...] = ()


@contextlib.contextmanager
def trace() -> Iterator[list[Call]]:
    """Record each eager call of an op, and whether a kernel or the reference ran it.

    It records the calls of every thread, and those that a backward makes. Calls are slower while
    a trace is open, so do not time them there.

    Yields:
        A list that gets one record for each call, in order. A record has these attributes:
        `op` is the op's name. `framework` is the adapter's name, such as `"torch"`. `device` is
        `"cpu"`, or a kind and an index such as `"npu:0"`. `kernel` names the kernel that ran, and
        is None if the reference ran. `reason` says why the reference ran, and is None otherwise.

    Example:
        >>> with uo.trace() as calls:
        ...     y = uo.numpy.silu(np.ones(4, np.float32))
        >>> calls[0].op, calls[0].kernel
        ('silu', "Prebuilt('silu')")
    """
    global _open
    calls: list[Call] = []
    with _lock:
        _open = (*_open, calls)
        native.set_tracing(True)
    try:
        yield calls
    finally:
        with _lock:
            _open = tuple(each for each in _open if each is not calls)
            native.set_tracing(bool(_open))


def is_on() -> bool:
    return bool(_open)


def record(op: str, framework: str, device: tuple[str, int], ran: Kernel | str) -> None:
    """Add a call to each open trace. `ran` is its kernel, or the reason that it had none."""
    kernel, reason = (None, ran) if isinstance(ran, str) else (repr(ran), None)
    for calls in _open:
        calls.append(Call(op, framework, spelled(device), kernel, reason))


def spelled(device: tuple[str, int]) -> str:
    return "cpu" if device[0] == "cpu" else f"{device[0]}:{device[1]}"
