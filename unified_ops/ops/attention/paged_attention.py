"""Attention over a paged cache, for a batch of sequences of any lengths."""

import itertools
from collections.abc import Sequence
from typing import Any

import unified_ops as uo
from unified_ops.typing import (
    Array,
    Case,
    Cuts,
    Namespace,
    Sampler,
    Samples,
    TensorSpec,
)

from .._checks import check_floating, check_same_dtype, statistic_dtype
from .._layout import check_indices, check_rank, check_shape
from ._lengths import check_bounds, check_lengths
from ._paged_on_ascend import KERNELS
from ._shared import at_least_one, check_heads, check_softcap, scale_for, softmax_and_lse


@uo.op(
    "paged_attention(Tensor q, Tensor key_cache, Tensor value_cache, Tensor block_table, "
    "SymInt[] cu_seqlens_q, SymInt[] seqlens_k, bool causal=True, int window_left=-1, "
    "float? scale=None, float softcap=0.0) -> (Tensor out, Tensor lse)",
    cpu=uo.Prebuilt("paged_attention"),
    ascend=KERNELS,
    nondifferentiable=("out", "lse"),
    autocast={"q": "low"},  # Casting a cache would copy all of it.
)
def paged_attention(
    q: TensorSpec,
    key_cache: TensorSpec,
    value_cache: TensorSpec,
    block_table: TensorSpec,
    window_left: int,
    softcap: float,
) -> tuple[TensorSpec, TensorSpec]:
    """Attention of packed queries over a paged cache, for decoding, prefill or a mixture.

    Formula:
        queries = cu_seqlens_q[i] to cu_seqlens_q[i + 1]
        k[j] = key_cache[block_table[i, j // block_size], j % block_size]    for j < seqlens_k[i]
        out[queries], lse[queries] = attention(q[queries], k, v)             with v like k

    The caches are those of `scatter_kv_cache`, and must already hold the new tokens. Slots and
    entries of the table that no query sees may hold anything. In each sequence, the last query
    lines up with the last key. A query that sees no key gives zeros, and an `lse` of minus
    infinity. There is no gradient.

    Args:
        q: `[tokens, heads, width]`, floating-point.
        key_cache: `[blocks, block_size, key_heads, width]`, the dtype of `q`. `heads` is a multiple
            of `key_heads`.
        value_cache: `[blocks, block_size, key_heads, value_width]`, the dtype of `q`.
        block_table: `[sequences, blocks_per_sequence]`, int32 or int64. The blocks of each
            sequence, in order.
        cu_seqlens_q: The running totals of the sequences' queries, from 0 to `tokens`.
        seqlens_k: The number of keys in each sequence, with those of the new tokens.
        causal: Whether to hide the keys after a query's own.
        window_left: How many keys a query sees before its own. -1 is unlimited.
        scale: Multiplies `q @ k^T`. The default is `1 / sqrt(width)`.
        softcap: Turns each scaled score `s` into `softcap * tanh(s / softcap)`. 0 is no limit.

    Returns:
        out: `[tokens, heads, value_width]`, the dtype of `q`.
        lse: `[tokens, heads]`, float32 (float64 for float64). The logarithm of each softmax's
            denominator.

    Raises:
        ValueError: If the lengths do not fit `q` and `block_table`.
        IndexError: On the CPU, if a block that a query sees is not in the caches.

    Example:
        >>> q, keys = np.zeros((1, 1, 2), np.float32), np.zeros((2, 2, 1, 2), np.float32)
        >>> values = np.array([1, 100, 2, 6], np.float32).reshape(2, 2, 1, 1)
        >>> table = np.array([[1, 0]], np.int32)  # The three values are 2, 6 and 1.
        >>> out, lse = uo.numpy.paged_attention(q, keys, values, table, [0, 1], [3])
        >>> out.ravel()
        array([3.], dtype=float32)
    """
    check_rank("q", q, "tokens", "heads", "width")
    for name, cache in (("key_cache", key_cache), ("value_cache", value_cache)):
        check_rank(name, cache, "blocks", "block_size", "heads", "width")
    check_rank("block_table", block_table, "sequences", "blocks")
    check_floating(q=q)
    check_same_dtype(q=q, key_cache=key_cache, value_cache=value_cache)
    check_indices(block_table=block_table)
    slots, value_width = key_cache.shape[:3], value_cache.shape[3]
    check_shape("key_cache", key_cache, (*slots, q.shape[2]), "with the width of 'q'")
    check_shape("value_cache", value_cache, (*slots, value_width), "with a value for each key")
    check_heads(q.shape[1], key_cache.shape[2], "key_cache")
    uo.check(window_left >= -1, f"'window_left' is {window_left}, but must be -1 or more.")
    check_softcap(softcap)
    rows = q.shape[:2]
    return TensorSpec((*rows, value_width), q.dtype), TensorSpec(rows, statistic_dtype(q.dtype))


def _gathered(xp: Namespace, cache: Array, table: Array, used: Array) -> Array:
    """[sequences, heads, keys, width], with zeros for the keys that are not `used`."""
    sequences, keys = used.shape
    blocks = xp.take(cache, xp.reshape(table, (sequences * table.shape[1],)), axis=0)
    rows = xp.reshape(blocks, (sequences, keys, cache.shape[2], cache.shape[3]))
    return xp.permute_dims(xp.where(used[:, :, None, None], rows, 0), (0, 2, 1, 3))


@paged_attention.reference
def _(
    xp: Namespace,
    q: Array,
    key_cache: Array,
    value_cache: Array,
    block_table: Array,
    cu_seqlens_q: Sequence[int],
    seqlens_k: Sequence[int],
    causal: bool,
    window_left: int,
    scale: float | None,
    softcap: float,
) -> tuple[Array, Array]:
    # In a graph the lengths may be data, so no shape can follow from them. So every token attends
    # to every sequence, and then keeps only the result for its own sequence.
    (tokens, heads, width), (sequences, blocks) = q.shape, block_table.shape
    _, block_size, key_heads, value_width = value_cache.shape
    sharing, keys = heads // at_least_one(key_heads), blocks * block_size
    if isinstance(cu_seqlens_q, Sequence) and isinstance(seqlens_k, Sequence):
        check_bounds(cu_seqlens_q, len(seqlens_k), sequences, tokens)
        check_lengths(seqlens_k, blocks, block_size)
    bounds = xp.asarray(cu_seqlens_q, dtype=xp.int64)[:, None]
    lengths = xp.asarray(seqlens_k, dtype=xp.int64)[:, None]
    begins, ends, token, key = bounds[:-1, :], bounds[1:, :], xp.arange(tokens), xp.arange(keys)
    owns = (begins <= token) & (token < ends)
    behind = (token - ends + lengths)[:, :, None] - key
    seen = owns[:, :, None] & (key < lengths)[:, None, :]
    if causal:
        seen = seen & (behind >= 0)
    if window_left >= 0:
        seen = seen & (behind <= window_left)
    used = xp.any(seen, axis=1)
    is_read = xp.any(xp.reshape(used, (sequences, blocks, block_size)), axis=2)
    table = xp.where(is_read, block_table, 0)

    by_head = xp.permute_dims(xp.reshape(q, (tokens, key_heads, sharing, width)), (1, 0, 2, 3))
    queries = xp.reshape(by_head, (1, key_heads, tokens * sharing, width))
    scores = xp.matmul(queries, xp.matrix_transpose(_gathered(xp, key_cache, table, used)))
    scores = scores * scale_for(q, scale)
    if softcap:
        scores = softcap * xp.tanh(scores / softcap)
    by_token = xp.reshape(scores, (sequences, key_heads, tokens, sharing, keys))
    by_token = xp.where(seen[:, None, :, None, :], by_token, -xp.inf)
    weights, lse = softmax_and_lse(xp, xp.reshape(by_token, scores.shape))
    out = xp.matmul(weights, _gathered(xp, value_cache, table, used))

    def own(results: Array, size: int) -> Array:
        results = xp.reshape(results, (sequences, key_heads, tokens, sharing * size))
        return xp.permute_dims(
            xp.sum(xp.where(owns[:, None, :, None], results, 0), axis=0), (1, 0, 2)
        )

    return (
        xp.reshape(own(out, value_width), (tokens, heads, value_width)),
        xp.reshape(own(lse, 1), (tokens, heads)),
    )


@paged_attention.independent
def _() -> Cuts:
    return [{"q": 1, "key_cache": 2, "value_cache": 2, "out": 1, "lse": 1}]


@paged_attention.samples
def _(s: Sampler) -> Samples:
    rows, depth = s.sizes(rows=3, depth=16)

    def call(
        queries: Sequence[int],
        keys: Sequence[int],
        block_size: int,
        widths: tuple[int, int] = (depth, depth),
        index: str = "int32",
        **options: Any,
    ) -> Case:
        blocks = max(keys) // block_size + 1
        table = s.rng.permutation(len(keys) * blocks).reshape(len(keys), blocks)
        caches = (s.tensor(table.size, block_size, 2, width) for width in widths)
        q, bounds = s.tensor(sum(queries), 4, widths[0]), [0, *itertools.accumulate(queries)]
        return s.call(q, *caches, s.array(table, dtype=index), bounds, list(keys), **options)

    yield call([1, 1], [rows + 16, rows], 16)
    yield call([rows + 2, 1, 0, 2], [rows + 4, 7, 3, 2], 4, (depth, depth + 3), "int64")
    yield call([2, 5], [9, 4], 4, causal=False, scale=0.5)
    yield call([6, 1], [13, 9], 4, window_left=2, softcap=1.5)
    yield call([3, 1], [2, 0], 2)
    yield call([1, 1, 1], [20, 0, 9], 16, (16, 16), "int64", window_left=5)
    yield call([3, 3, 0, 1], [3, 6, 1, 4], 128, (16, 16), window_left=2)
    yield call([1], [3], 4, window_left=-2).fails("window_left")
    yield call([1], [3], 4, softcap=-1.0).fails("softcap")
    q, cache, table = s.tensor(2, 4, 8), s.tensor(3, 4, 2, 8), s.array([[2, 0]], dtype="int32")
    yield s.call(s.tensor(2, 3, 8), cache, cache, table, [0, 2], [5]).fails("q")
    yield s.call(q, s.tensor(3, 4, 2, 7), cache, table, [0, 2], [5]).fails("key_cache")
    yield s.call(q, cache, s.tensor(3, 5, 2, 8), table, [0, 2], [5]).fails("value_cache")
    yield s.call(q, cache, cache, s.tensor(1, 2), [0, 2], [5]).fails("block_table")
    beyond = s.array([[2, 3]], dtype="int32")
    yield s.call(q, cache, cache, beyond, [0, 2], [5]).fails("block_table", in_kernel=True)
    yield s.call(q, cache, cache, table, [0, 3], [5]).fails("cu_seqlens_q", in_kernel=True)
    yield s.call(q, cache, cache, table, [0, 2], [9]).fails("seqlens_k", in_kernel=True)
