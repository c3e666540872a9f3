"""Register ops and look them up. The first use loads the plugins."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from unified_ops.core.definition.decorators import Op, behind
from unified_ops.core.definition.definition import Definition
from unified_ops.core.plugins.catalog import Catalog

Ops = TypeVar("Ops", bound="Op | Definition | Iterable[Op]")

_catalog = Catalog()
_lock = threading.RLock()


@contextmanager
def catalog() -> Iterator[Catalog]:
    """The process's one catalog, locked, with the plugins loaded."""
    _catalog.wait_for_imports()
    with _lock:
        _catalog.discover()
        yield _catalog


def register(op: Ops, *, replace: bool = False) -> Ops:
    """Make an op available in every framework.

    Args:
        op: What `uo.op` returned, or a list of those.
        replace: Replace a registered op of the same name, so that a notebook cell can run again.
            Later calls get the new definition. Its C++ kernel is rebuilt if the source has changed.
            The built-in ops cannot be replaced.

    Returns:
        `op`, unchanged.

    Raises:
        ValueError: If the op has no namespace, or its name is taken and `replace` is false.

    Example:
        >>> @uo.op("acme::negate(Tensor x) -> Tensor")
        ... def negate(x):
        ...     return x
        >>> @negate.reference
        ... def _(xp, x):
        ...     return -x
        >>> uo.register(negate, replace=True)
        <op acme::negate(Tensor x) -> Tensor>
        >>> uo.numpy.acme.negate(np.float32([1, -2]))
        array([-1.,  2.], dtype=float32)
    """
    with catalog() as known:
        given: Any = op
        for each in given if isinstance(given, list | tuple) else [given]:
            known.add(definition_of(each), None, replace)
    return op


def list_ops() -> list[str]:
    """List the registered ops: the built-in ones, those of plugins, and your own.

    Returns:
        Their names, sorted. Private ops are left out.

    Example:
        >>> "rms_norm" in uo.list_ops()
        True
    """
    return sorted(op.name for op in definitions() if not op.private)


def get_op(name: str) -> Op:
    """Look up the definition of a registered op.

    Args:
        name: The op's whole name, such as `"silu"` or `"acme::softplus"`.

    Returns:
        The definition.

    Raises:
        KeyError: If no op has that name.

    Example:
        >>> print(uo.get_op("silu").schema)
        silu(Tensor x) -> Tensor
    """
    return Op(get(name))


def get(name: str) -> Definition:
    # Try without the lock first. The caller may be a framework's worker thread, and the thread that
    # holds the lock may be waiting for that worker.
    if op := _catalog.ops.get(name):
        return op
    with catalog() as known:
        return known.get(name)


def definition_of(op: Op | Definition | str) -> Definition:
    """The definition behind what `uo.op` returned, or behind a registered name."""
    return get(op) if isinstance(op, str) else behind(op)


def overloads(namespace: str | None, name: str) -> list[Definition]:
    """The loaded ops that have this namespace and Python name."""
    return _catalog.overloads.get((namespace, name), [])


def definitions() -> list[Definition]:
    """Every registered op, the private ones too."""
    with catalog() as known:
        return list(known.ops.values())


def subscribe(subscriber: Callable[[Definition], None]) -> None:
    """Call `subscriber` with every op that is registered, now and later."""
    with catalog() as known:
        known.subscribers.append(subscriber)
        for op in list(known.ops.values()):
            subscriber(op)
