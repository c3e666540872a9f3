"""Flash attention on a packed batch, and its gradient. Each sequence goes to the dense doubles."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from unified_ops.testing.simulator.declaration import Operator, require
from unified_ops.testing.simulator.operators import attention as dense
from unified_ops.testing.simulator.operators._rules import Value, builtin, has_rank, has_shape

LIBRARY = dense.LIBRARY
_BY_TOKEN = "same_as_input"
_MASKS = "CT dropMaskOptional?, CT paddingMaskOptional?, CT attenMaskOptional?"
_ATTRIBUTES = (
    "CI prefixOptional?, CI actualSeqQLenOptional, CI actualSeqKvLenOptional, double scaleValue, "
    "double keepProb, int64_t preTokens, int64_t nextTokens, int64_t headNum, char* inputLayout, "
    "int64_t innerPrecise, int64_t sparseMode"
)
_FORWARD = f"CT query, CT key, CT value, CT realShiftOptional?, {_MASKS}, {_ATTRIBUTES}"
_OUTPUTS = "CT softmaxMaxOut!, CT softmaxSumOut!, CT softmaxOutOut!?, CT attentionOutOut!"
_BACKWARD = (
    f"CT query, CT keyIn, CT value, CT dy, CT pseShiftOptional?, {_MASKS}, CT softmaxMaxOptional, "
    f"CT softmaxSumOptional, CT softmaxInOptional?, CT attentionInOptional, {_ATTRIBUTES}, "
    "CT dqOut!, CT dkOut!, CT dvOut!, CT dpseOut!?"
)
# The packed tensors, by their C names.
_BY_QUERY = "query", "dy", "attentionOutOut", "attentionInOptional", "dqOut"
_BY_KEY = "key", "keyIn", "value", "dkOut", "dvOut"
_STATISTICS = "softmaxMaxOut", "softmaxSumOut", "softmaxMaxOptional", "softmaxSumOptional"


def _sequences(call: SimpleNamespace) -> Iterator[tuple[slice, slice]]:
    """The queries and the keys of each sequence that is not empty."""
    lists = call.actualSeqQLenOptional, call.actualSeqKvLenOptional
    for queries, keys in zip(*(itertools.pairwise([0, *each]) for each in lists), strict=True):
        if queries[0] != queries[1] or keys[0] != keys[1]:
            yield slice(*queries), slice(*keys)


def _dense_arguments(first: Operator, named: dict[str, Value]) -> list[Value]:
    return [{**named, "inputLayout": "BSND"}[each.name] for each in first.parameters]


def _check(first: Operator, named: dict[str, Value], layout: str) -> None:
    call = SimpleNamespace(**named)
    require(call.inputLayout == "TND", f"inputLayout is {call.inputLayout!r}, not 'TND'")
    require(layout in ("", _BY_TOKEN), f"the layout of the statistics is {layout!r}")
    bias = named.get("realShiftOptional") or named.get("pseShiftOptional")
    require(bias is None and call.keepProb == 1, "a bias and dropout are not simulated")
    packed = {name: named[name] for name in (*_BY_QUERY, *_BY_KEY) if name in named}
    has_rank(3, 3, **packed)
    require("dy" not in named or call.query.shape[2] <= 512, "the width is above 512")
    lists = call.actualSeqQLenOptional, call.actualSeqKvLenOptional
    require(1 <= len(lists[0]) == len(lists[1]) <= 2048, f"the lengths are {lists}")
    for name, tensor in packed.items():
        ends = lists[name in _BY_KEY]
        rises = sorted(ends) == list(ends) and ends[0] >= 0
        require(rises and ends[-1] == tensor.shape[0], f"{ends} are no running totals of {name}")
    statistics = {name: named[name] for name in _STATISTICS if name in named}
    has_shape((*call.query.shape[:2], 8), **statistics)
    for queries, keys in _sequences(call):
        counts = queries.stop - queries.start, keys.stop - keys.start
        require(min(counts) > 0, "a sequence with only queries or only keys is not simulated")
        is_masked = call.attenMaskOptional is not None and call.sparseMode == 3
        require(not is_masked or counts[0] <= counts[1], "sparseMode 3 has more queries than keys")
        shapes = {n: (1, counts[n in _BY_KEY], *x.shape[1:]) for n, x in packed.items()}
        shapes |= dict.fromkeys(statistics, (1, call.query.shape[1], counts[0], 8))
        one = {name: replace(named[name], shape=shape) for name, shape in shapes.items()}
        assert first.check is not None
        first.check(*_dense_arguments(first, named | one))


def _statistic(whole: np.ndarray, queries: slice, layout: str) -> np.ndarray:
    """One sequence's part, as a view of shape [1, heads, queries, 8]."""
    part = whole[None, queries]
    if layout == _BY_TOKEN:
        return part.swapaxes(1, 2)
    # Whatever its shape says, the tensor then holds a block of [heads, queries, 8] for each.
    return part.reshape(1, whole.shape[1], -1, 8)


def _run(first: Operator, named: dict[str, Value], layout: str) -> None:
    for queries, keys in _sequences(SimpleNamespace(**named)):
        one = {name: named[name][None, queries] for name in _BY_QUERY if name in named}
        one |= {name: named[name][None, keys] for name in _BY_KEY if name in named}
        one |= {n: _statistic(named[n], queries, layout) for n in _STATISTICS if n in named}
        first.maths(*_dense_arguments(first, named | one))


def _packed(first: Operator, name: str, text: str) -> Operator:
    def by_name(given: tuple[Value, ...]) -> tuple[dict[str, Value], str]:
        named = {each.name: value for each, value in zip(operator.parameters, given, strict=True)}
        return named, named.get("softmaxOutLayout") or named.get("softmaxInLayout") or ""

    define = builtin(name, text, empty=first.empty, workspace=first.workspace)
    operator = define(lambda *given: _run(first, *by_name(given)))
    operator.limits(lambda *given: _check(first, *by_name(given)))
    return operator


operators = [
    _packed(dense.flash_attention, "aclnnFlashAttentionVarLenScore", f"{_FORWARD}, {_OUTPUTS}"),
    _packed(
        dense.flash_attention,
        "aclnnFlashAttentionVarLenScoreV4",
        f"{_FORWARD}, char* softmaxOutLayout?, {_OUTPUTS}",
    ),
    _packed(dense.flash_attention_grad, "aclnnFlashAttentionUnpaddingScoreGrad", _BACKWARD),
    _packed(
        dense.flash_attention_grad,
        "aclnnFlashAttentionUnpaddingScoreGradV4",
        f"{_BACKWARD}, char* softmaxInLayout?",
    ),
]
