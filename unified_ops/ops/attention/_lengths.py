"""Checks of the lengths of a packed batch. Inference leaves them, so that they make no new plan."""

import itertools
from collections.abc import Sequence

import unified_ops as uo


def check_bounds(cu_seqlens_q: Sequence[int], lengths: int, sequences: int, tokens: int) -> None:
    """`lengths` counts the entries of 'seqlens_k', and `sequences` the rows of 'block_table'."""
    uo.check(
        lengths == sequences,
        f"'seqlens_k' has {lengths} entries, but 'block_table' has {sequences} rows.",
    )
    uo.check(
        len(cu_seqlens_q) == lengths + 1
        and cu_seqlens_q[0] == 0
        and all(begin <= end for begin, end in itertools.pairwise(cu_seqlens_q))
        and cu_seqlens_q[-1] == tokens,
        f"'cu_seqlens_q' is {list(cu_seqlens_q)}, but must be {lengths + 1} running totals, from 0 "
        f"to the {tokens} tokens of 'q'.",
    )


def check_lengths(seqlens_k: Sequence[int], blocks: int, block_size: int) -> None:
    """`blocks` is the width of 'block_table'."""
    for position, length in enumerate(seqlens_k):
        uo.check(
            length >= 0 and length <= blocks * block_size,
            f"'seqlens_k' holds {length} at position {position}, but must be from 0 to what a row "
            f"of 'block_table' holds: {blocks} blocks of {block_size} keys.",
        )
