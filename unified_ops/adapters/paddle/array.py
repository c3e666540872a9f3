"""Move between Paddle's tensors and the arrays of its `xp`."""

from __future__ import annotations

from typing import Any

import paddle

from unified_ops.adapters.paddle.xp import HOST, Namespace
from unified_ops.core.xp.array import unwrap

__all__ = ["unwrap", "wrap"]

_ON_HOST = Namespace(HOST)


def wrap(value: Any) -> Any:
    """`value` with an array in place of each tensor, those in sequences included."""
    if isinstance(value, paddle.Tensor):
        place = value.place
        return (_ON_HOST if place.is_cpu_place() else Namespace(place)).wrap(value)
    return type(value)(map(wrap, value)) if type(value) in (list, tuple) else value
