"""Filter logits so that only the most likely tokens can be sampled."""

import math

import unified_ops as uo
from unified_ops.typing import Array, Calls, Cuts, Namespace, Operand, Sampler, Samples, TensorSpec

from .._ascend import ACLNN_FLOATS, a2_or_later, as_rows, cast, deliver, stand_in
from .._checks import check_dtype_or_float32, check_floating
from .._layout import check_indices, check_shape
from .._ranking import nan_as_infinity

# ApplyTopKTopP reads outside its buffer if `k` is below 1, above this limit, or above the width.
_MOST_K = 1024


def _count_calls(k: Operand, width: int, count: Operand) -> Calls:
    """Write `k` to `count`. Where `k` is out of range and so removes nothing, write `width`."""
    clamped = uo.Aclnn.scratch(k.shape, k.dtype)
    yield "aclnnClamp", (k, uo.Aclnn.scalar(0), uo.Aclnn.scalar(width), clamped)
    yield "aclnnThreshold", (clamped, uo.Aclnn.scalar(0), uo.Aclnn.scalar(width), count)


def _top_k_calls(logits: Operand, count: Operand, out: Operand) -> Calls:
    """Keep the top `count` of each row by sorting, which has no limit. It overwrites `count`."""
    falling, order, goes = (
        uo.Aclnn.scratch(logits.shape, dtype) for dtype in (logits.dtype, "int64", "bool")
    )
    kth = uo.Aclnn.scratch((count.numel, 1), logits.dtype)
    yield "aclnnSort", (logits, False, 1, True, falling, order)
    yield "aclnnInplaceSubs", (count, uo.Aclnn.scalar(1), uo.Aclnn.scalar(1))
    yield "aclnnGather", (falling, 1, uo.Aclnn.view(count, kth.shape), kth)
    yield "aclnnLtTensor", (logits, kth, goes)
    yield "aclnnInplaceCopy", (out, logits)
    yield "aclnnInplaceMaskedFillScalar", (out, goes, uo.Aclnn.scalar(-math.inf))


def _aclnn_calls(logits: Operand, k: Operand | None, p: Operand | None, out: Operand) -> Calls:
    if k is None and p is None:
        yield "aclnnInplaceCopy", (out, logits)
        return
    logits, out = as_rows(logits), as_rows(out)
    (rows, width), count = logits.shape, None
    if k is not None:
        count = uo.Aclnn.scratch((rows,), "int32")
        yield from _count_calls(uo.Aclnn.view(k, (rows,)), width, count)
        if width > _MOST_K:  # `k` is on the device, so we cannot tell whether it is in the limit.
            top = out if p is None else uo.Aclnn.scratch(logits.shape, logits.dtype)
            yield from _top_k_calls(logits, count, top)
            if p is None:
                return
            logits, count = top, None
    if p is not None:
        p = uo.Aclnn.view(p, (rows,))
        # ApplyTopKTopP takes one dtype. Widen the logits, because rounding `p` changes the result.
        logits = yield from cast(logits, p.dtype)
    filtered = stand_in(out, logits.dtype)
    yield "aclnnApplyTopKTopP", (logits, p, count, filtered)
    yield from deliver(filtered, out)


@uo.op(
    "top_k_top_p(Tensor logits, Tensor? k=None, Tensor? p=None) -> Tensor",
    cpu=uo.Prebuilt("top_k_top_p"),
    ascend=uo.Aclnn.sequence(
        (
            "aclnnApplyTopKTopP",
            "aclnnClamp",
            "aclnnThreshold",
            "aclnnSort",
            "aclnnInplaceSubs",
            "aclnnGather",
            "aclnnLtTensor",
            "aclnnInplaceCopy",
            "aclnnInplaceMaskedFillScalar",
            "aclnnCast",
        ),
        _aclnn_calls,
        dtypes=ACLNN_FLOATS,
        when=a2_or_later,
        empty="skip",
    ),
    nondifferentiable=("out",),
)
def top_k_top_p(logits: TensorSpec, k: TensorSpec | None, p: TensorSpec | None) -> TensorSpec:
    """Set the logits outside the top `k`, and then outside the top-`p` mass, to minus infinity.

    Formula:
        out[logits < k-th largest logit] = -inf
        mass = cumsum(softmax(out))    # From the least likely token upward.
        out[mass <= 1 - p] = -inf

    - Logits that equal the k-th largest stay, so more than `k` may remain.
    - Among equal logits, `p` removes the one with the lower index first.
    - The largest logit always stays.
    - A NaN ranks as infinity. `p` removes nothing from a row that has a NaN or plus infinity.

    Args:
        logits: `[..., V]`, floating-point.
        k: `[...]`, int32 or int64, one for each row. A value below 1, or of `V` or more, removes
            nothing.
        p: `[...]`, the dtype of `logits` or float32, one for each row.

    Returns:
        The shape and dtype of `logits`.

    Example:
        >>> logits = np.float32([[1, 4, 2, 3]])  # The probabilities are 3%, 64%, 9% and 24%.
        >>> uo.numpy.top_k_top_p(logits, k=np.int32([3]))
        array([[-inf,   4.,   2.,   3.]], dtype=float32)
        >>> uo.numpy.top_k_top_p(logits, p=np.float32([0.8]))
        array([[-inf,   4., -inf,   3.]], dtype=float32)
    """
    check_floating(logits=logits)
    uo.check(logits.ndim >= 1, "'logits' has shape (), but must be [..., vocabulary].")
    if k is not None:
        check_indices(k=k)
        check_shape("k", k, logits.shape[:-1], "with a value for each row of 'logits'")
    if p is not None:
        check_dtype_or_float32(logits=logits, p=p)
        check_shape("p", p, logits.shape[:-1], "with a value for each row of 'logits'")
    return logits


@top_k_top_p.reference
def _(xp: Namespace, logits: Array, k: Array | None, p: Array | None) -> Array:
    def the_one(x: Array, is_it: Array) -> Array:
        """The element of each row where `is_it` is true, or 0 if there is none."""
        return xp.sum(xp.where(is_it, x, 0.0), axis=-1, keepdims=True)

    ranked = nan_as_infinity(xp, logits)
    order = xp.argsort(ranked, axis=-1, stable=True)
    rising = xp.take_along_axis(ranked, order, axis=-1)
    from_top = xp.flip(xp.arange(logits.shape[-1]), axis=0) + 1
    goes = xp.zeros_like(rising, dtype=xp.bool)
    if k is not None:
        is_kth = from_top == xp.astype(k, xp.int64)[..., None]
        goes = xp.any(is_kth, axis=-1, keepdims=True) & (rising < the_one(rising, is_kth))
    if p is not None:
        p = xp.astype(p, rising.dtype)[..., None]
        odds = xp.exp(rising - the_one(rising, from_top == 1))
        mass = xp.cumulative_sum(xp.where(goes, 0.0, odds), axis=-1)
        is_light = mass <= (1 - p) * the_one(mass, from_top == 1)
        goes = goes | (is_light & (p < 1) & (from_top > 1))
    filtered = xp.where(goes, -xp.inf, xp.take_along_axis(logits, order, axis=-1))
    return xp.take_along_axis(filtered, xp.argsort(order, axis=-1), axis=-1)


@top_k_top_p.independent
def _(logits: TensorSpec, k: TensorSpec | None, p: TensorSpec | None) -> Cuts:
    given = [name for name, each in (("k", k), ("p", p)) if each is not None]
    return [dict.fromkeys(("logits", *given, "out"), dim) for dim in range(logits.ndim - 1)]


@top_k_top_p.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    logits = s.tensor(rows, width, low=-4, high=4)
    k = s.array(s.rng.integers(1, width // 2 + 2, rows), dtype="int32")
    yield s.call(logits, k, s.tensor(rows, low=0.5, high=1))
    yield s.call(logits, k)
    yield s.call(s.tensor(2, rows, width), p=s.tensor(2, rows, low=0, high=1, dtype="float32"))
    ties = s.array([[1, 2, 0, 1, 1]] * 4)
    yield s.call(ties, s.array([2, 0, 9, -1], dtype="int64"), s.array([1, 0.5, 0, 1]))
    yield s.call(s.tensor(width))
    yield s.call(s.tensor()).fails("logits")
    yield s.call(s.tensor(3, 8), s.array([1, 2], dtype="int32")).fails("k")
    yield s.call(s.tensor(3, 8), s.tensor(3)).fails("k")
    yield s.call(s.tensor(3, 8), p=s.tensor(3, 1)).fails("p")
