"""One of two simulated ranks: the example's own checks, and then its ops in a graph."""

import sys
from pathlib import Path

import numpy as np
import pytest
import two_ranks
from two_ranks import EXPERTS, HIDDEN, RANKS

import unified_ops as uo

framework = sys.argv[1]
rank = two_ranks.start(framework)
two_ranks.check(rank)

simulator, package = uo.testing.simulate_ascend(), sys.modules[framework]
ops, hcom, index = rank.ops.collectives, rank.hcom, rank.index
scatter = ops.npu_mm_reduce_scatter_base
dispatch, combine = ops.npu_moe_distribute_dispatch_v2, ops.npu_moe_distribute_combine_v2
given = [
    rank.to_device(each)
    for each in (
        np.full((2, HIDDEN), index + 1, "float16"),
        np.full((HIDDEN, 4), 1 / HIDDEN, "float16"),
        np.array([[0, 5], [4, 1]], "int32"),
        np.full((2, 2), 2, "float32"),
    )
]


def step(x, weight, ids, scales):
    """A graph may neither drop the first call, nor merge it with its twin, nor move the twin."""
    scatter(x, weight, hcom, RANKS)
    sent = dispatch(x, ids, hcom, RANKS, index, EXPERTS)
    share = scatter(x, weight, hcom, RANKS)
    return share, combine(sent[0], ids, sent[2], sent[4], scales, hcom, RANKS, index, EXPERTS)


def compiled(function):
    if framework == "torch":
        return package.compile(function, backend="aot_eager", fullgraph=True)
    if framework == "mindspore":
        return package.jit(function)
    return package.jit.to_static(function, full_graph=True, backend=None)


def launches_of(function):
    simulator.synchronize()
    simulator.launches.clear()
    share, y = map(rank.to_host, function(*given))
    assert share.tolist() == [[3] * 4] and (y == 4 * (index + 1)).all()
    simulator.synchronize()
    return [each for each in simulator.launches if {"group", "groupEp"} & set(each.arguments)]


# One rank runs a graph while the other does not, so any difference puts them out of step.
graph = compiled(step)
for turn in range(RANKS):
    assert [each.name for each in launches_of(graph if turn == index else step)] == [
        "aclnnMatmulReduceScatter",
        "aclnnMoeDistributeDispatchV2",
        "aclnnMatmulReduceScatter",
        "aclnnMoeDistributeCombineV2",
    ]

if framework == "torch":
    import torch_npu
    from support.oracle import differences

    def layer(dispatch, combine):
        def run(x, ids, scales):
            sent = dispatch(x, ids, hcom, RANKS, index, EXPERTS)
            return combine(sent[0], ids, sent[2], sent[4], scales, hcom, RANKS, index, EXPERTS)

        return run

    x, weight, ids, scales = (each.cpu() for each in given)
    native = layer(
        torch_npu.npu_moe_distribute_dispatch_v2, torch_npu.npu_moe_distribute_combine_v2
    )
    inputs = {"x": x, "ids": ids, "scales": scales}
    assert differences(layer(dispatch, combine), native, inputs, []) == []
    pair = [
        lambda x, w, f=f: f(x, w, hcom, RANKS)
        for f in (scatter, torch_npu.npu_mm_reduce_scatter_base)
    ]
    assert differences(*pair, {"x": x, "w": weight}, []) == []
    mesh = package.distributed.device_mesh.init_device_mesh("npu", (RANKS,))
    assert simulator.communicator(uo.communicator_name(mesh)).size == RANKS

with pytest.raises(TypeError, match=r"communicator_name: 'group' must be .* got .*7"):
    uo.communicator_name(7)
with pytest.raises(NotImplementedError, match=r"npu_mm_reduce_scatter_base: .*not float32"):
    scatter(given[3], given[3], hcom, RANKS)
# A name from another run, such as a saved graph would hold.
with pytest.raises(RuntimeError, match=r"(?s)npu_mm_reduce_scatter_base: .*named 'stale'"):
    rank.to_host(scatter(given[0], given[1], "stale", RANKS))
Path(f"passed_{index}").touch()
