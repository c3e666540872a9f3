"""CANN's built-in operators, written from its documentation.

Every public module in this folder is searched for operators and lists of operators. A module's
`LIBRARY` names their library file in the split layout. The default is libopapi_math.so.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Collection, Iterator
from types import ModuleType

from unified_ops.testing.simulator.declaration import Operator
from unified_ops.testing.simulator.legacy import LegacyOperator


def libraries(layout: str, without: Collection[str]) -> dict[str, list[Operator]]:
    """The operators of each library file."""
    found: dict[str, list[Operator]] = {}
    seen: dict[str, tuple[Operator, str]] = {}
    for module in _modules():
        library = vars(module).get("LIBRARY", "libopapi_math.so")
        kept = found.setdefault(library if layout == "split" else "libopapi.so", [])
        for operator in _operators(module):
            if isinstance(operator, LegacyOperator):
                continue
            if operator.name not in seen:
                seen[operator.name] = operator, module.__name__
                if operator.name not in without:
                    kept.append(operator)
            elif seen[operator.name][0] is not operator:
                homes = f"{seen[operator.name][1]} and {module.__name__}"
                raise ValueError(f"{operator.name} is declared twice, in {homes}")
    if unknown := set(without) - set(seen):
        raise ValueError(f"without= names no built-in operator: {sorted(unknown)}")
    return found


def legacy_operators() -> list[LegacyOperator]:
    """The doubles of legacy operators, which are in no library."""
    found = (each for module in _modules() for each in _operators(module))
    return [each for each in found if isinstance(each, LegacyOperator)]


def _modules() -> list[ModuleType]:
    names = sorted(each.name for each in pkgutil.iter_modules(__path__))
    return [importlib.import_module(f"{__name__}.{name}") for name in names if name[0] != "_"]


def _operators(module: ModuleType) -> Iterator[Operator]:
    for value in vars(module).values():
        members = value if isinstance(value, list) else [value]
        yield from (each for each in members if isinstance(each, Operator))
