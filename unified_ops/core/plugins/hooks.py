"""The hooks through which a package adds ops, frameworks, devices and kernels.

They run once, at discovery or as the simulator starts, and never on the call path.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from unified_ops.core.definition.backend import Backend
    from unified_ops.core.definition.decorators import Op
    from unified_ops.core.definition.kernel import Kernel
    from unified_ops.core.plugins.adapter import Adapter

PROJECT = "unified_ops"
hookimpl = pluggy.HookimplMarker(PROJECT)
"""Mark a function of a plugin package as a hook. Its name says which hook it is.

The hooks are `unified_ops_operators`, `unified_ops_adapters`, `unified_ops_backends`,
`unified_ops_kernels` and `unified_ops_doubles`.

Example:
    >>> @uo.op("acme::identity(Tensor x) -> Tensor", cpu=uo.Cpp("identity.cpp"))
    ... def identity(x):
    ...     return x
    >>> @uo.hookimpl
    ... def unified_ops_operators():
    ...     return [identity]
"""
_hookspec = pluggy.HookspecMarker(PROJECT)


@_hookspec
def unified_ops_operators() -> Iterable[Op] | None:
    """The ops that this package defines."""


@_hookspec
def unified_ops_adapters() -> Mapping[str, Adapter | str] | None:
    """Frameworks by name. Given as "module:attribute", an adapter is imported on first use."""


@_hookspec
def unified_ops_backends() -> Iterable[Backend] | None:
    """Kinds of device that have kernels."""


@_hookspec
def unified_ops_kernels() -> Iterable[tuple[str, str, Kernel]] | None:
    """Kernels for ops that others define, as (op name, backend name, kernel)."""


@_hookspec
def unified_ops_doubles(simulator: Any) -> None:
    """Give the Ascend simulator this package's ACLNN functions, with `@simulator.operator`."""
