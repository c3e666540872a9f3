"""Routing for a mixture of experts: gating, permuting tokens, and combining them again."""

from __future__ import annotations

import numpy as np

from unified_ops.testing.simulator.declaration import require
from unified_ops.testing.simulator.descriptor import Descriptor
from unified_ops.testing.simulator.operators._rules import (
    F3,
    INDICES,
    Value,
    are_like,
    builtin,
    has_dtype,
    has_rank,
    has_shape,
)

LIBRARY = "libopapi_transformer.so"
# The kernel sorts indices as float32.
_INDEX_LIMIT = 16777215
_MOST_EXPERTS_PER_TOKEN = 512


@builtin(
    "aclnnMoeGatingTopKSoftmax",
    "CT x, CT finishedOptional?, int64_t k, CT yOut!, CT expertIdxOut!, CT rowIdxOut!",
    generated=True,
)
def gating(x: Value, finished: Value, k: int, y: Value, experts: Value, row_index: Value) -> None:
    weights = np.exp(x - x.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    experts[...] = np.argsort(-weights, axis=-1, kind="stable")[..., :k]
    y[...] = np.take_along_axis(weights, experts, -1)
    if finished is not None:
        experts[finished] = x.shape[-1]
    row_index[...] = np.arange(y.size).reshape(k, -1).T.reshape(y.shape)


@gating.limits
def _(x: Value, finished: Value, k: int, y: Value, experts: Value, row_index: Value) -> None:
    has_dtype(F3, x=x)
    has_rank(2, 3, x=x)
    require(1 <= k <= min(x.shape[-1], 1024), f"k is {k}, with {x.shape[-1]} experts")
    has_dtype("bool", finishedOptional=finished)
    has_shape(x.shape[:-1], finishedOptional=finished)
    has_dtype(x.dtype, yOut=y)
    has_dtype("int32", expertIdxOut=experts, rowIdxOut=row_index)
    has_shape((*x.shape[:-1], k), yOut=y, expertIdxOut=experts, rowIdxOut=row_index)


def _check_routing(tokens: Descriptor, rows: Descriptor, k: int, padded: bool) -> None:
    has_dtype(F3, tokens=tokens)
    has_rank(2, 2, tokens=tokens)
    has_dtype("int32", sortedIndices=rows)
    has_rank(1, 1, sortedIndices=rows)
    require(not padded, "paddedMode must be false")
    require(1 <= k <= _MOST_EXPERTS_PER_TOKEN, f"{k} experts for each token is out of range")
    require(rows.numel % k == 0, f"{rows.numel} sorted indices are no multiple of {k}")


@builtin(
    "aclnnMoeTokenPermute",
    "CT tokens, CT indices, int64_t numOutTokens, bool paddedMode, CT permuteTokensOut!, "
    "CT sortedIndicesOut!",
    generated=True,
)
def permute(
    tokens: Value, indices: Value, kept: int, padded: bool, out: Value, rows: Value
) -> None:
    require(
        indices.min() >= 0 and indices.max() < _INDEX_LIMIT,
        f"indices run from {indices.min()} to {indices.max()}, outside [0, {_INDEX_LIMIT})",
    )
    order = np.argsort(indices.ravel(), kind="stable")
    rows[order] = np.arange(order.size)
    out[...] = tokens[order[: len(out)] // (order.size // len(tokens))]


@permute.limits
def _(tokens: Value, indices: Value, kept: int, padded: bool, out: Value, rows: Value) -> None:
    has_dtype(INDICES, indices=indices)
    has_rank(1, 2, indices=indices)
    copies = indices.numel
    _check_routing(tokens, rows, copies // indices.shape[0], padded)
    has_shape(tokens.shape[:1] + indices.shape[1:], indices=indices)
    require(copies < _INDEX_LIMIT, f"there are {copies} indices")
    has_shape((copies,), sortedIndicesOut=rows)
    count = min(max(kept if kept > 0 else copies + kept, 0), copies)
    has_shape((count, tokens.shape[1]), permuteTokensOut=out)
    has_dtype(tokens.dtype, permuteTokensOut=out)


def _gathered(permuted: np.ndarray, rows: np.ndarray, tokens: int) -> np.ndarray:
    """`[tokens, K, H]`, with zeros for the copies that were dropped."""
    require(rows.min() >= 0, f"sortedIndices holds {rows.min()}, and the kernel would read there")
    padded = np.concatenate([permuted, np.zeros_like(permuted[:1])])
    return padded[np.minimum(rows, len(permuted)).reshape(tokens, -1)]


@builtin(
    "aclnnMoeTokenPermuteGrad",
    "CT permutedOutputGrad, CT sortedIndices, int64_t numTopk, bool paddedMode, CT out!",
    generated=True,
)
def permute_grad(grad: Value, rows: Value, k: int, padded: bool, out: Value) -> None:
    out[...] = _gathered(grad, rows, len(out)).sum(1)


@permute_grad.limits
def _(grad: Value, rows: Value, k: int, padded: bool, out: Value) -> None:
    _check_routing(grad, rows, k, padded)
    has_shape((rows.numel // k, grad.shape[1]), out=out)
    has_dtype(grad.dtype, out=out)


def _combined_shape(
    permuted: Value, rows: Value, probs: Value, padded: bool, restore: Value
) -> tuple[int, int]:
    if probs is not None:
        has_rank(2, 2, probsOptional=probs)
        require(probs.numel == rows.numel, f"{probs.shape} probs, but {rows.numel} sorted indices")
    k = 1 if probs is None else probs.shape[1]
    _check_routing(permuted, rows, k, padded)
    require(restore in (None, [1]), f"restoreShapeOptional is {restore}, but must be null")
    return rows.numel // k, permuted.shape[1]


@builtin(
    "aclnnMoeTokenUnpermute",
    "CT permutedTokens, CT sortedIndices, CT probsOptional?, bool paddedMode, "
    "const aclIntArray* restoreShapeOptional?, CT out!",
    generated=True,
)
def unpermute(
    permuted: Value, rows: Value, probs: Value, padded: bool, restore: Value, out: Value
) -> None:
    copies = _gathered(permuted, rows, len(out))
    if probs is not None:
        skipped = (probs == 0) | (rows.reshape(probs.shape) >= len(permuted))
        copies = np.where(skipped[..., None], 0, copies * probs[..., None])
    out[...] = copies.sum(1)


@unpermute.limits
def _(permuted: Value, rows: Value, probs: Value, padded: bool, restore: Value, out: Value) -> None:
    has_shape(_combined_shape(permuted, rows, probs, padded, restore), out=out)
    has_dtype(F3, probsOptional=probs)
    has_dtype(permuted.dtype, out=out)


@builtin(
    "aclnnMoeTokenUnpermuteGrad",
    "CT permutedTokens, CT unpermutedTokensGrad, CT sortedIndices, CT probsOptional?, "
    "bool paddedMode, const aclIntArray* restoreShapeOptional?, CT permutedTokensGradOut!, "
    "CT probsGradOut!",
    generated=True,
    inplace=("permutedTokensGradOut",),  # A row that no index refers to keeps its old value.
)
def unpermute_grad(permuted: Value, grad: Value, rows: Value, probs: Value, *rest: Value) -> None:
    *_, grad_permuted, grad_probs = rest
    copies = _gathered(permuted, rows, len(grad))
    kept = rows < len(permuted)
    require(len(set(rows[kept])) == kept.sum(), "sortedIndices repeats a row, so writes would race")
    scaled = grad[:, None] * (1 if probs is None else probs[..., None])
    grad_permuted[rows[kept]] = scaled.reshape(len(rows), -1)[kept]
    if probs is not None:
        grad_probs[...] = (copies * grad[:, None]).sum(-1)


@unpermute_grad.limits
def _(permuted: Value, grad: Value, rows: Value, probs: Value, *rest: Value) -> None:
    padded, restore, grad_permuted, grad_probs = rest
    has_shape(_combined_shape(permuted, rows, probs, padded, restore), unpermutedTokensGrad=grad)
    has_dtype(permuted.dtype, unpermutedTokensGrad=grad, probsOptional=probs)
    are_like(permuted, permutedTokensGradOut=grad_permuted)
    if probs is not None:
        are_like(probs, probsGradOut=grad_probs)
