"""Writing to and reading from paged caches."""

import numpy as np

from unified_ops.testing.simulator import Simulator, require

from ._declaring import Call, declare, not_simulated
from .rotary import interleave_rope


def _store(cache: np.ndarray, slots: np.ndarray, rows: np.ndarray, tiled: bool) -> None:
    """A tiled cache is [blocks, ..., block size, piece], and another [blocks, block size, ...]."""
    block_size = cache.shape[-2 if tiled else 1]
    used = slots[slots >= 0]
    require(np.all(used < len(cache) * block_size), f"a slot of {used} is outside the cache")
    require(len(set(used)) == len(used), "a slot is repeated, so writes would race")
    by_slot = np.moveaxis(cache, -2, 1) if tiled else cache
    by_slot[np.divmod(used, block_size)] = rows[slots >= 0].reshape(-1, *by_slot.shape[2:])


def _scatter(call: Call) -> None:
    not_simulated(call, "compressLensOptional compressSeqOffsetOptional seqLensOptional")
    require(call.scatterModeOptional in (None, "None"), "a scatterMode is not simulated")
    tiled = call.cacheModeOptional == "PA_NZ"
    _store(call.keyCacheRef, call.slotMapping, call.key, tiled)
    _store(call.valueCacheRef, call.slotMapping, call.value, tiled)


def _gather(call: Call) -> None:
    require(call.cacheMode == "Norm", f"the cacheMode {call.cacheMode} is not simulated")
    lengths = np.diff(call.seqLens) if call.isSeqLensCumsum else call.seqLens
    require(lengths.sum() <= len(call.keyRef), f"keyRef cannot hold the lengths {lengths}")
    block_size, row = call.keyCache.shape[1], 0
    for sequence, length in enumerate(lengths):
        first = 0 if call.seqOffset is None else call.seqOffset[sequence] // block_size
        blocks, places = np.divmod(np.arange(length), block_size)
        blocks = call.blockTables[sequence, first + blocks]
        call.keyRef[row : row + length] = call.keyCache[blocks, places]
        call.valueRef[row : row + length] = call.valueCache[blocks, places]
        row += length


def _norm_rope_cache(call: Call) -> None:
    not_simulated(call, "kRopeOffset cKvOffset")
    latent, rest = np.split(call.kv, [len(call.gamma)], -1)
    normed = latent / np.sqrt(np.mean(latent**2, -1, keepdims=True) + call.epsilon) * call.gamma
    rotated = interleave_rope(rest, call.cos, call.sin)
    if call.isOutputKv:
        call.kRopeOut[...], call.cKvOut[...] = rotated, normed
    parts = (call.kCacheRef, rotated, call.kRopeScale), (call.ckvCacheRef, normed, call.cKvScale)
    for cache, rows, scale in parts:
        rows = rows if scale is None else rows * scale
        rows = np.rint(rows).clip(-128, 127) if cache.dtype == np.int8 else rows
        if call.cacheMode == "Norm":
            for sequence, places in enumerate(call.index):
                cache[sequence, 0, places[places >= 0]] = rows[sequence, 0, places >= 0]
            continue
        tiled = call.cacheMode == "PA_NZ"
        piece = 16 if scale is None else 32
        cache = cache.reshape(len(cache), -1, cache.shape[1], piece) if tiled else cache
        _store(cache, call.index, rows.reshape(len(call.index), -1), tiled)


def add_to(simulator: Simulator) -> None:
    # It replaces the simulator's own, which lacks the mode PA_NZ.
    declare(
        simulator,
        "aclnnScatterPaKvCache",
        "In key, Out keyCacheRef, In slotMapping, In value, Out valueCacheRef, "
        "In compressLensOptional?, In compressSeqOffsetOptional?, In seqLensOptional?, "
        "char* cacheModeOptional?, char* scatterModeOptional?, Ints stridesOptional?, "
        "Ints offsetsOptional?",
        _scatter,
        inplace=("keyCacheRef", "valueCacheRef"),
        strided=("keyCacheRef", "valueCacheRef"),
    )
    declare(
        simulator,
        "aclnnGatherPaKvCache",
        "In keyCache, In valueCache, In blockTables, In seqLens, Out keyRef, Out valueRef, "
        "In seqOffset?, char* cacheMode, bool isSeqLensCumsum",
        _gather,
        inplace=("keyRef", "valueRef"),
    )
    declare(
        simulator,
        "aclnnKvRmsNormRopeCache",
        "In kv, In gamma, In cos, In sin, In index, Out kCacheRef, Out ckvCacheRef, "
        "In kRopeScale?, In cKvScale?, In kRopeOffset?, In cKvOffset?, double epsilon, "
        "char* cacheMode, bool isOutputKv, Out kRopeOut, Out cKvOut",
        _norm_rope_cache,
        inplace=("kCacheRef", "ckvCacheRef"),
    )
