"""Fused attention for inference, over a paged cache."""

from __future__ import annotations

import os
import re
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from unified_ops.testing.simulator.declaration import require
from unified_ops.testing.simulator.operators._rules import (
    Value,
    are_like,
    builtin,
    has_dtype,
    has_rank,
    has_shape,
)

LIBRARY = "libopapi_transformer.so"
_PARAMETERS = (
    "CT query, CL key, CL value, CT pseShiftOptional?, CT attenMaskOptional?, "
    "CI actualSeqLengthsOptional?, CI actualSeqLengthsKvOptional?, CT deqScale1Optional?, "
    "CT quantScale1Optional?, CT deqScale2Optional?, CT quantScale2Optional?, "
    "CT quantOffset2Optional?, CT antiquantScaleOptional?, CT antiquantOffsetOptional?, "
    "CT blockTableOptional?, CT queryPaddingSizeOptional?, CT kvPaddingSizeOptional?, "
    "CT keyAntiquantScaleOptional?, CT keyAntiquantOffsetOptional?, "
    "CT valueAntiquantScaleOptional?, CT valueAntiquantOffsetOptional?, "
    "CT keySharedPrefixOptional?, CT valueSharedPrefixOptional?, "
    "CI actualSharedPrefixLenOptional?, CT queryRopeOptional?, CT keyRopeOptional?, "
    "CT keyRopeAntiquantScaleOptional?, int64_t numHeads, double scaleValue, int64_t preTokens, "
    "int64_t nextTokens, char* inputLayout, int64_t numKeyValueHeads, int64_t sparseMode, "
    "int64_t innerPrecise, int64_t blockSize, int64_t antiquantMode, bool softmaxLseFlag, "
    "int64_t keyAntiquantMode, int64_t valueAntiquantMode, CT attentionOut!, CT softmaxLse!?"
)
_NAMES = [each.split()[1].rstrip("!?") for each in _PARAMETERS.split(",")]
_SIMULATED = ("attenMask", "actualSeqLengths", "actualSeqLengthsKv", "blockTable")
_FULL, _CAUSAL, _BAND = 0, 3, 4
_FIXED_MASK = (2048, 2048)


def _named(values: tuple[Value, ...]) -> SimpleNamespace:
    names = (name.removesuffix("Optional") for name in _NAMES)
    return SimpleNamespace(**dict(zip(names, values, strict=True)))


def _release() -> tuple[int, ...]:
    text = Path(os.environ["ASCEND_OPP_PATH"], "version.info").read_text()
    return tuple(map(int, re.findall(r"\d+", text)[:2]))


def _is_decoding(call: SimpleNamespace) -> bool:
    return bool(call.inputLayout == "BSH" and call.query.shape[1] == 1)


def _query_counts(call: SimpleNamespace) -> list[int]:
    if call.inputLayout == "TND":
        return [end - begin for begin, end in pairwise([0, *call.actualSeqLengths])]
    if _is_decoding(call) or not call.actualSeqLengths:
        return [call.query.shape[1]] * call.query.shape[0]
    return list(call.actualSeqLengths)


def _hidden(call: SimpleNamespace, sequence: int, queries: int, keys: int) -> Value:
    if call.attenMask is None:
        return False
    if _is_decoding(call):  # Decoding ignores the sparse mode and the window.
        return call.attenMask[sequence, 0, :, :keys] != 0
    require(np.array_equal(call.attenMask != 0, ~np.tri(2048, dtype=bool)), "not the fixed mask")
    ahead = np.arange(keys) - np.arange(keys - queries, keys)[:, None]
    if call.sparseMode == _CAUSAL:
        return ahead > 0
    return (ahead > call.nextTokens) | (-ahead > call.preTokens)


@builtin(
    "aclnnFusedInferAttentionScoreV3",
    _PARAMETERS,
    generated=True,
    empty=("softmaxLse",),
)
def fused_attention(*values: Value) -> None:
    call = _named(values)
    heads, key_heads = call.numHeads, call.numKeyValueHeads or call.numHeads
    width, is_packed = call.key[0].shape[2] // key_heads, call.inputLayout == "TND"
    q, out = (each.reshape(-1, heads, width) for each in (call.query, call.attentionOut))
    out[...], end = 0, 0
    for sequence, queries in enumerate(_query_counts(call)):
        begin = end if is_packed else sequence * call.query.shape[1]
        end, keys = begin + queries, call.actualSeqLengthsKv[sequence]
        blocks = call.blockTable[sequence, : -(-keys // call.blockSize)]
        require(np.all((blocks >= 0) & (blocks < len(call.key[0]))), f"{blocks} are not all blocks")
        k, v = (
            cache[0][blocks].reshape(-1, key_heads, width)[:keys].repeat(heads // key_heads, 1)
            for cache in (call.key, call.value)
        )
        scores = np.einsum("qhd,khd->hqk", q[begin:end], k) * call.scaleValue
        scores = np.where(_hidden(call, sequence, queries, keys), -np.inf, scores)
        top = scores.max(2, keepdims=True, initial=-np.inf)
        blind = top == -np.inf
        weights = np.exp(scores - np.where(blind, 0, top))
        total = np.where(blind, 1, weights.sum(2, keepdims=True))
        out[begin:end] = np.einsum("hqk,khd->qhd", weights / total, v)
        # CANN's documents say only "inf" for a row with no keys. Use +inf, which is the harder one
        # for callers to handle.
        lse = np.where(blind, np.inf, top + np.log(total))
        if call.softmaxLseFlag and is_packed:
            call.softmaxLse[begin:end] = lse.swapaxes(0, 1)
        elif call.softmaxLseFlag:
            call.softmaxLse[sequence, :, :queries] = lse


@fused_attention.limits
def _(*values: Value) -> None:
    call = _named(values)
    for name, value in zip(_NAMES, values, strict=True):
        is_option = name.endswith("Optional") and name.removesuffix("Optional") not in _SIMULATED
        require(not is_option or not value, f"{name} is not simulated")
    modes = call.innerPrecise, call.antiquantMode, call.keyAntiquantMode, call.valueAntiquantMode
    require(not any(modes), "innerPrecise and the antiquant modes are simulated only as 0")
    require(call.inputLayout in ("BSH", "TND"), f"{call.inputLayout} is not simulated")
    has_dtype(("float16", "bfloat16"), query=call.query)
    has_rank(3, 3, query=call.query)
    are_like(call.query, attentionOut=call.attentionOut)
    width = _check_caches(call)
    first, second, _ = call.query.shape
    if call.inputLayout == "TND":
        _check_ragged(call, width)
    else:
        has_shape((first, second, call.numHeads * width), query=call.query)
    counts = _query_counts(call)
    _check_table(call, len(counts))
    if _is_decoding(call):
        _check_decoding(call)
    else:
        _check_prefill(call, counts, width)
    if call.softmaxLseFlag:
        require(call.softmaxLse is not None, "softmaxLseFlag is set, but softmaxLse is null")
        has_dtype("float32", softmaxLse=call.softmaxLse)
        rows = (first, second) if call.inputLayout == "TND" else (first, call.numHeads, second)
        has_shape((*rows, 1), softmaxLse=call.softmaxLse)


def _check_caches(call: SimpleNamespace) -> int:
    """Returns the width of a head."""
    heads, key_heads = call.numHeads, call.numKeyValueHeads or call.numHeads
    require(len(call.key) == len(call.value) == 1, "key and value must each list one tensor")
    (key,), (value,) = call.key, call.value
    has_dtype(call.query.dtype, key=key)
    has_rank(3, 3, key=key)
    are_like(key, value=value)
    require(key.dense and value.dense, "a strided cache would be copied whole")
    require(
        key.shape[1] == call.blockSize <= 512, f"blockSize is {call.blockSize}, for {key.shape}"
    )
    require(0 < heads <= 256, f"numHeads is {heads}, but must be 1 to 256")
    require(heads % key_heads == 0 and heads <= 64 * key_heads, f"{heads} over {key_heads} heads")
    width, rest = divmod(key.shape[2], key_heads)
    require(not rest and width <= 512 and key.shape[2] <= 65535, f"key has shape {key.shape}")
    return int(width)


def _check_table(call: SimpleNamespace, sequences: int) -> None:
    table, lengths = call.blockTable, call.actualSeqLengthsKv or ()
    require(table is not None, "only a paged cache is simulated")
    has_dtype("int32", blockTable=table)
    has_rank(2, 2, blockTable=table)
    require(table.shape[0] == len(lengths) == sequences, "each sequence needs blocks and a length")
    require(min(lengths) >= 0, f"actualSeqLengthsKv is {lengths}")
    needed = [-(-length // call.blockSize) for length in lengths]
    require(max(needed) <= table.shape[1], f"blockTable is too narrow for {max(lengths)} keys")
    require(sum(needed) <= call.key[0].shape[0], f"the cache has fewer than {sum(needed)} blocks")


def _check_decoding(call: SimpleNamespace) -> None:
    require(call.blockSize % 16 == 0, f"blockSize is {call.blockSize}, no multiple of 16")
    require(max(call.actualSeqLengthsKv) <= 262144, "a sequence has more than 262144 keys")
    if (mask := call.attenMask) is not None:
        sequences, blocks = call.blockTable.shape
        has_dtype(("bool", "int8", "uint8"), attenMask=mask)
        has_shape((sequences, 1, 1, max(mask.shape[-1], blocks * call.blockSize)), attenMask=mask)


def _check_prefill(call: SimpleNamespace, counts: list[int], width: int) -> None:
    require(call.blockSize % 128 == 0, f"blockSize is {call.blockSize}, no multiple of 128")
    require(width % 16 == 0, f"the width is {width}, no multiple of 16")
    most = call.query.shape[1 if call.inputLayout == "BSH" else 0]
    require(all(0 <= count <= most for count in counts), f"the query lengths are {counts}")
    if call.attenMask is None:
        require(call.sparseMode == _FULL, f"sparseMode {call.sparseMode} needs a mask")
        return
    require(call.sparseMode in (_CAUSAL, _BAND), "a mask is simulated only in sparseMode 3 and 4")
    has_dtype(("bool", "int8", "uint8"), attenMask=call.attenMask)
    has_shape(_FIXED_MASK, attenMask=call.attenMask)
    if call.inputLayout == "TND":
        lengths = zip(counts, call.actualSeqLengthsKv, strict=True)
        require(all(queries <= keys for queries, keys in lengths), "more queries than keys")


def _check_ragged(call: SimpleNamespace, width: int) -> None:
    totals = call.actualSeqLengths or []
    require(_release() >= (8, 3), "before 8.3.RC1, TND takes no paged cache")
    require(call.blockSize == width == 128, "TND takes only a blockSize and a width of 128")
    require(0 < len(totals) <= 4096, "TND needs 1 to 4096 running totals of queries")
    has_shape((totals[-1], call.numHeads, width), query=call.query)
