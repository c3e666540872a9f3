"""Turn each form of definition into an op that takes tensors and attributes, and gives tensors.

Adapters and bridges handle only such ops. adapters/common/front.py makes the calls of them.
"""

from __future__ import annotations

from unified_ops.core.definition.definition import Definition
from unified_ops.core.lowering.forms import plain
from unified_ops.core.lowering.numbers import with_runtime_numbers
from unified_ops.core.lowering.padding import PADDED, is_bounded, padded
from unified_ops.core.plugins import registry

__all__ = ["by_key", "is_bounded", "padded", "plain", "with_runtime_numbers"]


def by_key(key: str) -> Definition:
    """The op that the runtime and saved graphs know by that name."""
    op = plain(registry.get(key.removesuffix(PADDED)))
    return padded(op) if key.endswith(PADDED) else op
