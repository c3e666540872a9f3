"""Operators that compute and communicate in one launch, between the ranks of a communicator.

Dispatch and combine follow Atlas A3, with no quantisation, tensor parallelism or shared experts.
"""

from __future__ import annotations

import numpy as np

from unified_ops.testing.simulator.declaration import require
from unified_ops.testing.simulator.operators._rules import (
    Value,
    builtin,
    has_dtype,
    has_rank,
    has_shape,
)
from unified_ops.testing.simulator.ranks import communicator

LIBRARY = "libopapi_transformer.so"

_HALVES = ("float16", "bfloat16")
# The assist tensor has room for 128 elements per dispatched row. This double uses 3: the source
# rank, the token, and which of the token's choices the row is.
_ASSIST, _TOLD = 128, 3
_GROUPS = (
    "const char* groupEp, int64_t epWorldSize, int64_t epRankId, int64_t moeExpertNum, "
    "const char* groupTp, int64_t tpWorldSize, int64_t tpRankId, int64_t expertShardType, "
    "int64_t sharedExpertNum, int64_t sharedExpertRankNum"
)


@builtin(
    "aclnnMatmulReduceScatter",
    "CT x1, CT x2, CT bias?, const char* group, const char* reduceOp, int64_t commTurn, "
    "int64_t streamMode, CT output!",
    generated=True,
    dense=("x1",),
    empty=True,
)
def matmul_reduce_scatter(x1: Value, x2: Value, bias: Value, group: str, *rest: Value) -> None:
    require(bias is None or not bias.any(), "a bias must be zero")
    ranks = communicator(group)
    products = ranks.all_gather("aclnnMatmulReduceScatter", x1 @ x2)
    rest[-1][...] = np.split(sum(each for (each,) in products), ranks.size)[ranks.rank]


@matmul_reduce_scatter.limits
def _(x1: Value, x2: Value, bias: Value, group: str, *rest: Value) -> None:
    reduction, turn, stream_mode, output = rest
    size = communicator(group).size
    has_dtype(_HALVES, x1=x1)
    has_dtype(x1.dtype, x2=x2, bias=bias, output=output)
    has_rank(2, 2, x1=x1, x2=x2)
    (m, k), n = x1.shape, x2.shape[1]
    require(size in (2, 4, 8, 16, 32), f"a group of {size} ranks is not supported")
    require(256 <= k < 65535, f"k is {k}, but must be in [256, 65535)")
    require(m % size == 0, f"{m} rows cannot be divided among {size} ranks")
    has_shape((k, n), x2=x2)
    has_shape((m // size, n), output=output)
    require((reduction, turn, stream_mode) == ("sum", 0, 1), "it takes 'sum', turn 0 and mode 1")


def _rows_received(tokens: Value, ids: Value, groups: tuple[Value, ...], global_bs: int) -> int:
    """Check what dispatch and combine share. Return the most rows a rank can receive."""
    name, size, rank, experts, _, tp_size, _, shard_type, _, shared_ranks = groups
    ranks = communicator(name)
    require((size, rank) == (ranks.size, ranks.rank), f"this is rank {ranks.rank} of {ranks.size}")
    require(size >= 2 and experts % size == 0, f"{size} ranks cannot share {experts} experts")
    require(tp_size < 2 and not shard_type and not shared_ranks, "only plain EP is simulated")
    has_dtype(_HALVES, x=tokens)
    has_dtype("int32", expertIds=ids)
    has_rank(2, 2, x=tokens, expertIds=ids)
    (count, k), hidden = ids.shape, tokens.shape[1]
    has_shape((count, hidden), x=tokens)
    require(1024 <= hidden <= 8192, f"the hidden size is {hidden}, but must be in [1024, 8192]")
    require(count <= 512 and k <= min(16, experts), f"expertIds of {ids.shape} is too large")
    fits = global_bs % size == 0 and global_bs >= count * size
    require(not global_bs or fits, f"globalBs {global_bs} is not the largest batch times {size}")
    return (global_bs or count * size) * min(experts // size, k)


@builtin(
    "aclnnMoeDistributeDispatchV2",
    "CT x, CT expertIds, CT scalesOptional?, CT xActiveMaskOptional?, CT expertScalesOptional?, "
    f"{_GROUPS}, int64_t quantMode, int64_t globalBs, int64_t expertTokenNumsType, "
    "const char* commAlg?, T expandXOut!, T dynamicScalesOut!, T assistInfoForCombineOut!, "
    "T expertTokenNumsOut!, T epRecvCountsOut!, T tpRecvCountsOut!, T expandScalesOut!",
    generated=True,
    empty=("tpRecvCountsOut",),
)
def dispatch(x: Value, ids: Value, *rest: Value) -> None:
    """The rows after those received are not written. Neither are the two outputs for scales."""
    name, size, rank, experts = rest[3:7]
    counts_type, _, expanded, _, assist, per_expert, per_rank = rest[15:22]
    require(((ids >= 0) & (ids < experts)).all(), f"an expert is not in [0, {experts})")
    repeats = (np.diff(np.sort(ids), axis=1) == 0).any()
    require(not repeats, "a token chooses one expert twice")
    sent = communicator(name).all_gather("aclnnMoeDistributeDispatchV2", x, ids)
    require(
        rest[14] or all(len(each) == len(x) for each, _ in sent), "unequal batches need globalBs"
    )
    local = experts // size
    counts, row = np.zeros((local, size), np.int64), 0
    for expert, source in np.ndindex(local, size):
        tokens, choices = sent[source]
        for token, choice in np.argwhere(choices == rank * local + expert):
            expanded[row] = tokens[token]
            assist[row * _TOLD : (row + 1) * _TOLD] = source, token, choice
            counts[expert, source] += 1
            row += 1
    per_expert[...] = counts.sum(1) if counts_type else counts.sum(1).cumsum()
    per_rank[: counts.size] = counts.cumsum()


@dispatch.limits
def _(x: Value, ids: Value, scales: Value, mask: Value, weights: Value, *rest: Value) -> None:
    groups, (quantisation, global_bs, counts_type, _) = rest[:10], rest[10:14]
    expanded, row_scales, assist, per_expert, per_rank, per_tp_rank, row_weights = rest[14:]
    rows, size, experts = _rows_received(x, ids, groups, global_bs), groups[1], groups[3]
    require(scales is mask is None and not quantisation, "masks and scales are not simulated")
    require(counts_type in (0, 1), f"expertTokenNumsType is {counts_type}")
    has_dtype(x.dtype, expandXOut=expanded)
    has_dtype("float32", expertScales=weights, dynamicScales=row_scales, expandScales=row_weights)
    has_dtype("int32", assistInfo=assist, epRecvCounts=per_rank, tpRecvCounts=per_tp_rank)
    has_dtype("int64", expertTokenNums=per_expert)
    has_shape(ids.shape, expertScales=weights)
    has_shape((rows, x.shape[1]), expandXOut=expanded)
    has_shape((experts // size,), expertTokenNums=per_expert)
    require(assist.numel >= rows * _ASSIST, f"assistInfo needs {rows * _ASSIST} elements")
    require(per_rank.numel >= experts, f"epRecvCounts needs {experts} elements")


@builtin(
    "aclnnMoeDistributeCombineV2",
    "CT expandX, CT expertIds, CT assistInfoForCombine, CT epSendCounts, CT expertScales, "
    "CT tpSendCountsOptional?, CT xActiveMaskOptional?, CT activationScaleOptional?, "
    "CT weightScaleOptional?, CT groupListOptional?, CT expandScalesOptional?, "
    f"CT sharedExpertXOptional?, {_GROUPS}, int64_t globalBs, int64_t outDtype, "
    "int64_t commQuantMode, int64_t groupListType, const char* commAlg?, T xOut!",
    generated=True,
    empty=("tpSendCountsOptional",),
)
def combine(expanded: Value, ids: Value, assist: Value, counts: Value, *rest: Value) -> None:
    weights, (shared, name, _, rank, experts), out = rest[0], rest[7:12], rest[-1]
    rows = counts[experts - 1]
    told = assist[: rows * _TOLD].reshape(rows, _TOLD)
    parts = np.full((*ids.shape, out.shape[1]), np.nan, out.dtype)
    sent = communicator(name).all_gather("aclnnMoeDistributeCombineV2", expanded[:rows], told)
    for values, places in sent:
        mine = places[:, 0] == rank
        parts[places[mine, 1], places[mine, 2]] = values[mine]
    out[...] = (parts * weights[..., None]).sum(1) + (0 if shared is None else shared)


@combine.limits
def _(expanded: Value, ids: Value, assist: Value, counts: Value, *rest: Value) -> None:
    weights, _, mask, *reserved, _, shared = rest[:8]
    groups, (global_bs, *modes, _, out) = rest[8:18], rest[18:]
    rows = _rows_received(out, ids, groups, global_bs)
    require(reserved == [None] * 3, "activationScale, weightScale and groupList must be null")
    require(mask is None and not any(modes), "masks and quantisation are not simulated")
    has_dtype(out.dtype, expandX=expanded, sharedExpertX=shared)
    has_dtype("int32", assistInfo=assist, epSendCounts=counts)
    has_dtype("float32", expertScales=weights)
    has_shape((rows, out.shape[1]), expandX=expanded)
    has_shape(ids.shape, expertScales=weights)
    has_shape(out.shape, sharedExpertX=shared)
    require(assist.numel >= rows * _ASSIST, f"assistInfo needs {rows * _ASSIST} elements")
    require(counts.numel >= groups[3], f"epSendCounts needs {groups[3]} elements")
