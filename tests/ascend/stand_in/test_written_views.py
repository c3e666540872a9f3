"""Written tensors that are strided, or that are an input too."""

import warnings

import numpy as np
import pytest
import torch
from support.frameworks import normal

import unified_ops as uo

BLOCKS, BLOCK_SIZE, HEADS, WIDTH = 3, 4, 2, 8
SLOTS = [5, -1, 11, 0, -(2**31), 6]
# The shape of one buffer, and the two caches in it.
PAIRS = {
    "by block": ((BLOCKS, 2, BLOCK_SIZE, HEADS, WIDTH), lambda kv: (kv[:, 0], kv[:, 1])),
    "by token": ((BLOCKS, BLOCK_SIZE, 2, HEADS, WIDTH), lambda kv: (kv[:, :, 1], kv[:, :, 0])),
    "by head": ((BLOCKS, BLOCK_SIZE, 2 * HEADS, WIDTH), lambda kv: kv.chunk(2, 2)),
    "padded blocks": ((2, BLOCKS, BLOCK_SIZE + 3, HEADS, WIDTH), lambda kv: kv[:, :, 1:5].unbind()),
}


def half(*shape, seed=0):
    return torch.tensor(normal(*shape, seed=seed)).half()


def scatter_into(shape, split, dtype=torch.int32):
    """Gives the buffer, once it is found to hold what indexing on the CPU gives."""
    expected, rows = half(*shape), half(2, len(SLOTS), HEADS, WIDTH, seed=1)
    buffer, slots = expected.npu(), torch.tensor(SLOTS, dtype=dtype)
    uo.torch.scatter_kv_cache(*rows.npu(), *split(buffer), slots.npu())
    used = slots[slots >= 0].long()
    for cache, new in zip(split(expected), rows, strict=True):
        cache[used // BLOCK_SIZE, used % BLOCK_SIZE] = new[slots >= 0]
    assert torch.equal(buffer.cpu(), expected)
    return buffer


def start(tensor):
    return tensor.address + 2 * tensor.offset


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("layout", PAIRS)
def test_caches_in_one_buffer_are_written_where_they_lie(launched, layout, dtype):
    shape, split = PAIRS[layout]
    caches = split(scatter_into(shape, split, dtype))
    *before, scatter = launched()
    for name, cache in zip(("keyCacheRef", "valueCacheRef"), caches, strict=True):
        assert scatter.arguments[name].dense and start(scatter.arguments[name]) == cache.data_ptr()
    assert all(launch.arguments["out"].shape == (len(SLOTS),) for launch in before)


@pytest.mark.filterwarnings("error:.*copies it whole")
def test_every_framework_writes_a_strided_cache_where_it_lies(npu, launched):
    kv = npu.tensor(np.zeros((3, 2, 4, 1, 8)), "float16")
    key, value = (npu.tensor(np.full((2, 1, 8), each), "float16") for each in (1, 2))
    npu.call("scatter_kv_cache", key, value, kv[:, 0], kv[:, 1], npu.tensor([9, -1], "int32"))
    expected = np.zeros((3, 2, 4, 1, 8))
    expected[2, 0, 1], expected[2, 1, 1] = 1, 2
    np.testing.assert_array_equal(npu.array(kv), expected)
    (given,) = (each.arguments for each in launched() if each.name == "aclnnScatterPaKvCache")
    assert start(given["valueCacheRef"]) - start(given["keyCacheRef"]) == 4 * 8 * 2


def test_dense_caches_take_one_call(launched):
    scatter_into((2, BLOCKS, BLOCK_SIZE, HEADS, WIDTH), torch.unbind)
    assert [launch.name for launch in launched()] == ["aclnnScatterPaKvCache"]


@pytest.mark.filterwarnings("ignore:.*copies it whole")
@pytest.mark.parametrize(
    ("shape", "split"),
    [
        ((BLOCKS, BLOCK_SIZE, HEADS, 2 * WIDTH), lambda kv: kv.chunk(2, 3)),
        ((2, BLOCKS, HEADS, BLOCK_SIZE, WIDTH), lambda kv: kv.transpose(2, 3).unbind()),
        ((2, BLOCK_SIZE, BLOCKS, HEADS, WIDTH), lambda kv: kv.transpose(1, 2).unbind()),
        ((3 * BLOCKS, BLOCK_SIZE, HEADS, WIDTH), lambda kv: (kv[:BLOCKS], kv[BLOCKS::2])),
    ],
    ids=["split rows", "heads first", "tokens first", "unlike strides"],
)
def test_other_layouts_are_still_right(shape, split):
    scatter_into(shape, split)


ACCUMULATE = """
#include <unified_ops/aclnn.h>

void accumulate(uo::Context& ctx, uo::Tensor x, uo::Tensor total, uo::Tensor total_out) {
  UO_ACLNN(ctx, aclnnAccumulate, x, total, total_out);
}
UO_KERNEL(accumulate);
"""


@pytest.fixture
def define(simulator, tmp_path, request):
    """An op in the manner of mla_preprocess: a cache is an input, and is given again to write."""
    declared = "const aclTensor* x, const aclTensor* total, aclTensor* totalOut"

    @simulator.operator("aclnnAccumulate", declared, inplace=["totalOut"], strided=["totalOut"])
    def _(x, total, total_out):
        total_out[...] = total + x

    def make(language="python", **options):
        (tmp_path / "accumulate.cpp").write_text(ACCUMULATE)
        kernel = uo.Aclnn("aclnnAccumulate", **options)
        if language == "cpp":
            kernel = uo.Cpp(tmp_path / "accumulate.cpp", **options)
        name = "".join(filter(str.isalnum, request.node.name))
        schema = f"written::{name}(Tensor x, Tensor total, Tensor(a!) total_out) -> ()"
        uo.register(uo.op(schema, ascend=kernel, nondifferentiable=["total_out"])(lambda: None))
        return getattr(uo.torch.written, name)

    return make


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("language", ["python", "cpp"])
def test_a_view_goes_with_its_strides_and_no_copy(define, launched, language):
    buffer, ones = torch.zeros(3, 2, 4).npu(), torch.ones(3, 4).npu()
    define(language, views=["total_out"])(ones, ones, buffer[:, 1])
    assert buffer.cpu().tolist() == [[[0] * 4, [2] * 4]] * 3
    given = launched()[-1].arguments["totalOut"]
    assert (given.address, given.offset, given.strides) == (buffer.data_ptr(), 4, (8, 1))


def test_a_copy_is_warned_of_once_by_name(define):
    accumulate, buffer, ones = define(), torch.zeros(3, 2, 4).npu(), torch.ones(3, 4).npu()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        accumulate(ones, ones, buffer[:, 0])
        accumulate(ones[:2], ones[:2], buffer[:2, 1])
    (warning,) = caught
    assert "written::" in str(warning.message) and "'total_out'" in str(warning.message)
    assert buffer.cpu()[:, :, 0].tolist() == [[2, 2], [2, 2], [2, 0]]


@pytest.mark.filterwarnings("error")
def test_one_strided_tensor_is_both_the_input_and_the_written_result(define, launched):
    accumulate = define(views=["total_out"], aliases={"total_out": "total"})
    buffer = torch.arange(8.0).view(2, 2, 2).npu()
    cache = buffer[:, 1]
    accumulate(torch.full((2, 2), 10.0).npu(), cache, cache)
    assert buffer.cpu().flatten().tolist() == [0, 1, 12, 13, 4, 5, 16, 17]
    given = launched()[-1].arguments
    assert given["total"] == given["totalOut"] and given["total"].address == buffer.data_ptr()


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
def test_an_alias_in_every_framework(define, npu, graph):
    name = f"written::{define(aliases={'total_out': 'total'}).__name__}"
    total = npu.tensor([1, 2])
    (written,) = npu.call(name, npu.tensor([10, 20]), total, total, graph=graph)
    np.testing.assert_array_equal(npu.array(written), [11, 22])


def test_an_alias_allows_only_the_very_same_tensor(define):
    accumulate, x = define(aliases={"total_out": "total"}), torch.ones(9).npu()
    with pytest.raises(ValueError, match=r"written::.*'total' overlaps a tensor that is written"):
        accumulate(x[:8].clone(), x[:8], x[1:])
    with pytest.raises(ValueError, match=r"written::.*'x' overlaps a tensor that is written"):
        accumulate(x, x, x)


def test_a_tensor_cannot_be_both_dense_and_a_view(define):
    with pytest.raises(ValueError, match=r"\['total_out'\] in both dense= and views="):
        define(dense=["total_out"], views=["total_out"])


def test_a_span_is_refused_beside_a_dense_copy(define):
    def parameters(x, total_out):
        return x, total_out, uo.Aclnn.span(total_out)

    x = torch.ones(4).npu()
    with pytest.raises(ValueError, match=r"'total_out' is given both as a span and as dense"):
        define(parameters=parameters)(x, x, torch.ones(8).npu()[::2])
