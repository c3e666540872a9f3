"""Filtering logits before a token is drawn."""

from __future__ import annotations

import numpy as np

from unified_ops.testing.simulator.declaration import require
from unified_ops.testing.simulator.operators._rules import (
    F3,
    Value,
    are_like,
    composite,
    has_dtype,
    has_rank,
    has_shape,
)

LIBRARY = "libopapi_nn.so"


@composite("aclnnApplyTopKTopP", "CT logits, CT p?, CT k?, T out!")
def top_k_top_p(logits: Value, p: Value, k: Value, out: Value) -> None:
    if not logits.size:
        return
    order = np.argsort(logits, axis=1, kind="stable")
    rising = np.take_along_axis(logits, order, 1)
    if k is not None:
        require(
            k.min() >= 1 and k.max() <= min(logits.shape[1], 1024),
            f"k runs from {k.min()} to {k.max()}, and the kernel would read outside its buffer",
        )
        rising[rising < np.take_along_axis(rising, -k[:, None], 1)] = -np.inf
    if p is not None:
        odds = np.exp(rising - rising[:, -1:], dtype=np.float64)
        goes = odds.cumsum(1) / odds.sum(1, keepdims=True) <= 1 - p[:, None]
        goes[:, -1] = False
        rising[goes] = -np.inf
    np.put_along_axis(out, order, rising, 1)


@top_k_top_p.limits
def _(logits: Value, p: Value, k: Value, out: Value) -> None:
    has_dtype(F3, logits=logits)
    has_rank(2, 2, logits=logits)
    are_like(logits, out=out)
    require(p is not None or k is not None, "p and k are both null")
    has_dtype(logits.dtype, p=p)
    has_dtype("int32", k=k)
    has_shape(logits.shape[:1], p=p, k=k)
