"""The ops, adapters and backends of this process, and the rules for adding to them."""

from __future__ import annotations

import contextlib
import difflib
import importlib
import warnings
from collections.abc import Callable, Iterable
from importlib import metadata
from typing import Any, NamedTuple

from unified_ops.core.definition.backend import Backend
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import (
    OpValueError,
    PluginError,
    UnifiedOpsError,
    UnifiedOpsWarning,
    UnknownOpError,
)
from unified_ops.core.plugins import discovery
from unified_ops.core.plugins.adapter import Adapter
from unified_ops.core.plugins.hooks import PROJECT
from unified_ops.core.schema.model import python_name

RESERVED_NAMESPACES = (PROJECT, "aten", "prim", "prims")


class Problem(NamedTuple):
    """Why a plugin package, or something that it offered, was left out."""

    package: str
    message: str

    def __str__(self) -> str:
        return f"plugin package '{self.package}': {self.message}"


class Catalog:
    """Everything that is registered. Not thread-safe, so `registry` holds a lock around it."""

    def __init__(self) -> None:
        self.ops: dict[str, Definition] = {}
        # The overloads of each op, by namespace and Python name.
        self.overloads: dict[tuple[str | None, str], list[Definition]] = {}
        self._names_in: dict[str, set[str]] = {}
        self.adapters: dict[str, Adapter | str] = {}
        self.backends: dict[str, Backend] = {}
        self.problems: list[Problem] = []
        self.subscribers: list[Callable[[Definition], None]] = []
        # Pairs of a package's name and its hook that adds doubles to the simulator.
        self.doubles: list[tuple[str, Callable[..., object]]] = []
        self._owners: dict[tuple[str, str], str] = {}
        self._contested: dict[str, str] = {}
        self._waiting: list[metadata.EntryPoint] | None = None
        self._discovering = False

    def wait_for_imports(self) -> None:
        """Wait for other threads to finish importing plugins.

        Do not hold the registry's lock during this call, because those threads may need it.
        """
        waiting = discovery.entry_points() if self._waiting is None else self._waiting
        for entry in () if self._discovering else filter(discovery.is_importing, waiting):
            with contextlib.suppress(Exception):  # `discover` reports it.
                importlib.import_module(entry.module)

    def discover(self) -> None:
        """Load each plugin that is not loaded yet. Importing a plugin may call this again."""
        if self._waiting is None:
            self._waiting = discovery.entry_points()
            if not any(map(discovery.is_builtin, self._waiting)):
                self._waiting = None
                raise PluginError("unified_ops is not installed. Run `pip install .` in its folder")
        if self._discovering or not self._waiting:
            return
        known = len(self.problems)
        self._discovering = True
        try:
            entries, self._waiting = self._waiting, []
            # Load the built-in plugins first, since another plugin may use them while it is
            # imported.
            self._accept(self._load(each for each in entries if discovery.is_builtin(each)))
            self._accept(self._load(each for each in entries if not discovery.is_builtin(each)))
        finally:
            self._discovering = False
        for problem in self.problems[known:]:
            warnings.warn(f"unified_ops: {problem}", UnifiedOpsWarning, stacklevel=2)

    def get(self, name: str) -> Definition:
        name = name.removeprefix(f"{PROJECT}::")
        if name in self.ops:
            return self.ops[name]
        if name in self._contested:
            raise PluginError(self._contested[name])
        hints = [
            f" Did you mean '{near}'?" for near in difflib.get_close_matches(name, self.ops, 1)
        ]
        hints += [f" Note the {problem}" for problem in self.problems]
        raise UnknownOpError(f"no op is named '{name}'.{''.join(hints)}")

    def add(self, op: Definition, package: str | None, replace: bool = False) -> None:
        """Register `op`.

        `package` is the plugin package, or None if the running program defined it.

        With `replace`, it takes the place of a registered op of the same name.
        """
        old = self.ops.get(op.name)
        if old is op:
            op.package = op.package or package
            return
        self._check(op, package, replace)
        op.package, op.is_replacement = package, old is not None
        self.ops[op.name] = op
        shared_name = op.schema.namespace, python_name(op.schema.base_name)
        others = [each for each in self.overloads.get(shared_name, ()) if each is not old]
        self.overloads[shared_name] = [*others, op]
        if namespace := op.schema.namespace:
            op.siblings = self._names_in.setdefault(namespace, set())
            op.siblings.add(shared_name[1])
        for subscriber in list(self.subscribers):
            subscriber(op)

    def _check(self, op: Definition, package: str | None, replace: bool) -> None:
        namespace = op.schema.namespace
        if namespace is None and package != PROJECT:
            raise OpValueError(f"{op.name}: an op needs a namespace, as in 'acme::{op.name}'")
        if namespace in RESERVED_NAMESPACES or namespace in self.ops:
            raise OpValueError(f"{op.name}: the namespace '{namespace}' is reserved")
        if op.name in self.ops and not replace:
            owner = self.ops[op.name].package or "this program"
            hint = "" if package else ". To replace it, call uo.register(op, replace=True)"
            raise OpValueError(
                f"{op.name}: {owner} has already registered an op of this name{hint}"
            )
        if op.reference is None and not op.kernels:
            raise OpValueError(f"{op.name}: an op needs a kernel or a reference, and has neither")

    def _load(self, entries: Iterable[metadata.EntryPoint]) -> list[discovery.Offer]:
        offers = []
        for entry in entries:
            try:
                offers.append(discovery.load(entry))
            except discovery.StillImporting:
                self._waiting = [*(self._waiting or ()), entry]
            except (Exception, SystemExit) as error:
                if discovery.is_builtin(entry):
                    raise
                message = f"{entry.value} failed to load: {type(error).__name__}: {error}"
                self.problems.append(Problem(discovery.package_of(entry), message))
        return offers

    def _accept(self, offers: list[discovery.Offer]) -> None:
        self._find_contested(offers)
        for offer in offers:
            self.doubles.append((offer.package, offer.doubles))
            for backend in offer.backends:
                self._claim("backend", backend.name, backend, self.backends, offer.package)
            for name, adapter in offer.adapters.items():
                self._claim("adapter", name, adapter, self.adapters, offer.package)
            for op in offer.ops:
                if op.name not in self._contested:
                    self._attempt(offer.package, self.add, op, offer.package)
        for offer in offers:
            for kernel in offer.kernels:
                self._attempt(offer.package, self._add_kernel, *kernel)

    def _find_contested(self, offers: list[discovery.Offer]) -> None:
        """Leave out each op that two packages define, since either one could be silently wrong."""
        first: dict[str, tuple[Definition, str]] = {}
        for offer in offers:
            for op in offer.ops:
                rival, package = first.setdefault(op.name, (op, offer.package))
                if rival is not op:
                    message = f"both '{package}' and '{offer.package}' define {op.name}"
                    self._contested[op.name] = f"{message}. Uninstall one of them"
                    self.problems.append(Problem(offer.package, f"{message}, so it is left out"))

    def _claim(self, kind: str, name: str, item: Any, table: dict[str, Any], package: str) -> None:
        if name in table:
            message = f"'{self._owners[kind, name]}' already provides the {kind} '{name}'"
            self.problems.append(Problem(package, message))
        else:
            table[name] = item
            self._owners[kind, name] = package

    def _add_kernel(self, op_name: str, backend: str, kernel: Any) -> None:
        if backend not in self.backends:
            raise PluginError(f"its kernel for {op_name} needs the unknown backend '{backend}'")
        op = self.get(op_name)
        op.added_kernels.update(op.add_kernels(backend, kernel))

    def _attempt(self, package: str, action: Callable[..., None], *arguments: Any) -> None:
        try:
            action(*arguments)
        except UnifiedOpsError as error:
            self.problems.append(Problem(package, str(error)))
