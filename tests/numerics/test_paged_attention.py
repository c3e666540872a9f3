"""paged_attention and merge_attention at realistic sizes, against torch in float64."""

import itertools
import math

import pytest
import torch

import unified_ops as uo

TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}
DECODE = [1] * 5, [1, 31, 300, 1100, 64]
MIXED = [1, 130, 0, 2, 70, 3, 1], [700, 130, 9, 400, 333, 2, 0]


def batch(queries, keys, *, heads=(9, 3), widths=(64, 64), block_size=16, dtype=torch.float32):
    """The arguments of a call. Unused slots hold NaN, and unused entries of the table -1."""
    torch.manual_seed(0)
    counts = [-(-length // block_size) for length in keys]
    free = torch.randperm(sum(counts) + 1).tolist()
    table = torch.full((len(keys), max(counts) + 2), -1, dtype=torch.int32)
    caches = [
        torch.full((len(free), block_size, heads[1], width), math.nan, dtype=dtype)
        for width in widths
    ]
    for row, count, length in zip(table, counts, keys, strict=True):
        row[:count] = torch.tensor([free.pop() for _ in range(count)])
        positions = torch.arange(length)
        for cache in caches:
            rows = torch.randn(length, *cache.shape[2:]).to(dtype)
            cache[row[positions // block_size], positions % block_size] = rows
    q = torch.randn(sum(queries), heads[0], widths[0]).to(dtype)
    return q, *caches, table, [0, *itertools.accumulate(queries)], list(keys)


def attend(q, k, v, seen, softcap=0.0):
    """For [heads, tokens, width]."""
    k, v = (each.double().repeat_interleave(len(q) // len(each), 0) for each in (k, v))
    scores = q.double() @ k.mT / math.sqrt(q.shape[2])
    scores = softcap * torch.tanh(scores / softcap) if softcap else scores
    scores = scores.masked_fill(~seen, -math.inf)
    return scores.softmax(2).nan_to_num() @ v, scores.logsumexp(2)


def gathered(q, keys, values, table, bounds, lengths, causal=True, window_left=-1, softcap=0.0):
    results = []
    for row, (begin, end), length in zip(table, itertools.pairwise(bounds), lengths, strict=True):
        k, v = (cache[row].flatten(0, 1)[:length].transpose(0, 1) for cache in (keys, values))
        seen = torch.ones(end - begin, length, dtype=torch.bool)
        seen = seen.tril(length - len(seen)) if causal else seen
        seen = seen.triu(length - len(seen) - window_left) if window_left >= 0 else seen
        results.append(attend(q[begin:end].transpose(0, 1), k, v, seen, softcap))
    return [torch.cat(parts, 1).transpose(0, 1) for parts in zip(*results, strict=True)]


def assert_agrees(arguments, **options):
    out, lse = uo.torch.paged_attention(*arguments, **options)
    expected_out, expected_lse = gathered(*arguments, **options)
    error = TOLERANCES[out.dtype]
    torch.testing.assert_close(out.double(), expected_out, atol=error, rtol=error)
    torch.testing.assert_close(lse.double(), expected_lse, atol=min(error, 1e-4), rtol=0)


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("lengths", [DECODE, MIXED], ids=["decode", "mixed"])
def test_ragged_sequences_agree_with_torch(lengths, dtype):
    assert_agrees(batch(*lengths, dtype=dtype))


@pytest.mark.parametrize("heads", [(4, 4), (4, 2), (32, 8), (10, 2), (7, 1), (8, 1), (16, 1)])
@pytest.mark.parametrize(("widths", "block_size"), [((128, 128), 128), ((80, 48), 5), ((7, 9), 1)])
def test_any_heads_widths_and_blocks(heads, widths, block_size):
    assert_agrees(batch([1, 21], [250, 99], heads=heads, widths=widths, block_size=block_size))


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("window_left", [0, 1, 37, 200, 2**63 - 1])
def test_windows_and_softcaps(window_left, causal):
    arguments = batch(*MIXED)
    out, lse = uo.torch.paged_attention(*arguments, causal, window_left, None, 2.0)
    expected = gathered(*arguments, causal, min(window_left, 10**6), 2.0)
    torch.testing.assert_close([out.double(), lse.double()], expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize("window_left", [-1, 1700])
def test_a_long_context(queries, window_left):
    assert_agrees(batch([queries], [20000], heads=(2, 1)), window_left=window_left)


@pytest.mark.parametrize("queries", [1, 40])
def test_what_a_window_has_left_is_not_read(queries):
    q, keys, values, table, *lengths = batch([queries], [500 + queries])
    expected = gathered(q, keys, values, table, *lengths, window_left=100)
    # The first query sees the keys from 400 on, which begin block 25.
    for cache in (keys, values):
        cache[table[0, :25]] = math.nan
    table[0, :25] = 2**31 - 1
    out, _ = uo.torch.paged_attention(q, keys, values, table, *lengths, window_left=100)
    torch.testing.assert_close(out.double(), expected[0], atol=1e-5, rtol=0)


def test_caches_may_be_views_of_one_tensor_with_the_heads_outside():
    q, keys, values, *rest = batch(*MIXED)
    both = torch.stack([keys, values], 1).transpose(2, 3).contiguous().transpose(2, 3)
    assert_agrees((q, both[:, 0], both[:, 1], *rest))


def test_a_block_may_lie_beyond_two_to_the_31_elements():
    q, keys, _, table, *lengths = batch([1, 30], [20, 30], dtype=torch.bfloat16)
    # Memory that is never touched is never mapped.
    huge = torch.empty(2**31 // keys[0].numel() + 9, *keys.shape[1:], dtype=keys.dtype)
    huge[-len(keys) :] = keys
    out, _ = uo.torch.paged_attention(q, huge, huge, table + len(huge) - len(keys), *lengths)
    expected, _ = gathered(q, keys, keys, table, *lengths)
    torch.testing.assert_close(out.double(), expected, atol=2e-2, rtol=0)


@pytest.mark.parametrize("lengths", [([1], [3000]), DECODE, MIXED])
def test_the_bits_do_not_depend_on_the_threads(lengths):
    arguments, before = batch(*lengths), torch.get_num_threads()
    try:
        results = []
        for threads in (1, 2, 7, 40):
            torch.set_num_threads(threads)
            results.append(uo.torch.paged_attention(*arguments))
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(results[1:], results[:-1], atol=0, rtol=0)


@pytest.mark.parametrize("queries", [1, 40])
def test_a_nan_in_a_key_spoils_only_its_own_sequence(queries):
    q, keys, values, table, *lengths = batch([queries] * 2, [300, 300])
    keys[table[0, 3], 5] = math.nan
    out, lse = uo.torch.paged_attention(q, keys, values, table, *lengths)
    for result in (out, lse):
        assert result[:queries].isnan().all()
        assert result[queries:].isfinite().all()


@pytest.mark.parametrize(
    ("table", "bounds", "lengths", "message"),
    [
        ([[0, 1], [2, -1]], [0, 1, 3], [8, 5], r"'block_table' holds -1 at \[1, 1\]"),
        ([[0, 3], [2, 0]], [0, 1, 3], [8, 5], "'block_table' holds 3 .* have 3 blocks"),
        ([[0, 1], [2, 0]], [0, 1, 3], [8, 9], "'seqlens_k' holds 9 at position 1"),
        ([[0, 1], [2, 0]], [0, 1, 3], [-1, 5], "'seqlens_k' holds -1 at position 0"),
        ([[0, 1], [2, 0]], [0, 1, 3], [8], "'seqlens_k' has 1 entries"),
        ([[0, 1], [2, 0]], [1, 3], [8, 5], "'cu_seqlens_q' has 2 entries, but must have 3"),
        ([[0, 1], [2, 0]], [1, 2, 3], [8, 5], "'cu_seqlens_q' goes from 1 to 3"),
        ([[0, 1], [2, 0]], [0, 1, 2], [8, 5], "'cu_seqlens_q' goes from 0 to 2"),
        ([[0, 1], [2, 0]], [0, 4, 3], [8, 5], "'cu_seqlens_q' falls from 4 to 3"),
    ],
)
def test_a_wrong_table_or_length_is_named(table, bounds, lengths, message):
    q, cache = torch.zeros(3, 2, 8), torch.zeros(3, 4, 2, 8)
    with pytest.raises(uo.UnifiedOpsError, match=f"paged_attention: .*{message}"):
        uo.torch.paged_attention(q, cache, cache, torch.tensor(table), bounds, lengths)


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_two_halves_merge_into_attention_over_all_keys(dtype):
    torch.manual_seed(0)
    q, k, v = (torch.randn(8, length, 72, dtype=torch.float64) * 2 for length in (301, 90, 90))
    seen = torch.ones(301, 90, dtype=torch.bool).tril(-5)
    sides = []
    for half in (slice(40), slice(40, None)):
        out, lse = attend(q, k[:, half], v[:, half], seen[:, half])
        out[lse == -math.inf] = math.nan
        sides += [out.to(dtype), lse.to(torch.promote_types(dtype, torch.float32))]
    merged = [each.double() for each in uo.torch.merge_attention(*sides)]
    error = TOLERANCES[dtype]
    torch.testing.assert_close(merged, attend(q, k, v, seen), atol=error, rtol=error)


def test_the_gradients_of_a_merge_are_torchs_and_finite_beside_an_empty_side():
    torch.manual_seed(0)
    sides = [torch.randn(shape) for shape in ((50, 16), (50,)) * 2]
    sides[1][:3] = -math.inf
    out_a, lse_a, out_b, lse_b = (each.requires_grad_() for each in sides)
    shares = torch.stack([lse_a, lse_b]).softmax(0)[..., None]
    expected = shares[0] * out_a + shares[1] * out_b, torch.stack([lse_a, lse_b]).logsumexp(0)
    grads = torch.randn(50, 16), torch.randn(50)
    torch.testing.assert_close(
        torch.autograd.grad(uo.torch.merge_attention(*sides), sides, grads),
        torch.autograd.grad(expected, sides, grads),
    )
