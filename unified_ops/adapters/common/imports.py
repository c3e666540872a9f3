"""Run a callback when a module is imported, without importing it ourselves."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def when_imported(name: str, callback: Callable[[], object]) -> None:
    """Calls `callback` now if the module `name` is loaded, or else right after its body has run."""
    if name in sys.modules:
        callback()
    elif waiting := [x for x in sys.meta_path if isinstance(x, _Finder) and x.name == name]:
        waiting[0].callbacks.append(callback)
    else:
        sys.meta_path.insert(0, _Finder(name, callback))


class _Finder:
    """An import finder that lets the other finders find the module, and wraps their loader.

    All callbacks for a module share one finder, because every import in the process asks every
    finder.
    """

    def __init__(self, name: str, callback: Callable[[], object]) -> None:
        self.name = name
        self.callbacks = [callback]
        self.searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self.name or self.searching:
            return None
        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, self)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, finder: _Finder) -> None:
        self._loader = loader
        self._finder = finder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        # Put the real loader back, because tools that read a package's resources look at it.
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        # Remove the finder only now, so that it survives a bare `find_spec` or a failed import.
        if self._finder in sys.meta_path:
            sys.meta_path.remove(self._finder)
            for callback in self._finder.callbacks:
                callback()


def before_import(name: str, callback: Callable[[], object]) -> None:
    """Calls `callback` once, when the module `name` is next looked for."""
    sys.meta_path.insert(0, _Watcher(name, callback))


class _Watcher:
    def __init__(self, name: str, callback: Callable[[], object]) -> None:
        self.name = name
        self.callback: Callable[[], object] | None = callback

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        # Do not remove this watcher from `sys.meta_path`: the import system is iterating over it.
        if name == self.name and self.callback is not None:
            callback, self.callback = self.callback, None
            callback()
