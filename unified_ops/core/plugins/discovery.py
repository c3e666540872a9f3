"""Load the installed plugin packages, each on its own, and collect what their hooks offer."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

import pluggy

from unified_ops.core.definition.backend import Backend
from unified_ops.core.definition.decorators import Op, behind
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.kernel import Kernel
from unified_ops.core.errors import PluginError, describe
from unified_ops.core.plugins import hooks
from unified_ops.core.plugins.adapter import Adapter


class StillImporting(Exception):
    """The plugin is being imported, so its hooks are not all defined yet."""


@dataclass
class Offer:
    """What one plugin adds."""

    package: str
    doubles: Callable[..., object]
    ops: list[Definition] = field(default_factory=list)
    adapters: dict[str, Adapter | str] = field(default_factory=dict)
    backends: list[Backend] = field(default_factory=list)
    kernels: list[tuple[str, str, Kernel]] = field(default_factory=list)


@functools.cache
def entry_points() -> list[metadata.EntryPoint]:
    """Every plugin, ours first, in an order that does not depend on the file system."""
    found = metadata.entry_points(group=hooks.PROJECT)
    return sorted(found, key=lambda entry: (not is_builtin(entry), entry.name, entry.value))


def is_builtin(entry: metadata.EntryPoint) -> bool:
    return entry.value.startswith(f"{hooks.PROJECT}.")


def package_of(entry: metadata.EntryPoint) -> str:
    if is_builtin(entry):
        return hooks.PROJECT  # Parsing the metadata for the name would cost milliseconds.
    return entry.dist.name if entry.dist else entry.value


def is_importing(entry: metadata.EntryPoint) -> bool:
    """Whether the body of the plugin's module is running, in this thread or in another."""
    return _is_running(entry.module)


def _is_running(module: str) -> bool:
    return getattr(getattr(sys.modules.get(module), "__spec__", None), "_initializing", False)


def load(entry: metadata.EntryPoint) -> Offer:
    """Import one plugin and call its hooks. Its exceptions are passed on to the caller."""
    if is_importing(entry):
        raise StillImporting
    try:
        return _load(entry)
    except (ImportError, AttributeError):
        # Another module of the plugin's package may be in the middle of its import, and may not
        # have defined what the hooks use yet.
        package = entry.module.partition(".")[0]
        siblings = (name for name in list(sys.modules) if name.partition(".")[0] == package)
        if not is_builtin(entry) and any(map(_is_running, siblings)):
            raise StillImporting from None
        raise


def _load(entry: metadata.EntryPoint) -> Offer:
    plugin = entry.load()
    manager = pluggy.PluginManager(hooks.PROJECT)
    manager.add_hookspecs(hooks)
    manager.register(plugin, entry.name)
    manager.check_pending()
    if not manager.get_hookcallers(plugin):
        raise PluginError("it has no hook. Mark each with @uo.hookimpl")

    offer = Offer(package_of(entry), doubles=manager.hook.unified_ops_doubles)
    offer.ops = [behind(op) for op in _items(manager.hook.unified_ops_operators, Op)]
    offer.backends = _items(manager.hook.unified_ops_backends, Backend)
    offer.kernels = [(op, on, k) for op, on, k in _items(manager.hook.unified_ops_kernels, tuple)]
    for adapters in manager.hook.unified_ops_adapters():
        if not isinstance(adapters, Mapping):
            raise PluginError(f"unified_ops_adapters must return a dict, got {describe(adapters)}")
        offer.adapters.update(adapters)
    return offer


def _items(hook: pluggy.HookCaller, kind: type) -> list[Any]:
    items = [item for result in hook() for item in ([result] if type(result) is Op else result)]
    for item in items:
        if not isinstance(item, kind):
            raise PluginError(f"{hook.name} must list {kind.__name__}s, got {describe(item)}")
    return items
