"""Flash attention with its gradient, and the paged KV cache."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from unified_ops.testing.simulator import bindings
from unified_ops.testing.simulator.declaration import (
    Maths,
    Operator,
    RefusalError,
    ViolationError,
    require,
)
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
_FIXED_MASK = (2048, 2048)
_STATISTIC_REPEATS = 8
_NO_KERNEL = 561003
_WORKSPACE = 16 << 20
# For each layout, the order that turns its axes, with H cut into N and D, into BNSD.
_TO_BNSD = {"BNSD": (0, 1, 2, 3), "BSND": (0, 2, 1, 3), "BSH": (0, 2, 1, 3), "SBH": (1, 2, 0, 3)}
_INPUTS = (
    "CT query, CT key, CT value, CT realShiftOptional?, CT dropMaskOptional?, "
    "CT paddingMaskOptional?, CT attenMaskOptional?"
)
_OUTPUTS = "CT softmaxMaxOut!, CT softmaxSumOut!, CT softmaxOutOut!?, CT attentionOutOut!"
_GRAD_INPUTS = (
    "CT query, CT keyIn, CT value, CT dy, CT pseShiftOptional?, CT dropMaskOptional?, "
    "CT paddingMaskOptional?, CT attenMaskOptional?, CT softmaxMaxOptional?, "
    "CT softmaxSumOptional?, CT softmaxInOptional?, CT attentionInOptional"
)
_PREFIX = "const aclIntArray* prefixOptional?"
_STARTS = "const aclIntArray* qStartIdxOptional?, const aclIntArray* kvStartIdxOptional?"
_LENGTHS = (
    "const aclIntArray* actualSeqQLenOptional?, const aclIntArray* actualSeqKvLenOptional?, "
    + _STARTS
)
_ATTRIBUTES = (
    "double scaleValue, double keepProb, int64_t preTokens, int64_t nextTokens, int64_t headNum, "
    "char* inputLayout"
)
_MODES = "int64_t innerPrecise, int64_t sparseMode"
_ROPES_AND_SCALES = (
    "CT queryRopeOptional?, CT keyRopeOptional?, CT dScaleQOptional?, CT dScaleKOptional?, "
    "CT dScaleVOptional?"
)


class _Settings(NamedTuple):
    shift: Value
    drop_mask: Value
    padding_mask: Value
    mask: Value
    prefix: Value
    scale: float
    keep: float
    before: int
    after: int
    heads: int
    layout: str
    precise: int
    sparse_mode: int
    # What later versions add. A bias of type 0 is added after the scale, and one of type 1 before.
    bias_type: int = 1
    # Version 4 has no drop mask, and draws from a seed and an offset.
    draw: tuple[int, int] | None = None


@functools.cache
def _soc() -> str:
    return (bindings.load().aclrtGetSocName() or b"").decode()


def _check_chip(v4: bool) -> None:
    """Version 4 is for the Ascend 950, which has no other."""
    if v4 != bool(re.match("Ascend(950|910_95)", _soc())):
        raise RefusalError(f"this version has no kernel for {_soc()}", _NO_KERNEL)


def _bnsd_shape(shape: tuple[int, ...], heads: int, layout: str) -> tuple[int, ...]:
    if len(shape) == 3:
        require(shape[2] % heads == 0, f"H is {shape[2]}, no multiple of {heads} heads")
        shape = (*shape[:2], heads, shape[2] // heads)
    return tuple(shape[axis] for axis in _TO_BNSD[layout])


def _as_bnsd(x: np.ndarray, heads: int, layout: str) -> np.ndarray:
    """A view, so that writing to it writes to `x`."""
    return (x.reshape(*x.shape[:2], heads, -1) if x.ndim == 3 else x).transpose(_TO_BNSD[layout])


def _key_heads(q: Value, k: Value, settings: _Settings) -> int:
    if q.ndim == 4:
        return k.shape[settings.layout.index("N")]
    return k.shape[2] // (q.shape[2] // settings.heads)


def _check(
    q: Descriptor, k: Descriptor, v: Descriptor, out: Descriptor, settings: _Settings
) -> tuple[int, ...]:
    """Returns the shape of the softmax statistics."""
    layout, heads = settings.layout, settings.heads
    require(layout in _TO_BNSD, f"inputLayout is {layout!r}, not one of {list(_TO_BNSD)}")
    require(1 <= heads <= 256, f"headNum is {heads}, but must be 1 to 256")
    has_dtype(F3, query=q)
    has_dtype(q.dtype, key=k, value=v, attentionOut=out)
    has_rank(len(layout), len(layout), query=q, key=k, value=v, attentionOut=out)
    batch, query_heads, queries, width = _bnsd_shape(q.shape, heads, layout)
    require(query_heads == heads, f"headNum is {heads}, but query has {query_heads} heads")
    key_heads = _key_heads(q, k, settings)
    require(key_heads and heads % key_heads == 0, f"{heads} heads over {key_heads} key heads")
    of_key, of_value = (_bnsd_shape(each.shape, key_heads, layout) for each in (k, v))
    keys, value_width = of_key[2], of_value[3]
    require(
        of_key == (batch, key_heads, keys, width) and of_value[:3] == of_key[:3],
        f"query {q.shape}, key {k.shape} and value {v.shape} do not agree in {layout}",
    )
    require(value_width <= width <= 768, f"widths {width} and {value_width} are out of range")
    require(max(queries, keys) <= 1 << 20, "a sequence is longer than 1M")
    require(
        _bnsd_shape(out.shape, heads, layout) == (batch, heads, queries, value_width),
        f"the attention output has shape {out.shape}, for query {q.shape} and value {v.shape}",
    )
    _check_masks((batch, heads, queries, keys), q.dtype, settings)
    return batch, heads, queries, _STATISTIC_REPEATS


def _check_dropout(count: int, settings: _Settings) -> None:
    """The drop mask has a bit for each of `count` scores."""
    keep, mask = settings.keep, settings.drop_mask
    require(0 < keep <= 1, f"keepProb is {keep}, but must be above 0 and at most 1")
    is_needed = keep < 1 and settings.draw is None
    require(is_needed == (mask is not None), f"keepProb is {keep}, with dropMaskOptional {mask}")
    has_dtype("uint8", dropMaskOptional=mask)
    has_shape((-(-count // 128) * 16,), dropMaskOptional=mask)


def _check_masks(scores: tuple[int, ...], dtype: str, settings: _Settings) -> None:
    _check_dropout(math.prod(scores), settings)
    require(settings.bias_type in (0, 1), f"pseType {settings.bias_type} is not simulated")
    require(not settings.prefix and settings.sparse_mode < 5, "prefixes are not simulated")
    require(settings.sparse_mode >= 0, f"sparseMode is {settings.sparse_mode}")
    require(settings.precise in (0, 1, 2), f"innerPrecise is {settings.precise}")
    has_dtype(dtype, realShiftOptional=settings.shift)
    if settings.shift is not None and settings.shift.shape != (1, *scores[1:]):
        has_shape(scores, realShiftOptional=settings.shift)
    has_dtype(("bool", "uint8"), attenMaskOptional=settings.mask)
    shapes = [scores[2:], (1, 1, *scores[2:]), (scores[0], 1, *scores[2:]), scores]
    if settings.sparse_mode >= 2:
        shapes = [_FIXED_MASK]
    if settings.mask is not None:
        require(
            settings.mask.shape in shapes,
            f"attenMaskOptional has shape {settings.mask.shape}, not one of {shapes}",
        )


def _hidden(queries: int, keys: int, settings: _Settings) -> np.ndarray:
    """True where a query does not see a key."""
    if settings.mask is None:
        return np.zeros((queries, keys), bool)
    mask, mode = settings.mask.astype(bool), settings.sparse_mode
    ahead = np.arange(keys) - np.arange(queries)[:, None] - (keys - queries if mode > 2 else 0)
    outside = (ahead < -settings.before) | (ahead > settings.after)
    if mode < 2:
        require(mode == 1 or np.all(mask | ~outside), "the mask shows a key outside the window")
        return mask
    require(
        np.array_equal(mask, ~np.tri(_FIXED_MASK[0], dtype=bool)),
        f"sparseMode {mode} needs a mask that is true strictly above the diagonal",
    )
    require(mode != 4 or -settings.before <= settings.after, "the band is empty")
    return outside if mode == 4 else ahead > 0


def _scores(q: np.ndarray, k: np.ndarray, settings: _Settings) -> tuple[np.ndarray, np.ndarray]:
    hidden = _hidden(q.shape[2], k.shape[2], settings)
    require(
        settings.precise == 2 or not hidden.all(-1).any(),
        "a whole row is masked, which needs innerPrecise 2",
    )
    products, scale = q @ k.swapaxes(2, 3), np.float32(settings.scale)
    bias = 0 if settings.shift is None else settings.shift
    scores = (products + bias) * scale if settings.bias_type else products * scale + bias
    return np.where(hidden, np.float32(-np.inf), scores), hidden


def _dropout_factors(shape: tuple[int, ...], settings: _Settings) -> Value:
    """What each weight is multiplied by."""
    if settings.keep == 1:
        return 1
    if settings.draw is None:
        kept = np.unpackbits(settings.drop_mask, count=math.prod(shape), bitorder="little") == 1
    else:
        generator = np.random.default_rng([each % 2**64 for each in settings.draw])
        kept = generator.random(shape) < settings.keep
    return kept.reshape(shape) / np.float32(settings.keep)


def _heads(q: Value, k: Value, v: Value, settings: _Settings) -> list[np.ndarray]:
    """The inputs as BNSD, with each key head repeated for its group of query heads."""
    count = _key_heads(q, k, settings)
    shared = [_as_bnsd(x, count, settings.layout) for x in (k, v)]
    repeated = [np.repeat(x, settings.heads // count, axis=1) for x in shared]
    return [_as_bnsd(q, settings.heads, settings.layout), *repeated]


@builtin(
    "aclnnFlashAttentionScore",
    f"{_INPUTS}, {_PREFIX}, {_ATTRIBUTES}, {_MODES}, {_OUTPUTS}",
    empty=("softmaxOutOut",),
    workspace=_WORKSPACE,
)
def flash_attention(query: Value, key: Value, value: Value, *rest: Value, **later: Value) -> None:
    settings, (largest, total, _, out) = _Settings(*rest[:13], **later), rest[13:]
    q, k, v = _heads(query, key, value, settings)
    scores, hidden = _scores(q, k, settings)
    # What the device gives for a row with every key hidden is unspecified, so here it is NaN.
    largest[...] = np.where(hidden.all(-1, keepdims=True), np.nan, scores.max(-1, keepdims=True))
    weights = np.exp(scores - largest[..., :1])
    total[...] = weights.sum(-1, keepdims=True)
    weights *= _dropout_factors(weights.shape, settings)
    _as_bnsd(out, settings.heads, settings.layout)[...] = weights @ v / total[..., :1]


@flash_attention.limits
def _check_forward(query: Value, key: Value, value: Value, *rest: Value, **later: Value) -> None:
    _check_chip(v4="draw" in later)
    settings, (largest, total, _, out) = _Settings(*rest[:13], **later), rest[13:]
    has_shape(_check(query, key, value, out, settings), softmaxMaxOut=largest, softmaxSumOut=total)
    has_dtype("float32", softmaxMaxOut=largest, softmaxSumOut=total)


@builtin(
    "aclnnFlashAttentionScoreGrad",
    f"{_GRAD_INPUTS}, {_PREFIX}, {_ATTRIBUTES}, {_MODES}, "
    "CT dqOut!, CT dkOut!, CT dvOut!, CT dpseOut!?",
    empty=("softmaxInOptional", "dpseOut"),
    workspace=_WORKSPACE,
)
def flash_attention_grad(
    query: Value, key: Value, value: Value, dy: Value, *rest: Value, **later: Value
) -> None:
    settings = _Settings(*rest[:4], *rest[8:17], **later)
    (largest, total, _, out), (dq, dk, dv, _) = rest[4:8], rest[17:]
    for statistic in (largest, total):
        repeated = np.broadcast_to(statistic[..., :1], statistic.shape)
        require(
            np.array_equal(statistic, repeated, equal_nan=True), "a statistic's 8 copies differ"
        )
    q, k, v = _heads(query, key, value, settings)
    dy, out, dq = (_as_bnsd(x, settings.heads, settings.layout) for x in (dy, out, dq))
    scores, hidden = _scores(q, k, settings)
    p = np.where(hidden, 0, np.exp(scores - largest[..., :1]) / total[..., :1])
    factors = _dropout_factors(p.shape, settings)
    centred = dy @ v.swapaxes(2, 3) * factors - (dy * out).sum(-1, keepdims=True)
    ds = np.where(hidden, 0, p * centred * np.float32(settings.scale))
    dq[...] = ds @ k
    count = _key_heads(query, key, settings)
    for output, weights, rows in ((dk, ds, q), (dv, p * factors, dy)):
        each_head = weights.swapaxes(2, 3) @ rows
        groups = each_head.reshape(len(q), count, -1, *each_head.shape[2:])
        _as_bnsd(output, count, settings.layout)[...] = groups.sum(2)


@flash_attention_grad.limits
def _check_grad(
    query: Value, key: Value, value: Value, dy: Value, *rest: Value, **later: Value
) -> None:
    _check_chip(v4="draw" in later)
    settings = _Settings(*rest[:4], *rest[8:17], **later)
    (largest, total, _, out), (dq, dk, dv, _) = rest[4:8], rest[17:]
    require(largest and total, "the forward's softmaxMax and softmaxSum are needed")
    statistics = _check(query, key, value, out, settings)
    has_shape(statistics, softmaxMaxOptional=largest, softmaxSumOptional=total)
    has_dtype("float32", softmaxMaxOptional=largest, softmaxSumOptional=total)
    are_like(out, dy=dy)
    are_like(query, dqOut=dq)
    are_like(key, dkOut=dk)
    are_like(value, dvOut=dv)


# The parameters of a later version, as the arguments and keywords of the first version's functions.
Translation = tuple[tuple[Value, ...], dict[str, Value]]


def _later_version(
    first: Operator, check: Maths, version: int, text: str, *empty: str
) -> Callable[[Callable[..., Translation]], Operator]:
    """Decorates the function that translates the parameters of a later version of `first`."""

    def define(translate: Callable[..., Translation]) -> Operator:
        def calling(function: Maths) -> Maths:
            def call(*given: Value) -> None:
                arguments, later = translate(given)
                function(*arguments, **later)

            return call

        options = {"empty": (*cast(Iterable[str], first.empty), *empty), "workspace": _WORKSPACE}
        operator = builtin(f"{first.name}V{version}", text, **options)(calling(first.maths))
        operator.limits(calling(check))
        return operator

    return define


def _check_unused(absent: tuple[Value, ...], layout: str | None = "", out_dtype: int = 0) -> None:
    require(
        all(each is None or (isinstance(each, list) and not each) for each in absent),
        "ropes, scales, sinks, lengths and start indices are not simulated",
    )
    given = layout or "", out_dtype
    require(given == ("", 0), f"the softmax layout and outDtype {given} are not simulated")


def _check_width_of_version_2(query: Value, layout: str, heads: int) -> None:
    width = query.shape[-1] // (heads if len(layout) == 3 else 1)
    require(width <= 512, f"the width is {width}, but version 2 takes at most 512")


@_later_version(
    flash_attention,
    _check_forward,
    2,
    f"{_INPUTS}, {_PREFIX}, {_STARTS}, {_ATTRIBUTES}, {_MODES}, int64_t pseType, {_OUTPUTS}",
)
def flash_attention_v2(given: tuple[Value, ...]) -> Translation:
    _check_unused(given[8:10])
    _check_width_of_version_2(given[0], given[15], given[14])
    return (*given[:8], *given[10:18], *given[19:]), {"bias_type": given[18]}


@_later_version(
    flash_attention_grad,
    _check_grad,
    2,
    f"{_GRAD_INPUTS}, {_PREFIX}, {_STARTS}, {_ATTRIBUTES}, {_MODES}, int64_t pseType, "
    "CT dqOut!, CT dkOut!, CT dvOut!, CT dpseOut!?",
)
def flash_attention_grad_v2(given: tuple[Value, ...]) -> Translation:
    _check_unused(given[13:15])
    _check_width_of_version_2(given[0], given[20], given[19])
    return (*given[:13], *given[15:23], *given[24:]), {"bias_type": given[23]}


@_later_version(
    flash_attention,
    _check_forward,
    4,
    f"{_INPUTS}, {_ROPES_AND_SCALES}, CT sinkOptional?, {_PREFIX}, {_LENGTHS}, {_ATTRIBUTES}, "
    f"{_MODES}, int64_t outDtype, int64_t pseType, char* softmaxOutLayout?, int64_t seed, "
    f"int64_t offset, {_OUTPUTS}",
)
def flash_attention_v4(given: tuple[Value, ...]) -> Translation:
    out_dtype, bias_type, layout, seed, offset = given[26:31]
    _check_unused(given[7:13] + given[14:18], layout, out_dtype)
    later = {"bias_type": bias_type, "draw": (seed, offset)}
    return (*given[:7], given[13], *given[18:26], *given[31:]), later


@_later_version(
    flash_attention_grad,
    _check_grad,
    4,
    f"{_GRAD_INPUTS}, CT sinkInOptional?, {_ROPES_AND_SCALES}, CT dScaleDyOptional?, "
    f"CT dScaleOOptional?, {_PREFIX}, {_LENGTHS}, {_ATTRIBUTES}, char* softmaxInLayout?, {_MODES}, "
    "int64_t pseType, int64_t seed, int64_t offset, int64_t outDtype, CT dqOut!, CT dkOut!, "
    "CT dvOut!, CT dqRopeOut!?, CT dkRopeOut!?, CT dpseOut!?, CT dsinkOut!?",
    "dsinkOut",
)
def flash_attention_grad_v4(given: tuple[Value, ...]) -> Translation:
    layout, precise, sparse_mode, bias_type, seed, offset, out_dtype = given[31:38]
    dq, dk, dv, dq_rope, dk_rope, dpse, _ = given[38:]
    _check_unused((*given[12:20], *given[21:25], dq_rope, dk_rope), layout, out_dtype)
    first = *given[:12], given[20], *given[25:31], precise, sparse_mode, dq, dk, dv, dpse
    return first, {"bias_type": bias_type, "draw": (seed, offset)}


@builtin(
    "aclnnScatterPaKvCache",
    "CT key, T keyCacheRef!, CT slotMapping, CT value, T valueCacheRef!, CT compressLensOptional?, "
    "CT compressSeqOffsetOptional?, CT seqLensOptional?, char* cacheModeOptional?, "
    "char* scatterModeOptional?, const aclIntArray* stridesOptional?, "
    "const aclIntArray* offsetsOptional?",
    inplace=("keyCacheRef", "valueCacheRef"),
    scatters=True,
    workspace=_WORKSPACE,
)
def scatter_cache(
    key: Value, key_cache: Value, slots: Value, value: Value, value_cache: Value, *rest: Value
) -> None:
    used = slots[slots >= 0]
    capacity = key_cache.shape[0] * key_cache.shape[1]
    require(np.all(used < capacity), f"slot {slots.max()} is outside a cache of {capacity}")
    require(len(set(used)) == len(used), "slotMapping repeats a slot, so writes would race")
    for cache, rows in ((key_cache, key), (value_cache, value)):
        cache[np.divmod(used, cache.shape[1])] = rows[slots >= 0]


@scatter_cache.limits
def _(
    key: Value, key_cache: Value, slots: Value, value: Value, value_cache: Value, *rest: Value
) -> None:
    has_dtype(("float16", "bfloat16", "int8"), key=key)
    has_dtype(key.dtype, value=value, keyCacheRef=key_cache, valueCacheRef=value_cache)
    has_dtype(INDICES, slotMapping=slots)
    has_rank(3, 3, key=key, value=value)
    has_shape(key.shape[:1], slotMapping=slots)
    has_shape((*key.shape[:2], value.shape[2]), value=value)
    has_shape((*key_cache.shape[:2], *key.shape[1:]), keyCacheRef=key_cache)
    has_shape((*key_cache.shape[:2], *value.shape[1:]), valueCacheRef=value_cache)
    capacity = key_cache.shape[0] * key_cache.shape[1]
    require(slots.numel <= capacity, f"{slots.numel} tokens, for a cache of {capacity} slots")
    for name, cache in (("keyCacheRef", key_cache), ("valueCacheRef", value_cache)):
        # The newest CANN takes such a cache, but on A2 and A3 reads only the stride of a block.
        if not replace(cache, shape=cache.shape[1:], strides=cache.strides[1:]).dense:
            raise ViolationError(f"the blocks of {name} are not dense: {cache.strides}")
    plain = (None, None, None, "Norm", "None", [1, 1], [0, 0])
    require(
        all(given in (None, wanted) for given, wanted in zip(rest, plain, strict=True)),
        f"only the plain mode {plain} is simulated, not {rest}",
    )
