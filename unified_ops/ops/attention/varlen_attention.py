"""Attention on a packed batch: sequences of different lengths, one after another."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import unified_ops as uo
from unified_ops.typing import (
    Array,
    Cuts,
    Gradients,
    Namespace,
    Sampler,
    Samples,
    SampleTensor,
    TensorSpec,
)

from .._checks import check_floating, check_same_dtype, statistic_dtype
from .._layout import check_rank, check_shape
from . import _maths, _varlen_on_ascend
from ._lengths import check_packing
from ._maths import Options
from ._operands import check_like_results, check_window, results_for
from ._shared import check_heads, check_softcap

_ATTRIBUTES = (
    "SymInt[] cu_seqlens_q, SymInt[] cu_seqlens_k, bool causal=False, int[2] window=[-1, -1], "
    "float? scale=None, float softcap=0.0"
)


def _check_arguments(
    q: TensorSpec, k: TensorSpec, v: TensorSpec, window: Sequence[int], softcap: float
) -> None:
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        check_rank(name, tensor, "tokens", "heads", "width")
    check_floating(q=q)
    check_same_dtype(q=q, k=k, v=v)
    check_shape("k", k, (*k.shape[:2], q.shape[2]), "with the width of 'q'")
    check_shape("v", v, (*k.shape[:2], v.shape[2]), "with a value for each key in 'k'")
    check_heads(q.shape[1], k.shape[1], "k")
    check_window(window)
    check_softcap(softcap)


@uo.op(
    f"varlen_attention(Tensor q, Tensor k, Tensor v, {_ATTRIBUTES}) -> (Tensor out, Tensor lse)",
    cpu=uo.Prebuilt("varlen_attention"),
    ascend=_varlen_on_ascend.FORWARD,
    nondifferentiable=("lse",),
    autocast="low",
)
def varlen_attention(
    q: TensorSpec, k: TensorSpec, v: TensorSpec, window: Sequence[int], softcap: float
) -> tuple[TensorSpec, TensorSpec]:
    """`attention` on each sequence of a packed batch, with no padding.

    Formula:
        queries = cu_seqlens_q[i] to cu_seqlens_q[i + 1]
        keys = cu_seqlens_k[i] to cu_seqlens_k[i + 1]
        out[queries], lse[queries] = attention(q[queries], k[keys], v[keys])

    A query never sees a key of another sequence. In each sequence, `causal` and `window` line up
    the last query with the last key. A sequence may be empty. A query that sees no key gives
    zeros, and an `lse` of minus infinity. `lse` has no gradient.

    Args:
        q: `[tokens, heads, width]`, floating-point.
        k: `[key_tokens, key_heads, width]`, the dtype of `q`. `heads` is a multiple of `key_heads`.
        v: `[key_tokens, key_heads, value_width]`, the dtype of `q`.
        cu_seqlens_q: The running totals of the sequences' queries, from 0 to `tokens`.
        cu_seqlens_k: The running totals of their keys, from 0 to `key_tokens`.
        causal: Whether to hide the keys after a query's own.
        window: `[left, right]`: how many keys a query sees before and after its own. -1 is
            unlimited.
        scale: Multiplies `q @ k^T`. The default is `1 / sqrt(width)`.
        softcap: Turns each scaled score `s` into `softcap * tanh(s / softcap)`. 0 is no limit.

    Returns:
        out: `[tokens, heads, value_width]`, the dtype of `q`.
        lse: `[tokens, heads]`, float32 (float64 for float64). The logarithm of each softmax's
            denominator.

    Raises:
        ValueError: If the running totals do not go from 0 to the number of tokens, if they fall,
            or if the two lists have different lengths.

    Example:
        >>> q = k = np.zeros((3, 1, 2), np.float32)  # Equal scores give the mean of the values.
        >>> v = np.array([2, 4, 8], np.float32).reshape(3, 1, 1)
        >>> out, lse = uo.numpy.varlen_attention(q, k, v, [0, 2, 3], [0, 2, 3])
        >>> out.ravel()
        array([3., 3., 8.], dtype=float32)
    """
    _check_arguments(q, k, v, window, softcap)
    return results_for(q, v)


@uo.op(
    "varlen_attention_backward(Tensor grad_out, Tensor q, Tensor k, Tensor v, Tensor out, "
    f"Tensor lse, {_ATTRIBUTES}) -> (Tensor grad_q, Tensor grad_k, Tensor grad_v)",
    cpu=uo.Prebuilt("varlen_attention_backward"),
    ascend=_varlen_on_ascend.BACKWARD,
    private=True,
)
def varlen_attention_backward(
    grad_out: TensorSpec,
    q: TensorSpec,
    k: TensorSpec,
    v: TensorSpec,
    out: TensorSpec,
    lse: TensorSpec,
    window: Sequence[int],
    softcap: float,
) -> tuple[TensorSpec, TensorSpec, TensorSpec]:
    """The gradients of `varlen_attention`, which compute the weights again from `lse`."""
    _check_arguments(q, k, v, window, softcap)
    check_like_results(q, v, grad_out, out, lse=lse)
    return q, k, v


def _pieces(
    xp: Namespace,
    q: Array,
    k: Array,
    cu_seqlens_q: Sequence[int],
    cu_seqlens_k: Sequence[int],
    options: Options,
) -> list[tuple[slice, slice, Options]]:
    """The queries, the keys and the options of each call of attention that the reference makes."""
    if isinstance(cu_seqlens_q, Sequence) and isinstance(cu_seqlens_k, Sequence):
        check_packing(cu_seqlens_q, cu_seqlens_k, q.shape[0], k.shape[0])
        sizes = *cu_seqlens_q, *cu_seqlens_k, q.shape[0], k.shape[0]
        if all(isinstance(size, int) for size in sizes):
            pairs = zip(*map(itertools.pairwise, (cu_seqlens_q, cu_seqlens_k)), strict=True)
            pieces = [(slice(*queries), slice(*keys), options) for queries, keys in pairs]
            return pieces or [(slice(None), slice(None), options)]
    # In a graph the lengths may be symbols or data, so no shape can follow from them. Then there is
    # one call for all tokens, with a mask.
    query_sequence, query_place = _locate(xp, q, cu_seqlens_q)
    key_sequence, key_place = _locate(xp, k, cu_seqlens_k)
    mask = query_sequence[:, None] == key_sequence
    ahead = key_place - query_place[:, None]
    for condition in _maths.within_limits(ahead, options.causal, options.window):
        mask = mask & condition
    return [(slice(None), slice(None), Options(mask, scale=options.scale, softcap=options.softcap))]


def _locate(xp: Namespace, x: Array, totals: Sequence[int]) -> tuple[Array, Array]:
    """For each token, the number of its sequence, and its position counted from that one's end."""
    bounds, token = xp.asarray(totals, dtype=xp.int64), xp.arange(x.shape[0])
    sequence = xp.sum(bounds <= token[:, None], axis=1)
    return sequence, token - xp.take(bounds, sequence, axis=0)


def _as_batch(xp: Namespace, x: Array, tokens: slice) -> Array:
    """Some tokens of a packed tensor, as a batch of one sequence."""
    return xp.expand_dims(xp.moveaxis(x[tokens, ...], 0, 1), axis=0)


def _packed(xp: Namespace, batches: Sequence[Array]) -> Array:
    return xp.moveaxis(xp.squeeze(xp.concat(list(batches), axis=2), axis=0), 0, 1)


@varlen_attention.reference
def _(
    xp: Namespace,
    q: Array,
    k: Array,
    v: Array,
    cu_seqlens_q: Sequence[int],
    cu_seqlens_k: Sequence[int],
    causal: bool,
    window: Sequence[int],
    scale: float | None,
    softcap: float,
) -> tuple[Array, ...]:
    results, given = [], Options(None, causal, scale, window, softcap)
    for queries, keys, options in _pieces(xp, q, k, cu_seqlens_q, cu_seqlens_k, given):
        operands = _as_batch(xp, q, queries), _as_batch(xp, k, keys), _as_batch(xp, v, keys)
        results.append(_maths.forward(xp, *operands, options))
    return tuple(_packed(xp, each) for each in zip(*results, strict=True))


@varlen_attention_backward.reference
def _(
    xp: Namespace,
    grad_out: Array,
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    lse: Array,
    cu_seqlens_q: Sequence[int],
    cu_seqlens_k: Sequence[int],
    causal: bool,
    window: Sequence[int],
    scale: float | None,
    softcap: float,
) -> tuple[Array, ...]:
    results, given = [], Options(None, causal, scale, window, softcap)
    for queries, keys, options in _pieces(xp, q, k, cu_seqlens_q, cu_seqlens_k, given):
        operands = _as_batch(xp, q, queries), _as_batch(xp, k, keys), _as_batch(xp, v, keys)
        grad, saved_out, saved_lse = (_as_batch(xp, x, queries) for x in (grad_out, out, lse))
        results.append(_maths.backward(xp, grad, *operands, saved_out, saved_lse, options)[:3])
    return tuple(_packed(xp, each) for each in zip(*results, strict=True))


@varlen_attention.backward
def _(
    xp: Namespace,
    grad_out: Array,
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    lse: Array,
    cu_seqlens_q: Sequence[int],
    cu_seqlens_k: Sequence[int],
    causal: bool,
    window: Sequence[int],
    scale: float | None,
    softcap: float,
) -> Gradients:
    return xp.ops.varlen_attention_backward(
        grad_out, q, k, v, out, lse, cu_seqlens_q, cu_seqlens_k, causal, window, scale, softcap
    )


@varlen_attention.independent
def _() -> Cuts:
    return [dict.fromkeys(("q", "k", "v", "out", "lse"), 1)]


@varlen_attention_backward.independent
def _() -> Cuts:
    names = "grad_out", "q", "k", "v", "out", "lse", "grad_q", "grad_k", "grad_v"
    return [dict.fromkeys(names, 1)]


def _good_samples(s: Sampler) -> Iterator[tuple[tuple[SampleTensor, ...], dict[str, Any]]]:
    """q, k and v, and the other arguments by name."""
    rows, depth = s.sizes(rows=3, depth=8)
    for queries, keys, value_width, options in (
        ([rows, 0, 2], [rows, 0, 2], depth, {"causal": True}),
        ([2, rows], [4, rows + 1], depth // 2, {"window": (1, 1), "scale": 0.5}),
        ([3, 1, 0], [2, 0, rows], depth + 3, {"causal": True, "softcap": 1.5}),
    ):
        q, k = s.tensor(sum(queries), 4, depth), s.tensor(sum(keys), 2, depth)
        totals = {
            "cu_seqlens_q": [0, *itertools.accumulate(queries)],
            "cu_seqlens_k": [0, *itertools.accumulate(keys)],
        }
        yield (q, k, s.tensor(sum(keys), 2, value_width)), {**totals, **options}


@varlen_attention.samples
def _(s: Sampler) -> Samples:
    for operands, options in _good_samples(s):
        yield s.call(*operands, **options)
    x, totals = s.tensor(3, 2, 4), [0, 1, 3]
    yield s.call(s.tensor(1, 3, 2, 4), x, x, totals, totals).fails("q")
    yield s.call(x, s.tensor(3, 2, 5), x, totals, totals).fails("k")
    yield s.call(x, x, s.tensor(4, 2, 4), totals, totals).fails("v")
    yield s.call(x, x, x, totals, totals, window=(0, -2)).fails("window")
    yield s.call(x, x, x, [0, 1, 4], totals).fails("cu_seqlens_q", in_kernel=True)
    yield s.call(x, x, x, totals, [0, 4, 3]).fails("cu_seqlens_k", in_kernel=True)
    yield s.call(x, x, x, totals, [0, 3]).fails("cu_seqlens_k", in_kernel=True)


@varlen_attention_backward.samples
def _(s: Sampler) -> Samples:
    for (q, k, v), options in _good_samples(s):
        grad_out, out = (s.tensor(*q.shape[:2], v.shape[2]) for _ in range(2))
        lse = s.tensor(*q.shape[:2], dtype=statistic_dtype(s.dtype), low=4, high=6)
        yield s.call(grad_out, q, k, v, out, lse, **options)
    x, lse = s.tensor(3, 2, 4), s.tensor(3, 2, dtype=statistic_dtype(s.dtype))
    yield s.call(x, x, x, x, x, lse, [0, 2], [0, 3]).fails("cu_seqlens_q", in_kernel=True)
