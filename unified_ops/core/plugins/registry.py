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
    """Make an op, or each of a list of ops, available in every framework.

    Args:
        op: What `uo.op` returned, or a list of those.
        replace: Let it take the place of a registered op of the same name, so that a notebook's
            cell can run again. Later calls get the new definition, and its C++ kernel is rebuilt
            if its source has changed. The built-in ops cannot be replaced.
    """
    with catalog() as known:
        given: Any = op
        for each in given if isinstance(given, list | tuple) else [given]:
            known.add(definition_of(each), None, replace)
    return op


def list_ops() -> list[str]:
    """The names of the registered ops, sorted."""
    return sorted(op.name for op in definitions() if not op.private)


def get_op(name: str) -> Op:
    """The definition of a registered op."""
    return Op(get(name))


def get(name: str) -> Definition:
    # A framework's worker thread may ask while another thread holds the lock and waits for it.
    if op := _catalog.ops.get(name):
        return op
    with catalog() as known:
        return known.get(name)


def definition_of(op: Op | Definition | str) -> Definition:
    """The definition behind what `uo.op` returned, or behind a registered name."""
    return get(op) if isinstance(op, str) else behind(op)


def overloads(namespace: str | None, name: str) -> list[Definition]:
    """The ops that share this name in Python, of those that are loaded."""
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
