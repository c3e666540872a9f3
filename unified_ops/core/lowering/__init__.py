"""Turn any definition into a plain op: one that takes tensors and attributes, and returns tensors.

Adapters and bridges handle only plain ops. adapters/common/front.py converts users' calls.
"""

from __future__ import annotations

from unified_ops.core.definition.definition import Definition
from unified_ops.core.lowering.forms import plain
from unified_ops.core.lowering.numbers import with_runtime_numbers
from unified_ops.core.lowering.padding import PADDED, is_bounded, padded
from unified_ops.core.plugins import registry

__all__ = ["by_key", "is_bounded", "padded", "plain", "with_runtime_numbers"]


def by_key(key: str) -> Definition:
    """Look up an op or its padded variant by the key that the runtime and saved graphs use."""
    op = plain(registry.get(key.removesuffix(PADDED)))
    return padded(op) if key.endswith(PADDED) else op
