"""Rotary embeddings."""

import numpy as np

from unified_ops.testing.simulator import Simulator

from ._declaring import Call, declare, is_cann_9, not_simulated


def interleave_rope(x: np.ndarray, cos: np.ndarray, sin: np.ndarray) -> np.ndarray:
    even, odd = x[..., 0::2], x[..., 1::2]
    return np.concatenate([even, odd], -1) * cos + np.concatenate([-odd, even], -1) * sin


def _interleave_rope(call: Call) -> None:
    call.out[...] = interleave_rope(call.x, call.cos, call.sin)


def _rotary(call: Call) -> None:
    not_simulated(call, "rotate")
    x = call.x
    if call.mode == 1:
        rotated = np.stack([-x[..., 1::2], x[..., 0::2]], -1).reshape(x.shape)
    else:
        first, second = np.split(x, 2, -1)
        rotated = np.concatenate([-second, first], -1)
    call.out[...] = x * call.cos + rotated * call.sin


def add_to(simulator: Simulator) -> None:
    declare(simulator, "aclnnInterleaveRope", "In x, In cos, In sin, Out out", _interleave_rope)
    if is_cann_9(simulator):
        parameters = "In x, In cos, In sin, int64_t mode, In rotate?, Out out"
        declare(simulator, "aclnnRotaryPositionEmbeddingV2", parameters, _rotary)
