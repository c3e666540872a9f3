"""Fill a framework's facade module with every op, under its namespace and overload."""

from __future__ import annotations

import bisect
import functools
import sys
import warnings
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from unified_ops.adapters.common import front, graph_call
from unified_ops.adapters.common.call_values import call_with
from unified_ops.adapters.common.overloads import Overloads
from unified_ops.core import lowering, warning
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import PluginError, UnifiedOpsError, UnifiedOpsWarning
from unified_ops.core.plugins import extensions, registry
from unified_ops.core.plugins.adapter import Adapter
from unified_ops.core.plugins.hooks import PROJECT
from unified_ops.core.plugins.operators import Operators, function_in
from unified_ops.core.schema.binding import Values
from unified_ops.core.schema.model import python_name
from unified_ops.core.source import redirect
from unified_ops.core.xp.array import Facade, unwrap
from unified_ops.core.xp.functions import Namespace
from unified_ops.kernels.runtime import planner

_functions: dict[tuple[str, Definition], Callable[..., Any]] = {}
# The names under `xp.ops` that lead to an op which is not plain.
_with_fronts: set[str] = set()


def populate(module_name: str) -> None:
    """Install every op, including those registered later, in this facade module's framework."""
    framework = module_name.rpartition(".")[2]
    module = sys.modules[module_name]
    warning.LIBRARIES.add(framework)
    vars(module).update(__all__=[], __getattr__=functools.partial(_missing, module_name))
    registry.subscribe(_Facade(framework, extensions.load_adapter(framework), module).add)


@functools.cache
def operators(framework: str) -> ModuleType:
    """Get the module to use as `xp.ops`. It is like the facade, but has the private ops too.

    Args:
        framework: The adapter's name.

    Example:
        >>> uo.extend.operators("numpy").abs_backward(np.float32([1, 1]), np.float32([-2, 3]))
        array([-1.,  1.], dtype=float32)
    """
    return _module(f"{PROJECT}.{framework}._ops", "Every op.")


def function_of(framework: str, op: Definition) -> Callable[..., Any]:
    """The function for exactly this overload, or for a variant, which is installed on first use."""
    if (framework, op) not in _functions and op.declared is not op:
        with registry.catalog():
            if (framework, op) not in _functions:
                _functions[framework, op] = extensions.load_adapter(framework).install(op)
    return _functions[framework, op]


def runner(framework: str, xp: Namespace) -> front.Run:
    """Make the `run` of `front.call`. It calls a plain op in the framework, on `xp` arrays."""
    return lambda op, values: xp.wrap(call_with(function_of(framework, op), op, unwrap(values)))


class ArrayOperators:
    """`xp.ops`, for an `xp` whose arrays hold the tensors that the facade's functions take."""

    def __init__(self, framework: str, xp: Namespace) -> None:
        self.__framework, self.__xp = framework, xp
        self.__plain = Facade(operators(framework), xp.wrap)

    def __getattr__(self, name: str) -> Any:
        return getattr(Operators(self.__call) if name in _with_fronts else self.__plain, name)

    def __call(self, op: Definition, args: Values, kwargs: Mapping[str, object]) -> Any:
        if op.is_plain:
            return function_in(self.__plain, op)(*args, **kwargs)
        values = self.__xp.wrap(op.bind(args, kwargs))
        return front.call_within(op, self.__xp, values, runner(self.__framework, self.__xp))


class _Facade:
    def __init__(self, framework: str, adapter: Adapter, module: ModuleType) -> None:
        self._framework, self._adapter, self._module = framework, adapter, module
        self._overloads: dict[tuple[str | None, str], Overloads] = {}
        self._installed: dict[str, Definition] = {}

    def add(self, op: Definition) -> None:
        if old := self._installed.pop(op.name, None):
            self._adapter._uninstall(old)
        planner.declare(lowering.plain(op), graph_call.text_of)
        function, classes = self._install(op)
        op.installed, self._installed[op.name] = True, op
        if old:
            redirect(_functions[self._framework, old], function)
            for key in [k for k in _functions if k[0] == self._framework and k[1].declared is old]:
                del _functions[key]
        _functions[self._framework, op] = function
        namespace, name = op.schema.namespace, python_name(op.schema.base_name)
        if not op.is_plain or op.delegates:
            _with_fronts.add(namespace or name)
        overloads = self._overloads.setdefault(
            (namespace, name), Overloads(self._adapter._choosing)
        )
        names = {name: overloads.add(op, function), **classes}
        for root in (operators(self._framework), *(() if op.private else (self._module,))):
            _publish(_child(root, namespace) if namespace else root, names)

    def _install(self, op: Definition) -> tuple[Callable[..., Any], dict[str, type]]:
        try:
            plain = lowering.plain(op)
            function = _functions[self._framework, plain] = self._adapter.install(plain)
            if plain is not op:
                return self._adapter._install_front(op), {}
            return function, dict(self._adapter.classes(op))
        except Exception as error:
            # If the framework rejects a plugin's op, warn and go on installing the other ops.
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
    """Put a module in `sys.modules`, where pickle and MindSpore's compiler look it up by name."""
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
