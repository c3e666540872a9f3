"""The example of Ascend C in torch_npu's queue, under its core limits, and in its graphs."""

import torch
from support.examples import registered

import unified_ops as uo

registered("ascend_c", "ascend_c_ops")
axpy = uo.torch.ascend_c.axpy


def test_it_keeps_its_place_among_native_ops_on_a_stream_of_few_cores(simulator):
    x, stream = torch.arange(50_001.0), torch.npu.Stream()
    torch.npu.set_stream_limit(stream, vector_num=3)
    with torch.npu.stream(stream):
        given = x.npu()
        more, asked = given + 1, simulator.count("aclrtGetStreamResLimit")
        y = axpy(more, given, 2.0)
        assert simulator.count("aclrtGetStreamResLimit") > asked
        found = (y - 2).cpu()
    torch.npu.reset_stream_limit(stream)
    assert torch.equal(found, 3 * x)


def test_a_replay_reads_new_data():
    x, graph = torch.ones(1001).npu(), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        y = axpy(x, x, 3.0)
    for value in (2.0, -1.0):
        x.fill_(value)
        graph.replay()
        assert y.tolist() == [4 * value] * 1001
