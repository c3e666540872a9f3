"""CANN's built-in operators, written from its documentation.

They share no code with the kernels and references of unified_ops, so that the two can disagree.
"""

from __future__ import annotations

from collections.abc import Collection

from unified_ops.testing.simulator.declaration import Operator
from unified_ops.testing.simulator.operators import (
    activations,
    arithmetic,
    attention,
    masks,
    moe,
    norms,
    rotary,
)

_SPLIT = {
    "libopapi_math.so": (arithmetic, masks),
    "libopapi_nn.so": (activations, norms),
    "libopapi_transformer.so": (rotary, moe, attention),
}


def libraries(layout: str, without: Collection[str]) -> dict[str, list[Operator]]:
    """The operators of each library file."""
    found: dict[str, list[Operator]] = {}
    unknown = set(without)
    for library, modules in _SPLIT.items():
        members = [each for module in modules for each in vars(module).values()]
        declared = [each for each in members if isinstance(each, Operator)]
        unknown -= {each.name for each in declared}
        kept = [each for each in declared if each.name not in without]
        found.setdefault(library if layout == "split" else "libopapi.so", []).extend(kept)
    if unknown:
        raise ValueError(f"without= names no built-in operator: {sorted(unknown)}")
    return found
