"""The ACLNN kernel of `paged_attention`, which has three ways to call one function.

Where it can, it only passes `seqlens_k` on, so that new lengths make no new plan.
"""

import functools
import itertools
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace

import unified_ops as uo
from unified_ops.typing import Calls, Device, Operand, Parameters

from .._ascend import a2_or_later, ascend_950_or_later, cast
from ._lengths import check_bounds, check_lengths
from ._shared import BAND, CAUSAL_FROM_THE_END, FULL, NO_WINDOW, causal_mask, scale_for

_FUSED = "aclnnFusedInferAttentionScoreV3"
_HELPERS = (
    "aclnnCast",
    "aclnnEqScalar",
    "aclnnInplaceMaskedFillScalar",
    "aclnnInplaceFillScalar",
    "aclnnArange",
    "aclnnLtTensor",
    "aclnnSlice",
    "aclnnPermute",
    "aclnnCat",
)
# The only block size and width that every release's ragged form is documented to take.
_RAGGED_SIZE, _MOST_RAGGED_SEQUENCES = 128, 4096
_MOST_DECODED_KEYS = 262144
_INFINITY = float("inf")

require, scalar, scratch, view = uo.Aclnn.require, uo.Aclnn.scalar, uo.Aclnn.scratch, uo.Aclnn.view


@dataclass(frozen=True)
class _Batch:
    """Some sequences of a call, and their results."""

    q: Operand
    key_cache: Operand
    value_cache: Operand
    table: Operand
    lengths: Sequence[int]
    causal: bool
    window_left: int
    scale: float
    out: Operand
    lse: Operand


def _fused(
    batch: _Batch,
    layout: str,
    lse: Operand,
    *,
    totals: Sequence[int] | None = None,
    mask: Operand | None = None,
    mode: int = FULL,
) -> tuple[str, Parameters]:
    blocks, block_size, key_heads, width = batch.key_cache.shape
    tokens, heads, _ = batch.q.shape
    sequences = batch.table.shape[0]
    shape = batch.q.shape if layout == "TND" else (sequences, tokens // sequences, heads * width)
    keys, values = (
        [view(cache, (blocks, block_size, key_heads * width))]
        for cache in (batch.key_cache, batch.value_cache)
    )
    before = min(batch.window_left, NO_WINDOW) if mode == BAND else NO_WINDOW
    after = 0 if mode == BAND and batch.causal else NO_WINDOW
    return _FUSED, (
        *(view(batch.q, shape), keys, values, None, mask, totals, batch.lengths),
        *(*(None,) * 7, batch.table, *(None,) * 12),
        *(heads, batch.scale, before, after, layout, key_heads, mode, 0, block_size),
        *(0, True, 0, 0, view(batch.out, shape), lse),
    )


def _masking(batch: _Batch) -> tuple[Operand | None, int]:
    """The mask and the mode for more than one query."""
    if batch.window_left >= 0:
        return causal_mask(), BAND
    return (causal_mask(), CAUSAL_FROM_THE_END) if batch.causal else (None, FULL)


def _check_lengths(batch: _Batch) -> None:
    """Call this only where the plan depends on the lengths anyway. ACLNN checks them too."""
    blocks, block_size = batch.key_cache.shape[:2]
    check_lengths(batch.lengths, batch.table.shape[1], block_size)
    require(
        sum(-(-keys // block_size) for keys in batch.lengths) <= blocks,
        "ACLNN takes no more blocks, counting shared ones each time, than the caches have",
    )


def _before_the_window(batch: _Batch) -> Generator[tuple[str, Parameters], None, Operand | None]:
    """For `yield from`: a mask for decoding, where ACLNN ignores its own window."""
    if batch.window_left < 0:
        return None
    _check_lengths(batch)
    firsts = [max(length - 1 - batch.window_left, 0) for length in batch.lengths]
    if not any(firsts):
        return None
    count, keys = len(firsts), batch.table.shape[1] * batch.key_cache.shape[1]
    starts, positions = scratch((count, 1, 1, 1), "int32"), scratch((keys,), "int32")
    # No function copies a list to the device, so each fill covers fewer sequences than the last.
    for end in range(count, 0, -1):
        if end == count or firsts[end - 1] != firsts[end]:
            yield "aclnnInplaceFillScalar", (view(starts, (end,), (1,)), scalar(firsts[end - 1]))
    hidden = scratch((count, 1, 1, keys), "bool")
    yield "aclnnArange", (scalar(0), scalar(keys), scalar(1), positions)
    yield "aclnnLtTensor", (positions, starts, hidden)
    return hidden


def _decode(batch: _Batch) -> Calls:
    """One query for each sequence."""
    block_size = batch.key_cache.shape[1]
    require(block_size % 16 == 0, "ACLNN takes blocks of a multiple of 16 keys")
    if batch.table.shape[1] * block_size > _MOST_DECODED_KEYS:
        require(max(batch.lengths) <= _MOST_DECODED_KEYS, "ACLNN decodes at most 262144 keys")
    hidden = yield from _before_the_window(batch)
    yield _fused(batch, "BSH", view(batch.lse, (*batch.lse.shape, 1, 1)), mask=hidden)


def _evenly(batch: _Batch) -> Calls:
    """Every sequence has as many queries."""
    (tokens, heads, width), sequences = batch.q.shape, batch.table.shape[0]
    queries = tokens // sequences
    if queries == 1:
        yield from _decode(batch)
        return
    require(
        batch.key_cache.shape[1] % 128 == 0 and width % 16 == 0,
        "with several queries in a sequence, ACLNN takes blocks of a multiple of 128 keys, and a "
        "width that is a multiple of 16",
    )
    mask, mode = _masking(batch)
    by_head = scratch((sequences, heads, queries, 1), "float32")
    yield _fused(batch, "BSH", by_head, mask=mask, mode=mode)
    yield "aclnnPermute", (by_head, (0, 2, 1, 3), view(batch.lse, (sequences, queries, heads, 1)))


def _rows(
    tensor: Operand, begin: int, end: int
) -> Generator[tuple[str, Parameters], None, Operand]:
    part = scratch((end - begin, *tensor.shape[1:]), tensor.dtype)
    yield "aclnnSlice", (tensor, 0, begin, end, 1, part)
    return part


def _by_runs(batch: _Batch, bounds: list[int], counts: list[int]) -> Calls:
    """One call for each run of sequences that have as many queries."""
    _check_lengths(batch)
    parts, end = [], 0
    for count, run in itertools.groupby(counts):
        begin, end = end, end + len(list(run))
        if count:
            q = yield from _rows(batch.q, bounds[begin], bounds[end])
            table = yield from _rows(batch.table, begin, end)
            out, lse = scratch(q.shape, q.dtype), scratch(q.shape[:2], "float32")
            lengths = batch.lengths[begin:end]
            parts.append(replace(batch, q=q, table=table, lengths=lengths, out=out, lse=lse))
            yield from _evenly(parts[-1])
    yield "aclnnCat", ([part.out for part in parts], 0, batch.out)
    yield "aclnnCat", ([part.lse for part in parts], 0, batch.lse)


def _check_limits(q: Operand, key_cache: Operand, value_cache: Operand, softcap: float) -> None:
    (_, block_size, key_heads, width), heads = key_cache.shape, q.shape[1]
    require(softcap == 0, "ACLNN has no softcap")
    for name, cache in (("key_cache", key_cache), ("value_cache", value_cache)):
        require(not cache.given_strides, f"'{name}' is not contiguous, and ACLNN would copy it")
    require(value_cache.shape[3] == width <= 512, "ACLNN takes one width, of at most 512")
    require(block_size <= 512, "ACLNN takes blocks of at most 512 keys")
    require(
        heads <= min(256, 64 * key_heads) and key_heads * width <= 65535,
        "ACLNN takes at most 256 heads, 64 for each key head, and 65535 elements for a token",
    )


def _calls(
    is_ragged_known: bool,
    q: Operand,
    key_cache: Operand,
    value_cache: Operand,
    block_table: Operand,
    cu_seqlens_q: Sequence[int],
    seqlens_k: Sequence[int],
    causal: bool,
    window_left: int,
    scale: float | None,
    softcap: float,
    out: Operand,
    lse: Operand,
) -> Calls:
    _check_limits(q, key_cache, value_cache, softcap)
    (_, block_size, _, width), bounds = key_cache.shape, list(cu_seqlens_q)
    check_bounds(bounds, len(seqlens_k), block_table.shape[0], q.shape[0])
    counts = [end - begin for begin, end in itertools.pairwise(bounds)]
    table = yield from cast(block_table, "int32")
    gain = float(scale_for(q, scale))
    batch = _Batch(q, key_cache, value_cache, table, seqlens_k, causal, window_left, gain, out, lse)
    if len(set(counts)) == 1:
        yield from _evenly(batch)
    elif (
        is_ragged_known
        and block_size == width == _RAGGED_SIZE
        and len(counts) <= _MOST_RAGGED_SEQUENCES
        and min(counts) > 0
    ):
        mask, mode = _masking(batch)
        yield _fused(
            batch, "TND", view(lse, (*lse.shape, 1)), totals=bounds[1:], mask=mask, mode=mode
        )
    else:
        yield from _by_runs(batch, bounds, counts)
    # ACLNN may mark a query that sees no key with plus infinity.
    blind = scratch(lse.shape, "bool")
    yield "aclnnEqScalar", (lse, scalar(_INFINITY), blind)
    yield "aclnnInplaceMaskedFillScalar", (lse, blind, scalar(-_INFINITY))


def _kernel(is_ragged_known: bool) -> uo.Aclnn:
    """The kernel for a CANN that takes sequences of any lengths in one call, or for an older."""

    def takes(device: Device, window_left: int) -> bool:
        require(not ascend_950_or_later(device), "the Ascend 950 needs a later version of it")
        first_release = "8.3.RC1" if window_left < 0 else "8.5"
        return a2_or_later(device) and (device.cann >= first_release) == is_ragged_known

    return uo.Aclnn.sequence(
        (_FUSED, *_HELPERS),
        functools.partial(_calls, is_ragged_known),
        dtypes=("float16", "bfloat16"),
        when=takes,
        dense=("block_table",),
        empty="skip",
    )


KERNELS = [_kernel(is_ragged_known=True), _kernel(is_ragged_known=False)]
