"""Run the plugin's ops on each of two simulated ranks, and compare them with one process.

Start it with the framework's launcher, and name the framework: see docs/distributed.md.
"""

import importlib
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import unified_ops as uo

RANKS, EXPERTS, CHOICES, HIDDEN = 2, 6, 2, 1024


class Rank(NamedTuple):
    index: int
    hcom: str
    ops: Any
    to_device: Callable[[np.ndarray], Any]
    to_host: Callable[[Any], np.ndarray]


def start_torch():
    import torch
    import torch_npu  # noqa: F401

    torch.npu.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("hccl")
    group = torch.distributed.group.WORLD
    return group.rank(), group, lambda x: torch.from_numpy(x).npu(), lambda x: x.cpu().numpy()


def start_mindspore():
    import mindspore
    from mindspore import communication

    mindspore.set_device("Ascend")
    communication.init("hccl")
    group = communication.GlobalComm.WORLD_COMM_GROUP
    return communication.get_rank(), group, mindspore.Tensor, lambda x: x.asnumpy()


def start_paddle():
    # Paddle's launcher sets these if it finds an npu. It runs without the simulator, so it finds
    # none.
    os.environ.update(PADDLE_DISTRI_BACKEND="xccl", PADDLE_XCCL_BACKEND="npu")
    os.environ.update(FLAGS_selected_npus=os.environ["PADDLE_LOCAL_RANK"])
    import paddle

    paddle.set_device(f"npu:{os.environ['PADDLE_LOCAL_RANK']}")
    group = paddle.distributed.init_parallel_env()
    return group.rank, group, paddle.to_tensor, lambda x: x.numpy()


def start(framework: str) -> Rank:
    # On hardware, leave this line out.
    uo.testing.simulate_ascend(real=True, soc="Ascend910_9391")
    starts = {"torch": start_torch, "mindspore": start_mindspore, "paddle": start_paddle}
    index, group, to_device, to_host = starts[framework]()
    ops = importlib.import_module(f"unified_ops.{framework}")
    return Rank(index, uo.communicator_name(group), ops, to_device, to_host)


def check_linear_layer(rank: Rank) -> None:
    """Each rank starts with half of the inner dimension, and ends with half of the rows."""
    random = np.random.default_rng(0)
    x = random.normal(size=(8, 512)).astype("float16")
    weight = random.normal(0, 0.05, (512, 16)).astype("float16")
    my_x = np.split(x, RANKS, axis=1)[rank.index].copy()
    my_weight = np.split(weight, RANKS)[rank.index]

    y = rank.ops.collectives.npu_mm_reduce_scatter_base(
        rank.to_device(my_x), rank.to_device(my_weight), rank.hcom, RANKS
    )

    whole = x.astype("float64") @ weight.astype("float64")
    np.testing.assert_allclose(rank.to_host(y), np.split(whole, RANKS)[rank.index], atol=5e-3)


def check_experts(rank: Rank, batches: tuple[int, int], popular: int) -> None:
    """Each expert multiplies by a vector of its own. Tokens choose among the first `popular`."""
    random, tokens = np.random.default_rng(1), sum(batches)
    x = random.normal(size=(tokens, HIDDEN)).astype("float16")
    gains = random.normal(size=(EXPERTS, HIDDEN)).astype("float16")
    ids = np.argsort(random.random((tokens, popular)))[:, :CHOICES].astype("int32")
    weights = random.random((tokens, CHOICES)).astype("float32")
    mine = slice(sum(batches[: rank.index]), sum(batches[: rank.index + 1]))
    my_ids, my_gains = rank.to_device(ids[mine]), np.split(gains, RANKS)[rank.index]
    group, global_bs = (rank.hcom, RANKS, rank.index, EXPERTS), max(batches) * RANKS

    rows, _, assist, counts, received, _, _ = rank.ops.collectives.npu_moe_distribute_dispatch_v2(
        rank.to_device(x[mine]), my_ids, *group, global_bs=global_bs
    )
    # A model would call a grouped matmul here, and leave the counts on the device.
    used = np.repeat(my_gains, rank.to_host(counts), axis=0)
    rows = rank.ops.mul(rows, rank.to_device(np.pad(used, [(0, len(rows) - len(used)), (0, 0)])))
    y = rank.ops.collectives.npu_moe_distribute_combine_v2(
        rows, my_ids, assist, received, rank.to_device(weights[mine]), *group, global_bs=global_bs
    )

    whole = np.einsum("th,tkh,tk->th", x.astype("float64"), gains[ids], weights)
    np.testing.assert_allclose(rank.to_host(y), whole[mine], atol=5e-3, rtol=2e-3)


def check(rank: Rank) -> None:
    check_linear_layer(rank)
    check_experts(rank, (5, 5), popular=EXPERTS)
    check_experts(rank, (7, 2), popular=EXPERTS)
    check_experts(rank, (4, 4), popular=2)  # The second rank gets no tokens.
    print(f"rank {rank.index} matches one process")


if __name__ == "__main__":
    check(start(sys.argv[1]))
