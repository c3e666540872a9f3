"""Tiles, strided caches and sizes from data, with torch_npu's own storage, queue and capture."""

import pytest
import torch
import torch_npu

import unified_ops as uo

ours = uo.torch
ND, NZ = 2, 29


@pytest.fixture
def internal_formats():
    torch.npu.config.allow_internal_format = True
    yield
    torch.npu.config.allow_internal_format = False


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_a_tiled_result_is_what_torch_npu_casts_to(simulator, launched, internal_formats, dtype):
    formats = {"x": NZ, "out": NZ}

    @simulator.operator("aclnnRetile", "const aclTensor* x, aclTensor* out", formats=formats)
    def _(x, out):
        out[...] = x

    kernel = uo.Aclnn("aclnnRetile", formats={"x": "FRACTAL_NZ"})
    define = uo.op(f"layouts::tile_{dtype}(Tensor x) -> Tensor", ascend=kernel)
    uo.register(define(lambda x: uo.TensorSpec(x.shape, x.dtype, format="FRACTAL_NZ")))
    tile = getattr(ours.layouts, f"tile_{dtype}")
    x = (torch.arange(2 * 17 * 40) % 127).view(2, 17, 40).to(getattr(torch, dtype))
    tiled = tile(torch_npu.npu_format_cast(x.npu(), NZ))
    theirs, mine = launched()[-1].arguments.values()
    assert (mine.format, mine.storage_shape) == (theirs.format, theirs.storage_shape)
    assert torch_npu.get_npu_format(tiled) == NZ
    assert torch.equal(torch_npu.npu_format_cast(tiled, ND).cpu(), x)


def test_a_replay_writes_a_strided_cache_where_it_lies(launched):
    kv, rows = torch.zeros(3, 2, 4, 1, 16).half().npu(), torch.ones(2, 2, 1, 16).half().npu()
    rows[1] = 2
    slots, graph = torch.tensor([0, 0]).npu(), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        ours.scatter_kv_cache(*rows, kv[:, 0], kv[:, 1], slots)
    slots.copy_(torch.tensor([9, -1]))
    before = len(launched())
    graph.replay()
    assert not any("Copy" in launch.name for launch in launched()[before:])
    expected = torch.zeros(3, 2, 4, 1, 16).half()
    expected[2, 0, 1], expected[2, 1, 1] = 1, 2
    assert torch.equal(kv.cpu(), expected)


def test_a_size_is_read_back_on_a_side_stream():
    x = torch.arange(6.0).npu()
    side = torch.npu.Stream()
    side.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(side):
        assert ours.masked_select(x + 1, x > 2).tolist() == [4, 5, 6]


def test_a_size_from_data_is_refused_in_a_capture_which_goes_on():
    x, mask = torch.tensor([-1.0, 2]).npu(), torch.tensor([False, True]).npu()
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        with pytest.raises(RuntimeError, match=r"masked_select: .*captur"):
            ours.masked_select(x, mask)
        y = ours.abs(x)
    graph.replay()
    assert y.tolist() == [1, 2] and ours.masked_select(x, mask).tolist() == [2]
