"""Scaled dot-product attention, with grouped key heads, a mask and a causal form."""

import functools
from collections.abc import Callable, Generator, Iterator
from typing import Any

import unified_ops as uo
from unified_ops.typing import (
    Array,
    Calls,
    Cuts,
    Device,
    Gradients,
    Namespace,
    Operand,
    Parameters,
    Sampler,
    Samples,
    SampleTensor,
    TensorSpec,
)

from .._ascend import ACLNN_FLOATS, a2_or_later, ascend_950_or_later
from .._checks import check_floating, check_same_dtype, statistic_dtype
from .._layout import check_rank, check_shape
from ._shared import (
    CAUSAL_FROM_THE_END,
    FULL,
    GIVEN_MASK,
    NO_WINDOW,
    at_least_one,
    causal_mask,
    check_heads,
    scale_for,
    softmax_and_lse,
)


def _check_operands(q: TensorSpec, k: TensorSpec, v: TensorSpec, mask: TensorSpec | None) -> None:
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        check_rank(name, tensor, "batch", "heads", "sequence", "width")
    check_floating(q=q)
    check_same_dtype(q=q, k=k, v=v)
    batch, heads, queries, width = q.shape
    _, key_heads, keys, _ = k.shape
    check_shape("k", k, (batch, key_heads, keys, width), "with the batch and width of 'q'")
    check_shape("v", v, (batch, key_heads, keys, v.shape[3]), "with a value for each key in 'k'")
    check_heads(heads, key_heads, "k")
    if mask is not None:
        _check_mask(mask, (batch, heads, queries, keys))


def _check_mask(mask: TensorSpec, scores: tuple[int, ...]) -> None:
    uo.check(
        mask.dtype == "bool",
        f"'mask' has dtype {mask.dtype}, but must be bool, true where a query attends to a key.",
        error=TypeError,
    )
    message = (
        f"'mask' has shape {mask.shape}, which does not broadcast to {scores}, "
        "the [batch, heads, queries, keys] of the scores."
    )
    uo.check(mask.ndim <= 4, message)
    for size, full in zip(mask.shape[::-1], scores[::-1], strict=False):
        uo.check((size == 1) | (size == full), message)


def _cut(dim: int, mask: TensorSpec | None, *names: str) -> dict[str, int]:
    """Cut the tensors called `names` along `dim`, and the mask too unless it broadcasts there."""
    split = dict.fromkeys(names, dim)
    if mask is not None and dim + mask.ndim >= 4 and mask.shape[dim - 4] != 1:
        split["mask"] = dim + mask.ndim - 4
    return split


def _for_each_query_head(xp: Namespace, x: Array, q: Array) -> Array:
    return xp.repeat(x, q.shape[1] // at_least_one(x.shape[1]), axis=1)


def _sum_over_query_heads(xp: Namespace, grad: Array, x: Array) -> Array:
    group = grad.shape[1] // at_least_one(x.shape[1])
    grouped = xp.reshape(grad, (x.shape[0], x.shape[1], group, x.shape[2], x.shape[3]))
    return xp.sum(grouped, axis=2)


def _scores(
    xp: Namespace, q: Array, k: Array, mask: Array, causal: bool, scale: float | None
) -> Array:
    """The scaled products of queries and keys, minus infinity where a key is hidden."""
    keys = xp.matrix_transpose(_for_each_query_head(xp, k, q))
    scores = xp.matmul(q, keys) * scale_for(q, scale)
    hidden = xp.full_like(scores, -xp.inf)
    if mask is not None:
        scores = xp.where(mask, scores, hidden)
    if causal:
        last = xp.arange(q.shape[2]) + (k.shape[2] - q.shape[2])
        scores = xp.where(xp.arange(k.shape[2]) <= xp.expand_dims(last, axis=1), scores, hidden)
    return scores


_MASK_OPERATORS = (
    "aclnnInplaceFillScalar",
    "aclnnInplaceCopy",
    "aclnnInplaceTril",
    "aclnnInplaceLogicalNot",
    "aclnnAll",
    "aclnnInplaceMaskedFillScalar",
)
# The values of innerPrecise, outDtype, pseType, and seed and offset, that ask for nothing.
_USUAL_PRECISION, _SAME_DTYPE, _NO_BIAS, _NO_DROPOUT = 0, 0, 1, (0, 0)
# As in torch_npu, an array that is not used is empty rather than null.
_NO_PREFIX, _NO_PREFIX_OR_LENGTHS = (), ((),) * 5


def _aclnn_mask(
    q: Operand, k: Operand, mask: Operand | None, causal: bool
) -> Generator[tuple[str, Parameters], None, tuple[Operand | None, int, Operand | None]]:
    """For `yield from`: ACLNN's mask (true hides), its mode, and the queries that see no key."""
    batch, heads, queries, _ = q.shape
    keys, true = k.shape[2], uo.Aclnn.scalar(True)
    if mask is None and (not causal or queries == 1):
        return None, FULL, None
    if mask is None and queries <= keys:
        # This mode skips the blocks that it hides.
        return causal_mask(), CAUSAL_FROM_THE_END, None
    leading = (1, 1) if mask is None else (1, 1, 1, 1, *mask.shape)[-4:-2]
    rows = (*((batch, heads) if leading[1] > 1 else leading), queries)
    hidden, blind = uo.Aclnn.scratch((*rows, keys), "bool"), uo.Aclnn.scratch((*rows, 1), "bool")
    if mask is None:
        yield "aclnnInplaceFillScalar", (hidden, true)
    else:
        yield "aclnnInplaceCopy", (hidden, mask)
    if causal:
        yield "aclnnInplaceTril", (hidden, keys - queries)
    yield "aclnnInplaceLogicalNot", (hidden,)
    # What ACLNN makes of a wholly hidden row is not specified, so it is shown none.
    yield "aclnnAll", (hidden, (3,), True, blind)
    yield "aclnnInplaceMaskedFillScalar", (hidden, blind, uo.Aclnn.scalar(False))
    return hidden, GIVEN_MASK, blind


def _check_aclnn_limits(q: TensorSpec, k: TensorSpec, v: TensorSpec, cann: str) -> None:
    uo.Aclnn.require(
        v.shape[3] <= q.shape[3] <= 768,
        "ACLNN takes a width of at most 768, and no wider values than keys",
    )
    uo.Aclnn.require(
        cann >= "8.5" or v.shape[3] == q.shape[3] <= 512,
        "before CANN 8.5, ACLNN is known to take only one width, of at most 512",
    )
    uo.Aclnn.require(q.shape[1] <= 256, "ACLNN takes at most 256 heads")
    uo.Aclnn.require(max(q.shape[2], k.shape[2]) <= 10**6, "ACLNN takes at most a million tokens")


def _aclnn_kernels(name: str, calls: Callable[..., Calls], *helpers: str) -> list[uo.Aclnn]:
    """A kernel for Atlas A2 and A3, and one for the Ascend 950, which has only version 4."""

    def kernel(v4: bool) -> uo.Aclnn:
        def takes(device: Device, q: TensorSpec, k: TensorSpec, v: TensorSpec) -> bool:
            if not a2_or_later(device) or ascend_950_or_later(device) != v4:
                return False
            _check_aclnn_limits(q, k, v, device.cann)
            return True

        return uo.Aclnn.sequence(
            (f"{name}V4" if v4 else name, *helpers, *_MASK_OPERATORS),
            functools.partial(calls, v4),
            dtypes=ACLNN_FLOATS,
            when=takes,
            empty="skip",
        )

    return [kernel(v4=False), kernel(v4=True)]


def _aclnn_attributes(q: Operand, scale: float | None) -> Parameters:
    """The parameters from scaleValue to inputLayout."""
    return float(scale_for(q, scale)), 1.0, NO_WINDOW, NO_WINDOW, q.shape[1], "BNSD"


def _aclnn_statistics(q: Operand) -> list[Operand]:
    """Room for each row's maximum and sum, which ACLNN repeats 8 times."""
    return [uo.Aclnn.scratch((*q.shape[:3], 8), "float32") for _ in range(2)]


def _forward_calls(
    v4: bool,
    q: Operand,
    k: Operand,
    v: Operand,
    mask: Operand,
    causal: bool,
    scale: float | None,
    out: Operand,
    lse: Operand,
) -> Calls:
    hidden, mode, blind = yield from _aclnn_mask(q, k, mask, causal)
    statistics = _aclnn_statistics(q)
    inputs = q, k, v, None, None, None, hidden
    attributes = *_aclnn_attributes(q, scale), _USUAL_PRECISION, mode
    results = *statistics, uo.Aclnn.scratch((0,), q.dtype), out
    if v4:
        absent = *(None,) * 6, *_NO_PREFIX_OR_LENGTHS  # No ropes, scales or sink.
        added = _SAME_DTYPE, _NO_BIAS, "", *_NO_DROPOUT
        yield "aclnnFlashAttentionScoreV4", (*inputs, *absent, *attributes, *added, *results)
    else:
        yield "aclnnFlashAttentionScore", (*inputs, _NO_PREFIX, *attributes, *results)
    peak, total = (uo.Aclnn.view(each, (lse.numel,), strides=(8,)) for each in statistics)
    log_total = uo.Aclnn.scratch((lse.numel,), "float32")
    yield "aclnnLog", (total, log_total)
    yield "aclnnAdd", (peak, log_total, uo.Aclnn.scalar(1), uo.Aclnn.view(lse, (lse.numel,)))
    if blind is not None:
        column = uo.Aclnn.view(lse, (*lse.shape, 1))
        yield "aclnnInplaceMaskedFillScalar", (out, blind, uo.Aclnn.scalar(0.0))
        yield "aclnnInplaceMaskedFillScalar", (column, blind, uo.Aclnn.scalar(float("-inf")))


@uo.op(
    "attention(Tensor q, Tensor k, Tensor v, Tensor? mask=None, bool causal=False, "
    "float? scale=None) -> (Tensor out, Tensor lse)",
    cpu=uo.Prebuilt("attention"),
    ascend=_aclnn_kernels("aclnnFlashAttentionScore", _forward_calls, "aclnnLog", "aclnnAdd"),
    nondifferentiable=("lse",),
)
def attention(
    q: TensorSpec, k: TensorSpec, v: TensorSpec, mask: TensorSpec | None
) -> tuple[TensorSpec, TensorSpec]:
    """softmax(scale * q @ k^T) @ v, on tensors of shape [batch, heads, sequence, width].

    `k` and `v` may have fewer heads than `q`, and `v` another width. `mask` is bool and broadcasts
    to [batch, heads, queries, keys]; true means attend. `causal` lines up the last query with the
    last key. `scale` defaults to 1 / sqrt(width). `lse` is the logarithm of each softmax's
    denominator. A query with nothing to attend to gives zeros, and an `lse` of minus infinity.
    """
    _check_operands(q, k, v, mask)
    rows = q.shape[:3]
    return TensorSpec((*rows, v.shape[3]), q.dtype), TensorSpec(rows, statistic_dtype(q.dtype))


@attention.reference
def _(
    xp: Namespace, q: Array, k: Array, v: Array, mask: Array, causal: bool, scale: float | None
) -> tuple[Array, Array]:
    weights, lse = softmax_and_lse(xp, _scores(xp, q, k, mask, causal, scale))
    return xp.matmul(weights, _for_each_query_head(xp, v, q)), lse


@attention.backward
def _(
    xp: Namespace,
    grad_out: Array,
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    lse: Array,
    mask: Array,
    causal: bool,
    scale: float | None,
) -> Gradients:
    grad_q, grad_k, grad_v = xp.ops.attention_backward(
        grad_out, q, k, v, out, lse, mask, causal, scale
    )
    return grad_q, grad_k, grad_v, None


@attention.independent
def _(mask: TensorSpec | None, causal: bool) -> Cuts:
    cuts = [_cut(dim, mask, "q", "k", "v", "out", "lse") for dim in (0, 1)]
    return cuts if causal else [*cuts, _cut(2, mask, "q", "out", "lse")]


def _operand_samples(s: Sampler) -> Iterator[tuple[Any, ...]]:
    """Values for (q, k, v, mask, causal, scale)."""
    rows, depth = s.sizes(rows=3, depth=8)

    def operands(
        heads: int, key_heads: int, queries: int, keys: int, value_width: int = depth
    ) -> tuple[SampleTensor, ...]:
        q, k = s.tensor(2, heads, queries, depth), s.tensor(2, key_heads, keys, depth)
        return q, k, s.tensor(2, key_heads, keys, value_width)

    def mask(*shape: int) -> SampleTensor:
        return s.array(s.rng.random(shape) < 0.7, dtype="bool")

    yield *operands(4, 2, rows, rows), None, True, None
    yield *operands(2, 2, rows, rows + 2, depth + 3), None, False, 0.25
    yield *operands(2, 1, 1, rows + 2, depth // 2), mask(2, 1, 1, rows + 2), True, None
    yield *operands(4, 2, rows + 2, rows), mask(4, rows + 2, rows), True, 0.5


@attention.samples
def _(s: Sampler) -> Samples:
    for q, k, v, mask, causal, scale in _operand_samples(s):
        yield s.call(q, k, v, mask, causal=causal, scale=scale)
    q, k, v = (s.tensor(1, 2, 3, 4) for _ in range(3))
    yield s.call(q, k, v, s.array([[True], [False], [True]], dtype="bool"))
    yield s.call(s.tensor(2, 3, 4), k, v).fails("q")
    yield s.call(s.tensor(1, 3, 3, 4), k, v).fails("q")
    yield s.call(q, s.tensor(1, 2, 3, 5), v).fails("k")
    yield s.call(q, k, s.tensor(1, 2, 4, 4)).fails("v")
    yield s.call(q, k, v, s.tensor(3, 3)).fails("mask")
    yield s.call(q, k, v, s.array([True, False], dtype="bool")).fails("mask")


def _backward_calls(
    v4: bool,
    grad_out: Operand,
    q: Operand,
    k: Operand,
    v: Operand,
    out: Operand,
    lse: Operand,
    mask: Operand,
    causal: bool,
    scale: float | None,
    grad_q: Operand,
    grad_k: Operand,
    grad_v: Operand,
) -> Calls:
    hidden, mode, blind = yield from _aclnn_mask(q, k, mask, causal)
    # ACLNN's weights are exp(score - peak) / total, so `lse` and 1 serve as those two.
    peak, total = _aclnn_statistics(q)
    yield "aclnnInplaceCopy", (peak, uo.Aclnn.view(lse, (*lse.shape, 1)))
    yield "aclnnInplaceFillScalar", (total, uo.Aclnn.scalar(1.0))
    if blind is not None:
        # A peak above every score leaves such a query no weight on any key.
        yield "aclnnInplaceMaskedFillScalar", (peak, blind, uo.Aclnn.scalar(1e30))
    attributes, unused = _aclnn_attributes(q, scale), uo.Aclnn.scratch((0,), q.dtype)
    inputs = q, k, v, grad_out, None, None, None, hidden, peak, total, unused, out
    if v4:
        absent = *(None,) * 8, *_NO_PREFIX_OR_LENGTHS  # No sink, ropes or scales.
        rest = "", _USUAL_PRECISION, mode, _NO_BIAS, *_NO_DROPOUT, _SAME_DTYPE
        results = grad_q, grad_k, grad_v, None, None, unused, None
        yield "aclnnFlashAttentionScoreGradV4", (*inputs, *absent, *attributes, *rest, *results)
    else:
        attributes = _NO_PREFIX, *attributes, _USUAL_PRECISION, mode
        yield (
            "aclnnFlashAttentionScoreGrad",
            (*inputs, *attributes, grad_q, grad_k, grad_v, unused),
        )


@uo.op(
    "attention_backward(Tensor grad_out, Tensor q, Tensor k, Tensor v, Tensor out, Tensor lse, "
    "Tensor? mask=None, bool causal=False, float? scale=None) "
    "-> (Tensor grad_q, Tensor grad_k, Tensor grad_v)",
    cpu=uo.Prebuilt("attention_backward"),
    ascend=_aclnn_kernels("aclnnFlashAttentionScoreGrad", _backward_calls),
    private=True,
)
def attention_backward(
    grad_out: TensorSpec,
    q: TensorSpec,
    k: TensorSpec,
    v: TensorSpec,
    out: TensorSpec,
    lse: TensorSpec,
    mask: TensorSpec | None,
) -> tuple[TensorSpec, TensorSpec, TensorSpec]:
    """The gradients of `attention`, from its results: the weights are computed again."""
    _check_operands(q, k, v, mask)
    check_same_dtype(q=q, out=out, grad_out=grad_out)
    for name, tensor in (("out", out), ("grad_out", grad_out)):
        check_shape(name, tensor, (*q.shape[:3], v.shape[3]), "like the result of attention")
    check_shape("lse", lse, q.shape[:3], "with one number for each query in 'q'")
    uo.check(
        lse.dtype == statistic_dtype(q.dtype),
        f"'lse' has dtype {lse.dtype}, but must be {statistic_dtype(q.dtype)}.",
        error=TypeError,
    )
    return q, k, v


@attention_backward.reference
def _(
    xp: Namespace,
    grad_out: Array,
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    lse: Array,
    mask: Array,
    causal: bool,
    scale: float | None,
) -> tuple[Array, Array, Array]:
    shift = xp.expand_dims(xp.where(lse == -xp.inf, xp.zeros_like(lse), lse), axis=3)
    weights = xp.exp(_scores(xp, q, k, mask, causal, scale) - shift)
    grad_weights = xp.matmul(grad_out, xp.matrix_transpose(_for_each_query_head(xp, v, q)))
    centre = xp.sum(grad_out * out, axis=3, keepdims=True)
    grad_scores = weights * (grad_weights - centre) * scale_for(q, scale)
    return (
        xp.matmul(grad_scores, _for_each_query_head(xp, k, q)),
        _sum_over_query_heads(xp, xp.matmul(xp.matrix_transpose(grad_scores), q), k),
        _sum_over_query_heads(xp, xp.matmul(xp.matrix_transpose(weights), grad_out), v),
    )


@attention_backward.independent
def _(mask: TensorSpec | None) -> Cuts:
    names = ("grad_out", "q", "k", "v", "out", "lse", "grad_q", "grad_k", "grad_v")
    return [_cut(dim, mask, *names) for dim in (0, 1)]


@attention_backward.samples
def _(s: Sampler) -> Samples:
    for q, k, v, mask, causal, scale in _operand_samples(s):
        grad_out, out = (s.tensor(*q.shape[:3], v.shape[3]) for _ in range(2))
        lse = s.tensor(*q.shape[:3], dtype=statistic_dtype(s.dtype), low=4, high=6)
        yield s.call(grad_out, q, k, v, out, lse, mask, causal=causal, scale=scale)
    q = s.tensor(1, 2, 3, 4)
    yield s.call(q, q, q, q, q, s.tensor(1, 2, 4, dtype=statistic_dtype(s.dtype))).fails("lse")
