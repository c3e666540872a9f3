"""Look up what plugins add besides ops: adapters, backends, and doubles for the simulator."""

from __future__ import annotations

import pkgutil
import warnings

from unified_ops.core.definition.backend import Backend
from unified_ops.core.errors import PluginError, UnifiedOpsWarning, describe
from unified_ops.core.plugins.adapter import Adapter
from unified_ops.core.plugins.catalog import Problem
from unified_ops.core.plugins.registry import catalog


def problems() -> list[Problem]:
    """What was left out because a plugin is broken or clashes with another."""
    with catalog() as known:
        return list(known.problems)


def adapter_names() -> list[str]:
    """Every adapter, whether or not its framework is installed."""
    with catalog() as known:
        return list(known.adapters)


def load_adapter(name: str) -> Adapter:
    """Import an adapter, and with it its framework. Raises ImportError if that is missing."""
    with catalog() as known:
        if name not in known.adapters:
            raise PluginError(
                f"no adapter is named '{name}'. There are {', '.join(known.adapters)}"
            )
        offered = known.adapters[name]
    adapter = pkgutil.resolve_name(offered) if isinstance(offered, str) else offered
    if not isinstance(adapter, Adapter):
        raise PluginError(f"the adapter '{name}' must be an Adapter, got {describe(adapter)}")
    return adapter


def backends() -> list[Backend]:
    with catalog() as known:
        return list(known.backends.values())


def add_doubles(simulator: object) -> None:
    """Call each plugin's hook. One that fails is reported, and the others still run."""
    with catalog() as known:
        for package, hook in known.doubles:
            try:
                hook(simulator=simulator)
            except Exception as error:
                reason = f"unified_ops_doubles failed: {type(error).__name__}: {error}"
                known.problems.append(Problem(package, reason))
                warnings.warn(f"unified_ops: {known.problems[-1]}", UnifiedOpsWarning, stacklevel=3)
