"""Fill a framework's facade module with every op, under its namespace and overload."""

from __future__ import annotations

import bisect
import functools
import sys
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

from unified_ops.adapters.common.overloads import Overloads
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import PluginError, UnifiedOpsError, UnifiedOpsWarning
from unified_ops.core.plugins import extensions, registry
from unified_ops.core.plugins.adapter import Adapter
from unified_ops.core.plugins.hooks import PROJECT
from unified_ops.core.schema.model import python_name
from unified_ops.kernels.runtime import planner

_functions: dict[tuple[str, Definition], Callable[..., Any]] = {}


def populate(module_name: str) -> None:
    """Install every op in the framework that the module is named after, now and as ops arrive."""
    framework = module_name.rpartition(".")[2]
    module = sys.modules[module_name]
    vars(module).update(__all__=[], __getattr__=functools.partial(_missing, module_name))
    registry.subscribe(_Facade(framework, extensions.load_adapter(framework), module).add)


@functools.cache
def operators(framework: str) -> ModuleType:
    """`xp.ops`: like the facade, with the private ops too."""
    return _module(f"{PROJECT}.{framework}._ops", "Every op.")


def function_of(framework: str, op: Definition) -> Callable[..., Any]:
    """The facade's function for exactly this overload."""
    return _functions[framework, op]


class _Facade:
    def __init__(self, framework: str, adapter: Adapter, module: ModuleType) -> None:
        self._framework, self._adapter, self._module = framework, adapter, module
        self._overloads: dict[tuple[str | None, str], Overloads] = {}

    def add(self, op: Definition) -> None:
        planner.declare(op)
        function, classes = self._install(op)
        op.installed = True
        _functions[self._framework, op] = function
        namespace, name = op.schema.namespace, python_name(op.schema.base_name)
        overloads = self._overloads.setdefault(
            (namespace, name), Overloads(self._adapter._choosing)
        )
        names = {name: overloads.add(op, function), **classes}
        for root in (operators(self._framework), *(() if op.private else (self._module,))):
            _publish(_child(root, namespace) if namespace else root, names)

    def _install(self, op: Definition) -> tuple[Callable[..., Any], dict[str, type]]:
        try:
            return self._adapter.install(op), dict(self._adapter.classes(op))
        except Exception as error:
            # One plugin's op that a framework refuses must not take the others with it.
            if op.package in (None, PROJECT):
                raise
            message = f"{op.name} of '{op.package}' cannot be used in {self._framework}: {error}"
            warnings.warn(message, UnifiedOpsWarning, stacklevel=2)

        def refuse(*args: Any, **kwargs: Any) -> Any:
            raise PluginError(message)

        return refuse, {}


def _child(root: ModuleType, namespace: str) -> ModuleType:
    if namespace not in vars(root):
        child = _module(f"{root.__name__}.{namespace}", f"The ops in the namespace {namespace}.")
        vars(child)["__getattr__"] = functools.partial(_missing, child.__name__, prefix=namespace)
        _publish(root, {namespace: child})
    return vars(root)[namespace]


def _module(name: str, doc: str) -> ModuleType:
    """Pickle and MindSpore's compiler find a module by its name."""
    sys.modules[name] = ModuleType(name, doc)
    return sys.modules[name]


def _publish(module: ModuleType, names: dict[str, Any]) -> None:
    listed = vars(module).setdefault("__all__", [])
    for name in names:
        place = bisect.bisect_left(listed, name)
        if listed[place : place + 1] != [name]:
            listed.insert(place, name)
    vars(module).update(names)


def _missing(module_name: str, name: str, prefix: str = "") -> Any:
    reason = ""
    if not name.startswith("_"):
        try:
            registry.get(f"{prefix}::{name}" if prefix else name)
        except UnifiedOpsError as error:
            reason = f": {error}"
    # Looking it up may have loaded a plugin that was still being imported.
    root = sys.modules.get(module_name)
    if root is not None and name in vars(root):
        return vars(root)[name]
    raise AttributeError(f"module '{module_name}' has no attribute '{name}'{reason}")
