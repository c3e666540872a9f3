"""The ACLNN kernels of `varlen_attention` and of its gradient.

Version 4 of the functions can keep its statistics by token, as `lse` is. The first version keeps a
block of `[heads, queries]` for each sequence, so on an older CANN the kernels reorder them.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import unified_ops as uo
from unified_ops.typing import Calls, Device, Operand, Parameters, TensorSpec

from .._ascend import ACLNN_FLOATS, a2_or_later, ascend_950_or_later
from ._flash_on_ascend import (
    USUAL_PRECISION,
    check_limits,
    fixed_masking,
    lse_from,
    needed_limits,
    room_for_statistics,
    statistics_from,
)
from ._lengths import check_packing
from ._shared import scale_for

_FORWARD, _BACKWARD = "aclnnFlashAttentionVarLenScore", "aclnnFlashAttentionUnpaddingScoreGrad"
_REORDERING = "aclnnSlice", "aclnnPermute", "aclnnCat"
_BY_TOKEN = "same_as_input"
_MOST_SEQUENCES = 2048

require, scratch, view = uo.Aclnn.require, uo.Aclnn.scratch, uo.Aclnn.view


class _Options(NamedTuple):
    # The parameters from realShift to attenMask, and those from prefix to sparseMode.
    tensors: Parameters
    attributes: Parameters
    # The number of queries in each sequence.
    queries: list[int]


def _options(
    q: Operand,
    k: Operand,
    cu_seqlens_q: Sequence[int],
    cu_seqlens_k: Sequence[int],
    causal: bool,
    window: Sequence[int],
    scale: float | None,
    softcap: float,
    **others: Any,
) -> _Options:
    check_packing(cu_seqlens_q, cu_seqlens_k, q.shape[0], k.shape[0])
    require(softcap == 0, "ACLNN has no softcap")
    counts = (
        [end - begin for begin, end in itertools.pairwise(totals)]
        for totals in (cu_seqlens_q, cu_seqlens_k)
    )
    sequences = [pair for pair in zip(*counts, strict=True) if any(pair)]
    require(all(map(all, sequences)), "ACLNN takes no sequence with only queries or only keys")
    require(len(sequences) <= _MOST_SEQUENCES, "ACLNN takes at most 2048 sequences")
    queries, keys = map(list, zip(*sequences, strict=True))
    masking = fixed_masking(*needed_limits(causal, window, max(queries), max(keys)))
    require(
        masking.mask is None or all(few <= many for few, many in sequences),
        "with 'causal' or a window, ACLNN takes no sequence with more queries than keys",
    )
    ends = [list(itertools.accumulate(each)) for each in (queries, keys)]
    numbers = float(scale_for(q, scale)), 1.0, masking.before, masking.after, q.shape[1]
    attributes = (), *ends, *numbers, "TND", USUAL_PRECISION, masking.mode
    return _Options((None, None, None, masking.mask), attributes, queries)


def _reorder(source: Operand, target: Operand, queries: list[int], to_blocks: bool) -> Calls:
    """Transpose the statistics of each sequence. Neighbours of one length go together."""
    heads, flat = source.shape[1], view(source, (source.numel,))
    parts, end = [], 0
    for length, run in itertools.groupby(queries):
        count = len(list(run))
        begin, end = end, end + count * length * heads
        part, transposed = (scratch((end - begin,), "float32") for _ in range(2))
        rows, columns = (length, heads) if to_blocks else (heads, length)
        yield "aclnnSlice", (flat, 0, begin, end, 1, part)
        before, after = view(part, (count, rows, columns)), view(transposed, (count, columns, rows))
        yield "aclnnPermute", (before, (0, 2, 1), after)
        parts.append(transposed)
    yield "aclnnCat", (parts, 0, view(target, (target.numel,)))


def _forward_calls(is_v4: bool, **given: Any) -> Calls:
    options, q, lse = _options(**given), given["q"], given["lse"]
    statistics = room_for_statistics(lse)
    inputs = q, given["k"], given["v"], *options.tensors, *options.attributes
    results = *statistics, scratch((0,), q.dtype), given["out"]
    if is_v4:
        yield f"{_FORWARD}V4", (*inputs, _BY_TOKEN, *results)
        yield from lse_from(statistics, lse)
        return
    in_blocks = scratch(lse.shape, "float32")
    yield _FORWARD, (*inputs, *results)
    yield from lse_from(statistics, in_blocks)
    yield from _reorder(in_blocks, lse, options.queries, to_blocks=False)


def _backward_calls(is_v4: bool, **given: Any) -> Calls:
    options, q, lse = _options(**given), given["q"], given["lse"]
    require(q.shape[2] <= 512, "ACLNN's gradient takes a width of at most 512")
    if not is_v4:
        lse = scratch(lse.shape, "float32")
        yield from _reorder(given["lse"], lse, options.queries, to_blocks=True)
    statistics, empty = (yield from statistics_from(lse)), scratch((0,), q.dtype)
    inputs = q, given["k"], given["v"], given["grad_out"], *options.tensors
    saved = *statistics, empty, given["out"]
    results = given["grad_q"], given["grad_k"], given["grad_v"], empty
    parameters = *inputs, *saved, *options.attributes, *results
    yield (f"{_BACKWARD}V4", (*parameters, _BY_TOKEN)) if is_v4 else (_BACKWARD, parameters)


def _kernels(calls: Callable[..., Calls], function: str, *helpers: str) -> list[uo.Aclnn]:
    def kernel(is_v4: bool) -> uo.Aclnn:
        def takes(device: Device, q: TensorSpec, k: TensorSpec, v: TensorSpec) -> bool:
            require(
                not ascend_950_or_later(device),
                "the layout of the statistics on the Ascend 950 is not known",
            )
            if not a2_or_later(device) or (device.cann >= "8.3.RC1") != is_v4:
                return False
            check_limits(device, q, v, tokens=max(q.shape[0], k.shape[0]))
            return True

        return uo.Aclnn.sequence(
            (f"{function}V4", *helpers) if is_v4 else (function, *helpers, *_REORDERING),
            functools.partial(calls, is_v4),
            dtypes=ACLNN_FLOATS,
            when=takes,
            empty="skip",
        )

    return [kernel(is_v4=True), kernel(is_v4=False)]


FORWARD = _kernels(_forward_calls, _FORWARD, "aclnnLog", "aclnnAdd")
BACKWARD = _kernels(_backward_calls, _BACKWARD, "aclnnInplaceCopy", "aclnnInplaceFillScalar")
