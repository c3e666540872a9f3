"""Rotary position embedding and its gradient."""

from __future__ import annotations

import numpy as np

from unified_ops.testing.simulator import encodings
from unified_ops.testing.simulator.declaration import require
from unified_ops.testing.simulator.descriptor import Descriptor
from unified_ops.testing.simulator.operators._rules import (
    F3,
    Value,
    are_like,
    builtin,
    has_dtype,
    has_rank,
)

LIBRARY = "libopapi_transformer.so"
_INTERLEAVE = 1
_VECTOR_CORES = 48


def _rotated(x: np.ndarray, mode: int) -> np.ndarray:
    """Mode 1 pairs neighbours. On Atlas A2, every other mode pairs the two halves of a row."""
    if mode == _INTERLEAVE:
        return np.stack([-x[..., 1::2], x[..., 0::2]], axis=-1).reshape(x.shape)
    first, second = np.split(x, 2, axis=-1)
    return np.concatenate([-second, first], axis=-1)


def _is_accepted(x: Descriptor, cos: Descriptor, layout: str, mode: int, most_heads: float) -> bool:
    """Whether the kernel takes the call when it reads the first three dimensions as `layout`."""
    b, n, s = (x.shape[layout.index(letter)] for letter in "BNS")
    of_cos = tuple(cos.shape[layout.index(letter)] for letter in "BNS")
    if mode == _INTERLEAVE:
        return of_cos == (1, 1, s) and b * n < 1000
    if of_cos not in ((1, 1, s), (b, 1, s), (b, n, s)) or max(b, n) >= 1000 or b * n > most_heads:
        return False
    if layout != "BNS" or of_cos != (1, 1, s) or min(b, n) == 1:
        return True
    width = x.shape[3]
    if width // 2 * encodings.bits_of(x.dtype) % 256 == 0:
        return b * n <= 8 * s
    return width >= 80 or 2 * b * n <= -(-s // _VECTOR_CORES)


def _check(x: Value, cos: Value, sin: Value, mode: int, most_heads: float = np.inf) -> None:
    has_dtype(F3, x=x)
    has_dtype(x.dtype, cos=cos)
    has_rank(4, 4, x=x, cos=cos)
    are_like(cos, sin=sin)
    width = x.shape[3]
    require(width % 2 == 0 and width < 896, f"the width {width} must be even and below 896")
    require(cos.shape[3] == width, f"cos has width {cos.shape[3]}, not the full width {width}")
    require(
        any(_is_accepted(x, cos, layout, mode, most_heads) for layout in ("BNS", "BSN", "SBN")),
        f"mode {mode} has no kernel for x {x.shape} with cos {cos.shape}",
    )


@builtin(
    "aclnnRotaryPositionEmbedding",
    "CT x, CT cos, CT sin, int64_t mode, T out!",
    generated=True,
)
def rotary(x: Value, cos: Value, sin: Value, mode: int, out: Value) -> None:
    out[...] = x * cos + _rotated(x, mode) * sin


@rotary.limits
def _(x: Value, cos: Value, sin: Value, mode: int, out: Value) -> None:
    _check(x, cos, sin, mode)
    are_like(x, out=out)


@builtin(
    "aclnnRotaryPositionEmbeddingGrad",
    "CT dy, CT cos, CT sin, CT xOptional?, int64_t mode, CT dxOut!, CT dcosOut!, CT dsinOut!",
    generated=True,
)
def rotary_grad(dy: Value, cos: Value, sin: Value, x: Value, mode: int, *outputs: Value) -> None:
    dx, dcos, dsin = outputs
    dx[...] = dy * cos - _rotated(dy * sin, mode)
    if x is not None:
        axes = tuple(axis for axis in range(3) if cos.shape[axis] == 1)
        dcos[...] = (dy * x).sum(axes, keepdims=True)
        dsin[...] = (dy * _rotated(x, mode)).sum(axes, keepdims=True)


@rotary_grad.limits
def _(dy: Value, cos: Value, sin: Value, x: Value, mode: int, *outputs: Value) -> None:
    dx, dcos, dsin = outputs
    _check(dy, cos, sin, mode, most_heads=np.inf if x is None else 1024)
    if min(dy.shape[:3]) > 1 and cos.shape[:3] == (dy.shape[0], 1, dy.shape[2]):
        require(dy.shape[0] < dy.shape[2], f"B1SD needs B < S, but cos has shape {cos.shape}")
    are_like(dy, xOptional=x, dxOut=dx)
    are_like(cos, dcosOut=dcos, dsinOut=dsin)
