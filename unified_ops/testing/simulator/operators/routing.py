"""The later operators for a mixture of experts: gating by groups, and routing that also counts."""

from __future__ import annotations

import numpy as np

from unified_ops.testing.simulator.declaration import require
from unified_ops.testing.simulator.operators._rules import (
    F3,
    Value,
    builtin,
    has_dtype,
    has_rank,
    has_shape,
)

LIBRARY = "libopapi_transformer.so"
_MOST_EXPERTS = 10240


def _softmax(x: np.ndarray) -> np.ndarray:
    odds = np.exp(x - x.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def _top(x: np.ndarray, k: int) -> np.ndarray:
    return np.argsort(-x, axis=-1, kind="stable")[..., :k]


def _check_choices(x: Value, k: int, y: Value, experts: Value) -> None:
    has_dtype(F3, x=x)
    has_dtype(x.dtype, yOut=y)
    has_dtype("int32", expertIdxOut=experts)
    has_shape((*x.shape[:-1], k), yOut=y, expertIdxOut=experts)


@builtin(
    "aclnnMoeGatingTopKSoftmaxV2",
    "CT x, CT finishedOptional?, int64_t k, int64_t renorm, bool outputSoftmaxResultFlag, "
    "CT yOut!, CT expertIdxOut!, CT softmaxResultOutOptional!?",
    generated=True,
    dense=("x",),
    empty=("softmaxResultOutOptional",),
)
def softmax_gating(
    x: Value, finished: Value, k: int, renorm: int, keeps: bool, *out: Value
) -> None:
    y, experts, scores = out
    ranked = x if renorm else _softmax(x)
    experts[...] = _top(ranked, k)
    chosen = np.take_along_axis(ranked, experts, -1)
    y[...] = _softmax(chosen) if renorm else chosen
    if keeps and not renorm:
        scores[...] = ranked
    if finished is not None:
        experts[finished] = x.shape[-1]


@softmax_gating.limits
def _(x: Value, finished: Value, k: int, renorm: int, keeps: bool, *out: Value) -> None:
    y, experts, scores = out
    has_rank(2, 3, x=x)
    _check_choices(x, k, y, experts)
    require(1 <= k <= min(x.shape[-1], 1024), f"k is {k}, with {x.shape[-1]} experts")
    require(renorm in (0, 1), f"renorm is {renorm}")
    has_dtype("bool", finishedOptional=finished)
    has_shape(x.shape[:-1], finishedOptional=finished)
    has_dtype("float32", softmaxResultOutOptional=scores)
    if keeps and not renorm:
        require(scores is not None, "softmaxResultOutOptional is null, though its flag is set")
        has_shape(x.shape, softmaxResultOutOptional=scores)


@builtin(
    "aclnnMoeGatingTopK",
    "CT x, CT biasOptional?, int64_t k, int64_t kGroup, int64_t groupCount, "
    "int64_t groupSelectMode, int64_t renorm, int64_t normType, bool outFlag, "
    "double routedScalingFactor, double eps, CT yOut!, CT expertIdxOut!, CT outOut!",
    generated=True,
)
def group_gating(x: Value, bias: Value, k: int, kept: int, groups: int, *rest: Value) -> None:
    sums_two, _, is_sigmoid, keeps_scores, factor, eps, y, experts, out = rest
    scores = 1 / (1 + np.exp(-x)) if is_sigmoid else _softmax(x)
    keys = (scores if bias is None else scores + bias).reshape(len(x), groups, -1)
    merit = np.sort(keys)[..., -1 - sums_two :].sum(-1)
    is_kept = np.zeros(merit.shape, bool)
    np.put_along_axis(is_kept, _top(merit, kept), True, -1)
    experts[...] = _top(np.where(is_kept[..., None], keys, -np.inf).reshape(x.shape), k)
    chosen = np.take_along_axis(scores, experts, -1)
    y[...] = factor * (chosen / (chosen.sum(-1, keepdims=True) + eps) if is_sigmoid else chosen)
    if keeps_scores:
        out[...] = scores


@group_gating.limits
def _(x: Value, bias: Value, k: int, kept: int, groups: int, *rest: Value) -> None:
    mode, renorm, norm, *_, y, experts, out = rest
    has_rank(2, 2, x=x)
    _check_choices(x, k, y, experts)
    has_dtype(x.dtype, biasOptional=bias)
    has_shape(x.shape[1:], biasOptional=bias)
    has_dtype("float32", outOut=out)
    has_shape(x.shape, outOut=out)
    require(renorm == 0, f"renorm is {renorm}, but must be 0")
    require({mode, norm} <= {0, 1}, f"groupSelectMode is {mode}, and normType {norm}")
    require(1 <= kept <= groups, f"kGroup is {kept}, and groupCount {groups}")
    size, left = divmod(x.shape[1], groups)
    require(left == 0 and size > 2, f"{x.shape[1]} experts make no {groups} groups of more than 2")
    require((size + 31) // 32 * 32 * groups <= 2048, f"{groups} groups of {size} are too many")
    require(1 <= k <= kept * size, f"k is {k}, but the kept groups hold {kept * size} experts")


def _route(x: Value, ids: Value, total: int, span: Value, expanded: Value, rows: Value) -> Value:
    """Sort the token copies for the experts in `span`, and return each expert's count."""
    require(
        ids.min() >= 0 and ids.max() < total,
        f"expertIdx runs from {ids.min()} to {ids.max()}, with {total} experts",
    )
    (start, end), flat = span, ids.ravel()
    order = np.argsort(flat, kind="stable")
    order = order[(start <= flat[order]) & (flat[order] < end)]
    rows[...] = -1
    rows[order] = np.arange(len(order))
    expanded[...] = np.nan  # The rows past the total are garbage.
    expanded[: len(order)] = x[order // ids.shape[1]]
    return np.bincount(flat, minlength=total)[start:end]


def _check_routing(x: Value, ids: Value, sizes: Value, expanded: Value, rows: Value) -> None:
    active, _, total, drops = sizes
    has_dtype(F3, x=x)
    has_rank(2, 2, x=x, expertIdx=ids)
    has_dtype("int32", expertIdx=ids, expandedRowIdxOut=rows)
    has_shape((x.shape[0], ids.shape[1]), expertIdx=ids)
    require(1 <= total <= _MOST_EXPERTS, f"expertNum is {total}")
    require(drops == 0 and active in (0, ids.numel), "dropping copies is not simulated")
    has_dtype(x.dtype, expandedXOut=expanded)
    has_shape((ids.numel, x.shape[1]), expandedXOut=expanded)
    has_shape((ids.numel,), expandedRowIdxOut=rows)


@builtin(
    "aclnnMoeInitRoutingV2",
    "CT x, CT expertIdx, int64_t activeNumOptional, int64_t expertCapacityOptional, "
    "int64_t expertNumOptional, int64_t dropPadModeOptional, "
    "int64_t expertTokensCountOrCumsumFlagOptional, bool expertTokensBeforeCapacityFlagOptional, "
    "CT expandedXOut!, CT expandedRowIdxOut!, CT expertTokensCountOrCumsumOutOptional!?, "
    "CT expertTokensBeforeCapacityOutOptional!?",
    generated=True,
)
def routing_v2(x: Value, ids: Value, *rest: Value) -> None:
    _, _, total, _, form, _, expanded, rows, numbers, _ = rest
    counts = _route(x, ids, total, (0, total), expanded, rows)
    if form:
        numbers[...] = counts.cumsum() if form == 1 else counts


@routing_v2.limits
def _(x: Value, ids: Value, *rest: Value) -> None:
    *sizes, form, before, expanded, rows, numbers, _ = rest
    _check_routing(x, ids, sizes, expanded, rows)
    require(form in (0, 1, 2) and not before, f"the two flags are {form} and {before}")
    if form:
        require(numbers is not None, "the counts are asked for, but their tensor is null")
        has_dtype("int32", expertTokensCountOrCumsumOutOptional=numbers)
        has_shape((sizes[2],), expertTokensCountOrCumsumOutOptional=numbers)


@builtin(
    "aclnnMoeInitRoutingV3",
    "CT x, CT expertIdx, CT scaleOptional?, CT offsetOptional?, int64_t activeNum, "
    "int64_t expertCapacity, int64_t expertNum, int64_t dropPadMode, int64_t expertTokensNumType, "
    "bool expertTokensNumFlag, int64_t quantMode, CI activeExpertRangeOptional?, "
    "int64_t rowIdxType, CT expandedXOut!, CT expandedRowIdxOut!, "
    "CT expertTokensCountOrCumsumOut!, CT expandedScaleOut!",
    generated=True,
)
def routing_v3(x: Value, ids: Value, scale: Value, offset: Value, *rest: Value) -> None:
    _, _, total, *_, span, _, expanded, rows, counts, _ = rest
    counts[...] = _route(x, ids, total, span or (0, total), expanded, rows)


@routing_v3.limits
def _(x: Value, ids: Value, scale: Value, offset: Value, *rest: Value) -> None:
    *sizes, form, counting, quantizing, span, row_form, expanded, rows, counts, scales = rest
    _check_routing(x, ids, sizes, expanded, rows)
    require(form == 1 and counting, f"expertTokensNumType is {form}, but it gives only counts")
    require(
        quantizing == -1 and scale is None and offset is None and row_form == 0,
        "quantisation, scales and rowIdxType 1 are not simulated",
    )
    start, end = span or (0, sizes[2])
    require(0 <= start < end <= sizes[2], f"the range {span} is not one of {sizes[2]} experts")
    has_dtype("int64", expertTokensCountOrCumsumOut=counts)
    has_shape((end - start,), expertTokensCountOrCumsumOut=counts)
    has_dtype("float32", expandedScaleOut=scales)
    has_shape((ids.numel,), expandedScaleOut=scales)
