"""Check the lengths of a packed batch.

Kernels and references call these checks. Inference does not, so new lengths need no new plan.
"""

import itertools
from collections.abc import Sequence

import unified_ops as uo


def _check_totals(name: str, totals: Sequence[int], tensor: str, tokens: int) -> None:
    message = (
        f"'{name}' is {list(totals)}, but must hold running totals, from 0 to the {tokens} tokens "
        f"of '{tensor}'."
    )
    rises = all(begin <= end for begin, end in itertools.pairwise(totals))
    uo.check(len(totals) > 0 and totals[0] == 0 and rises, message)
    uo.check(totals[-1] == tokens, message)


def check_packing(
    cu_seqlens_q: Sequence[int], cu_seqlens_k: Sequence[int], queries: int, keys: int
) -> None:
    """Check the lists of `varlen_attention` against the numbers of tokens in 'q' and 'k'."""
    _check_totals("cu_seqlens_q", cu_seqlens_q, "q", queries)
    _check_totals("cu_seqlens_k", cu_seqlens_k, "k", keys)
    uo.check(
        len(cu_seqlens_k) == len(cu_seqlens_q),
        f"'cu_seqlens_k' has {len(cu_seqlens_k)} entries, but 'cu_seqlens_q' has "
        f"{len(cu_seqlens_q)}. Each needs a 0, and one entry for each sequence.",
    )


def check_bounds(cu_seqlens_q: Sequence[int], lengths: int, sequences: int, tokens: int) -> None:
    """`lengths` counts the entries of 'seqlens_k', and `sequences` the rows of 'block_table'."""
    uo.check(
        lengths == sequences,
        f"'seqlens_k' has {lengths} entries, but 'block_table' has {sequences} rows.",
    )
    uo.check(
        len(cu_seqlens_q) == sequences + 1,
        f"'cu_seqlens_q' has {len(cu_seqlens_q)} entries, but must have {sequences + 1}: a 0, and "
        "one for each row of 'block_table'.",
    )
    _check_totals("cu_seqlens_q", cu_seqlens_q, "q", tokens)


def check_lengths(seqlens_k: Sequence[int], blocks: int, block_size: int) -> None:
    """`blocks` is the width of 'block_table'."""
    for position, length in enumerate(seqlens_k):
        uo.check(
            length >= 0 and length <= blocks * block_size,
            f"'seqlens_k' holds {length} at position {position}, but must be from 0 to what a row "
            f"of 'block_table' holds: {blocks} blocks of {block_size} keys.",
        )
