"""Fused attention for inference, and flash attention over packed sequences."""

from itertools import pairwise

import numpy as np

from unified_ops.testing.simulator import Simulator, require

from ._declaring import Call, declare, not_simulated

_CAUSAL, _BAND = 3, 4


def _sequences(x: np.ndarray, layout: str, heads: int, lengths: list | None) -> list[np.ndarray]:
    """Views of `x`, each [heads, tokens, width]. Lengths along T are running totals."""
    if "H" in layout:
        x, layout = x.reshape(*x.shape[:2], heads, -1), "BSND"
    if "T" in layout:
        require(lengths, "a layout with T needs the sequences' lengths")
        x = np.einsum(f"{layout}->NTD", x)
        require(min(np.diff([0, *lengths, x.shape[1]])) >= 0, f"{lengths} are no running totals")
        return [x[:, start:end] for start, end in pairwise([0, *lengths])]
    x = np.einsum(f"{layout}->BNSD", x)
    return [x[index, :, : lengths[index] if lengths else None] for index in range(len(x))]


def _from_pages(cache: np.ndarray, heads: int, call: Call) -> list[np.ndarray]:
    if cache.ndim == 3:
        cache = cache.reshape(*cache.shape[:2], heads, -1).swapaxes(1, 2)
    elif cache.ndim == 5:
        cache = cache.swapaxes(2, 3).reshape(*cache.shape[:2], cache.shape[3], -1)
    require(cache.shape[2] == call.blockSize, f"blocks of {cache.shape[2]} are not of blockSize")
    require(len(call.kvLengths or ()) == len(call.blockTable), "each sequence needs its length")
    found = []
    for blocks, length in zip(call.blockTable, call.kvLengths, strict=True):
        require(length <= len(blocks) * call.blockSize, f"the blocks do not hold {length} keys")
        used = cache[blocks[: -(-length // call.blockSize)]]
        found.append(used.swapaxes(0, 1).reshape(heads, -1, cache.shape[3])[:, :length])
    return found


def _hidden(call: Call, sequence: int, queries: int, keys: int) -> np.ndarray:
    """With no mask nothing is hidden. Two modes take a fixed mask, aligned at the last key."""
    if call.attenMask is None:
        return np.zeros((queries, keys), bool)
    if call.attenMask.shape[1:3] == (1, 1):  # In decoding, each sequence has a row of its own.
        return call.attenMask[sequence, 0, :, :keys] != 0
    require(call.sparseMode in (_CAUSAL, _BAND), "a mask is simulated only in sparseMode 3 and 4")
    require(call.attenMask.shape[-2:] == (2048, 2048), "the mask must be 2048 x 2048")
    ahead = np.arange(keys) - np.arange(keys - queries, keys)[:, None]
    if call.sparseMode == _CAUSAL:
        return ahead > 0
    return (ahead > call.nextTokens) | (-ahead > call.preTokens)


def _attend(
    call: Call,
    sequence: int,
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    sink: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One sequence's attention, and the maximum and the sum of its softmax."""
    k, v = (np.repeat(each, len(q) // len(each), 0) for each in (k, v))
    scores = q @ k.swapaxes(1, 2) * call.scaleValue
    scores = np.where(_hidden(call, sequence, q.shape[1], k.shape[1]), -np.inf, scores)
    top = scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.nan_to_num(np.exp(scores - top))
    total = weights.sum(-1, keepdims=True)
    total = total if sink is None else total + np.exp(sink[:, None, None] - top)
    return np.nan_to_num(weights @ v / total), top, total


def _fused(call: Call) -> None:
    not_simulated(
        call,
        "pseShift deqScale1 quantScale1 deqScale2 quantScale2 quantOffset2 antiquantScale "
        "antiquantOffset queryPaddingSize kvPaddingSize keyAntiquantOffset valueAntiquantOffset "
        "keySharedPrefix valueSharedPrefix keyRopeAntiquantScale dequantScaleQuery",
    )
    require(call.keyAntiquantMode == call.valueAntiquantMode == 0, "only mode 0 is simulated")
    layout, _, out_layout = call.inputLayout.partition("_")
    heads, key_heads = call.numHeads, call.numKeyValueHeads or call.numHeads

    def of_query(x: np.ndarray, layout: str = layout) -> list[np.ndarray]:
        return _sequences(x, layout, heads, call.queryLengths)

    def of_key(x: np.ndarray, scale: np.ndarray | None = None) -> list[np.ndarray]:
        paged = call.blockTable is not None
        found = (
            _from_pages(x, key_heads, call)
            if paged
            else _sequences(x, layout, key_heads, call.kvLengths)
        )
        return (
            found if scale is None else [each * scale.reshape(key_heads, 1, -1) for each in found]
        )

    queries, keys = of_query(call.query), of_key(call.key[0], call.keyAntiquantScale)
    if call.queryRope is not None:
        queries = [np.dstack(pair) for pair in zip(queries, of_query(call.queryRope), strict=True)]
        keys = [np.dstack(pair) for pair in zip(keys, of_key(call.keyRope), strict=True)]
    values = of_key(call.value[0], call.valueAntiquantScale)
    call.attentionOut[...] = 0
    outs = of_query(call.attentionOut, out_layout or layout)
    for index, operands in enumerate(zip(queries, keys, values, strict=True)):
        outs[index][...], top, total = _attend(call, index, *operands, getattr(call, "sink", None))
        if call.softmaxLseFlag:
            lse = of_query(call.softmaxLse, "TND" if "T" in layout else "BNSD")
            lse[index][...] = np.where(total > 0, top + np.log(total), np.inf)


def _packed(call: Call) -> None:
    not_simulated(call, "realShift dropMask paddingMask")
    require(call.inputLayout == "TND" and call.keepProb == 1, "only TND, with no dropout")
    queries, outs = (_sequences(x, "TND", 0, call.queryLengths) for x in (call.query, call.out))
    keys, values = (_sequences(x, "TND", 0, call.kvLengths) for x in (call.key, call.value))
    for index, (start, end) in enumerate(pairwise([0, *call.queryLengths])):
        outs[index][...], *statistics = _attend(
            call, index, queries[index], keys[index], values[index]
        )
        # Whatever their shape says, each sequence has a block of [heads, tokens, 8] in them.
        for whole, part in zip((call.softmaxMax, call.softmaxSum), statistics, strict=True):
            whole[start:end] = part.reshape(end - start, call.headNum, 1)


def add_to(simulator: Simulator) -> None:
    # Version 3 replaces the simulator's own, which takes only a paged cache in two layouts.
    fourth = "In dequantScaleQuery?, In sink?, ", "int64_t queryQuantMode, "
    fifth = f"{fourth[0]}Ints qStartIdx?, Ints kvStartIdx?, ", f"{fourth[1]}int64_t pseType, "
    for version, (inputs, attributes) in {3: ("", ""), 4: fourth, 5: fifth}.items():
        declare(
            simulator,
            f"aclnnFusedInferAttentionScoreV{version}",
            "In query, Ins key, Ins value, In pseShift?, In attenMask?, Ints queryLengths?, "
            "Ints kvLengths?, In deqScale1?, In quantScale1?, In deqScale2?, In quantScale2?, "
            "In quantOffset2?, In antiquantScale?, In antiquantOffset?, In blockTable?, "
            "In queryPaddingSize?, In kvPaddingSize?, In keyAntiquantScale?, "
            "In keyAntiquantOffset?, In valueAntiquantScale?, In valueAntiquantOffset?, "
            "In keySharedPrefix?, In valueSharedPrefix?, Ints actualSharedPrefixLen?, "
            f"In queryRope?, In keyRope?, In keyRopeAntiquantScale?, {inputs}int64_t numHeads, "
            "double scaleValue, int64_t preTokens, int64_t nextTokens, char* inputLayout, "
            "int64_t numKeyValueHeads, int64_t sparseMode, int64_t innerPrecise, "
            "int64_t blockSize, int64_t antiquantMode, bool softmaxLseFlag, "
            f"int64_t keyAntiquantMode, int64_t valueAntiquantMode, {attributes}"
            "Out attentionOut, Out softmaxLse?",
            _fused,
            empty=("softmaxLse",),
        )
    declare(
        simulator,
        "aclnnFlashAttentionVarLenScore",
        "In query, In key, In value, In realShift?, In dropMask?, In paddingMask?, In attenMask?, "
        "Ints prefix?, Ints queryLengths, Ints kvLengths, double scaleValue, double keepProb, "
        "int64_t preTokens, int64_t nextTokens, int64_t headNum, char* inputLayout, "
        "int64_t innerPrecise, int64_t sparseMode, Out softmaxMax, Out softmaxSum, "
        "Out softmaxOut?, Out out",
        _packed,
        empty=("softmaxOut",),
    )


def add_packed_on_950(simulator: Simulator) -> None:
    """The plugin's hook leaves this out, since it hides the simulator's own, which takes BNSD."""
    declare(
        simulator,
        "aclnnFlashAttentionScoreV4",
        "In query, In key, In value, In realShift?, In dropMask?, In paddingMask?, In attenMask?, "
        "In queryRope?, In keyRope?, In dScaleQ?, In dScaleK?, In dScaleV?, In sink?, "
        "Ints prefix?, Ints queryLengths, Ints kvLengths, Ints qStartIdx?, Ints kvStartIdx?, "
        "double scaleValue, double keepProb, int64_t preTokens, int64_t nextTokens, "
        "int64_t headNum, char* inputLayout, int64_t innerPrecise, int64_t sparseMode, "
        "int64_t outDtype, int64_t pseType, char* softmaxOutLayout?, int64_t seed, int64_t offset, "
        "Out softmaxMax, Out softmaxSum, Out softmaxOut?, Out out",
        _packed,
        empty=("softmaxOut",),
    )
