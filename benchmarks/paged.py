"""paged_attention on 16 ragged sequences, against gathering the pages for torch's attention."""

import functools
import itertools
import subprocess
import sys
from pathlib import Path

import torch
from timing import Contender, race

import unified_ops.torch

HEADS, KEY_HEADS, WIDTH, BLOCK = 16, 4, 128, 16
_LONG, _SHORT = range(128, 2049, 128), range(32, 513, 32)
# For each case: the query count of each sequence, the key count of each, and `window_left`.
CASES = {
    "decode": ([1] * 16, _LONG, -1),
    "decode, window of 256": ([1] * 16, _LONG, 255),
    "prefill": (_SHORT, _SHORT, -1),
    "chunked prefill": ([32] * 16, range(64, 1025, 64), -1),
}
_native = functools.partial(torch.nn.functional.scaled_dot_product_attention, enable_gqa=True)


def _operands(queries, keys, dtype):
    table = torch.randperm(len(keys) * max(keys) // BLOCK, dtype=torch.int32).view(len(keys), -1)
    caches = torch.empty(2, table.numel(), BLOCK, KEY_HEADS, WIDTH, dtype=dtype).uniform_(-2, 2)
    q = torch.empty(sum(queries), HEADS, WIDTH, dtype=dtype).normal_()
    return q, *caches, table, [0, *itertools.accumulate(queries)], list(keys)


def _seen(queries, keys, window_left):
    seen = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries)
    return seen if window_left < 0 else seen.triu(keys - queries - window_left)


def _gathered(cache, table):
    """[sequences, heads, keys, width]."""
    return (
        cache.index_select(0, table.flatten()).view(len(table), -1, *cache.shape[2:]).swapaxes(1, 2)
    )


def _by_a_loop(q, keys, values, table, bounds, lengths, window_left):
    """One call for each sequence, gathering only the blocks that it sees.

    The masks are made outside the timing, because a model makes them once for all layers.
    """
    sequences = []
    for row, (begin, end), length in zip(table, itertools.pairwise(bounds), lengths, strict=True):
        queries = end - begin
        first = 0 if window_left < 0 else max(length - queries - window_left, 0)
        is_plain = queries == 1 or (queries == length and window_left < 0)
        mask = None if is_plain else _seen(queries, length - first, window_left)
        kept = slice(first % BLOCK, first % BLOCK + length - first)
        blocks = row[None, first // BLOCK : -(-length // BLOCK)]
        sequences.append((q[None, begin:end].swapaxes(1, 2), blocks, kept, mask))

    def attend(own, blocks, kept, mask):
        k, v = (_gathered(cache, blocks)[:, :, kept] for cache in (keys, values))
        return _native(own, k, v, mask, is_causal=mask is None and own.shape[2] > 1)[0]

    return lambda: torch.cat([attend(*each).swapaxes(0, 1) for each in sequences])


def _by_padding(q, keys, values, table, bounds, lengths, window_left):
    """One padded call for all sequences. They must have the same number of queries."""
    queries = bounds[1]
    mask = torch.zeros(len(table), 1, queries, max(lengths), dtype=torch.bool)
    for rows, length in zip(mask, lengths, strict=True):
        rows[..., :length] = _seen(queries, length, window_left)
    padded = q.view(len(table), queries, HEADS, WIDTH).swapaxes(1, 2)

    def attend():
        out = _native(padded, _gathered(keys, table), _gathered(values, table), mask)
        return out.swapaxes(1, 2).flatten(0, 1)

    return attend


def _seconds(queries, keys, window_left, dtype):
    operands = _operands(queries, keys, dtype)
    calls = {
        "ours": lambda: unified_ops.torch.paged_attention(*operands, window_left=window_left)[0],
        "loop": _by_a_loop(*operands, window_left),
    }
    if len(set(queries)) == 1:
        calls["padded"] = _by_padding(*operands, window_left)
    ours, *theirs = (call() for call in calls.values())
    torch.testing.assert_close(theirs, [ours] * len(theirs), atol=0.03, rtol=0.03)
    seconds = race({name: Contender(call) for name, call in calls.items()}, rounds=3)
    return {"ours": seconds.pop("ours"), "torch": min(seconds.values())}


def measure(options, threads):
    torch.set_num_threads(threads)
    for dtype in options.dtypes:
        for name, case in CASES.items():
            yield {"case": name, "dtype": dtype, "seconds": _seconds(*case, getattr(torch, dtype))}
    if threads == max(options.threads):
        # In a process of its own, so that nothing else has raised the high-water mark.
        extra = float(subprocess.check_output([sys.executable, __file__, str(threads)]))
        yield {"case": "memory at 65536 keys", "dtype": "float32", "megabytes": extra}


def _extra_megabytes():
    def peak():
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024

    unified_ops.torch.paged_attention(*_operands([1, 64], [64, 64], torch.float32))
    operands = _operands([1, 64] * 8, [4096] * 16, torch.float32)
    before = peak()
    results = unified_ops.torch.paged_attention(*operands)
    return (peak() - before - sum(each.nbytes for each in results)) / 1e6


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[1]))
    print(_extra_megabytes())
