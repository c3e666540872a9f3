"""Expert parallelism: send each token to the ranks of its experts, and bring the results back.

With n experts on each rank, rank r has the experts r * n to (r + 1) * n - 1. The sizes of the
results are those for Atlas A3.
"""

import unified_ops as uo

HALVES = ["float16", "bfloat16"]
GROUP = "str group_ep, int ep_world_size, int ep_rank_id, int moe_expert_num"
# groupTp, tpWorldSize, tpRankId, expertShardType, sharedExpertNum and sharedExpertRankNum.
NO_TP_AND_NO_SHARED_EXPERTS = ("", 0, 0, 0, 1, 0)


def global_batch(expert_ids, ep_world_size, global_bs):
    return global_bs or expert_ids.shape[0] * ep_world_size


def rows_received(expert_ids, ep_world_size, ep_rank_id, moe_expert_num, global_bs):
    """Check the arguments that both ops share. Return the most rows that one rank can receive."""
    uo.check(expert_ids.ndim == 2, f"'expert_ids' must be [tokens, k], got {expert_ids.shape}")
    uo.check(
        expert_ids.dtype == "int32",
        f"'expert_ids' must be int32, got {expert_ids.dtype}",
        error=TypeError,
    )
    uo.check(
        0 <= ep_rank_id < ep_world_size,
        f"'ep_rank_id' must be in [0, {ep_world_size}), got {ep_rank_id}",
    )
    uo.check(
        moe_expert_num > 0 and moe_expert_num % ep_world_size == 0,
        f"'moe_expert_num' must be a multiple of {ep_world_size}, got {moe_expert_num}",
    )
    uo.check(
        global_bs == 0 or global_bs >= expert_ids.shape[0] * ep_world_size,
        f"'global_bs' must be 0, or the largest batch of any rank times {ep_world_size}, "
        f"got {global_bs}",
    )
    most_for_a_token = min(moe_expert_num // ep_world_size, expert_ids.shape[1])
    return global_batch(expert_ids, ep_world_size, global_bs) * most_for_a_token


def dispatch_parameters(
    x,
    expert_ids,
    group_ep,
    ep_world_size,
    ep_rank_id,
    moe_expert_num,
    global_bs,
    expert_token_nums_type,
    expand_x,
    dynamic_scales,
    assist_info_for_combine,
    expert_token_nums,
    ep_recv_counts,
    tp_recv_counts,
    expand_scales,
):
    scales = mask = expert_scales = None
    quantisation, algorithm = 0, ""
    return (
        *(x, expert_ids, scales, mask, expert_scales),
        *(group_ep, ep_world_size, ep_rank_id, moe_expert_num, *NO_TP_AND_NO_SHARED_EXPERTS),
        *(quantisation, global_batch(expert_ids, ep_world_size, global_bs)),
        *(expert_token_nums_type, algorithm),
        *(expand_x, dynamic_scales, assist_info_for_combine, expert_token_nums),
        *(ep_recv_counts, tp_recv_counts, expand_scales),
    )


@uo.op(
    f"collectives::npu_moe_distribute_dispatch_v2(Tensor x, Tensor expert_ids, {GROUP}, *, "
    "int global_bs=0, int expert_token_nums_type=1) -> (Tensor expand_x, Tensor dynamic_scales, "
    "Tensor assist_info_for_combine, Tensor expert_token_nums, Tensor ep_recv_counts, "
    "Tensor tp_recv_counts, Tensor expand_scales)",
    ascend=uo.Aclnn("aclnnMoeDistributeDispatchV2", dispatch_parameters, dtypes=HALVES),
    effect=True,
)
def dispatch(x, expert_ids, ep_world_size, ep_rank_id, moe_expert_num, global_bs):
    """Receive from all ranks the tokens that chose this rank's experts, sorted by expert.

    `expert_token_nums` has the number of tokens for each expert. With `expert_token_nums_type=0` it
    has the running totals instead. The unused rows of `expand_x` are left uninitialised, and so are
    `dynamic_scales` and `expand_scales`. `global_bs` is needed only if the ranks have batches of
    different sizes.
    """
    rows = rows_received(expert_ids, ep_world_size, ep_rank_id, moe_expert_num, global_bs)
    uo.check(
        x.ndim == 2 and x.shape[0] == expert_ids.shape[0],
        f"'x' must be [{expert_ids.shape[0]}, hidden], got {x.shape}",
    )
    return (
        uo.TensorSpec((rows, x.shape[1]), x.dtype),
        uo.TensorSpec((rows,), "float32"),
        uo.TensorSpec((rows * 128,), "int32"),
        uo.TensorSpec((moe_expert_num // ep_world_size,), "int64"),
        uo.TensorSpec((moe_expert_num,), "int32"),
        uo.TensorSpec((0,), "int32"),
        uo.TensorSpec((rows,), "float32"),
    )


def combine_parameters(
    expand_x,
    expert_ids,
    assist_info_for_combine,
    ep_send_counts,
    expert_scales,
    group_ep,
    ep_world_size,
    ep_rank_id,
    moe_expert_num,
    global_bs,
    out,
):
    absent = [None] * 7
    out_dtype, quantisation, group_list_type, algorithm = 0, 0, 0, ""
    return (
        *(expand_x, expert_ids, assist_info_for_combine, ep_send_counts, expert_scales, *absent),
        *(group_ep, ep_world_size, ep_rank_id, moe_expert_num, *NO_TP_AND_NO_SHARED_EXPERTS),
        global_batch(expert_ids, ep_world_size, global_bs),
        *(out_dtype, quantisation, group_list_type, algorithm, out),
    )


@uo.op(
    "collectives::npu_moe_distribute_combine_v2(Tensor expand_x, Tensor expert_ids, "
    f"Tensor assist_info_for_combine, Tensor ep_send_counts, Tensor expert_scales, {GROUP}, *, "
    "int global_bs=0) -> Tensor",
    ascend=uo.Aclnn("aclnnMoeDistributeCombineV2", combine_parameters, dtypes=HALVES),
    effect=True,
)
def combine(
    expand_x, expert_ids, expert_scales, ep_world_size, ep_rank_id, moe_expert_num, global_bs
):
    """For each of this rank's tokens, the sum of its experts' results times `expert_scales`.

    `assist_info_for_combine` comes from dispatch, and `ep_send_counts` is its `ep_recv_counts`.
    """
    rows = rows_received(expert_ids, ep_world_size, ep_rank_id, moe_expert_num, global_bs)
    uo.check(
        expand_x.ndim == 2 and expand_x.shape[0] == rows,
        f"'expand_x' must be [{rows}, hidden], as dispatch gives it, got {expand_x.shape}",
    )
    uo.check(
        expert_scales.shape == expert_ids.shape and expert_scales.dtype == "float32",
        f"'expert_scales' must be float32 with the shape {expert_ids.shape}, "
        f"got {expert_scales.dtype} with the shape {expert_scales.shape}",
    )
    return uo.TensorSpec((expert_ids.shape[0], expand_x.shape[1]), expand_x.dtype)
