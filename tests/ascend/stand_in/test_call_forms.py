"""The forms of definition in an ACLNN call: draws, host tensors, numbers and sizes from data."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import unified_ops as uo
from unified_ops import TensorSpec
from unified_ops.kernels.runtime.native import native

both_modes = pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])


@pytest.fixture
def define(request):
    """Registers an op under a name of this test's own, and gives that name."""

    def register(signature, kernel, infer=lambda x: x, **options):
        name = "calls::" + "".join(filter(str.isalnum, request.node.name))
        uo.register(uo.op(name + signature, ascend=kernel, **options)(infer))
        return name

    return register


def in_torch(name):
    return getattr(uo.torch.calls, name.partition("::")[2])


@both_modes
def test_each_call_passes_its_own_draw_and_makes_no_new_plan(npu, launched, graph):
    x = npu.tensor(np.ones(200))
    npu.harness.seed(7)
    # An op's first call shows which attributes select a plan, so the second may plan once more.
    first, second = (npu.array(npu.call("dropout", x, 0.25, graph=graph)[0]) for _ in range(2))
    plans = native.cached_plans()
    npu.array(npu.call("dropout", x, 0.25, graph=graph)[0])
    assert native.cached_plans() == plans
    draws = [each.arguments for each in launched() if each.name == "aclnnDropoutGenMaskV2"]
    assert len({(each["seed"], each["offset"]) for each in draws}) == 3
    assert (first != second).any() and set(first) == {0, np.float32(1 / 0.75)}


@both_modes
def test_a_factory_passes_its_draw_and_no_placement(simulator, define, npu, graph):
    declared = "int64_t size, int64_t seed, int64_t offset, aclTensor* out"

    @simulator.operator("aclnnCountFromOffset", declared)
    def _(size, seed, offset, out):
        out[...] = np.arange(size) + offset % 4

    name = define(
        "(int size, Generator? generator=None, Layout? layout=None, Device? device=None) -> Tensor",
        uo.Aclnn("aclnnCountFromOffset"),
        lambda size: TensorSpec((size,), "float32"),
    )
    device = {"torch": "npu", "mindspore": "Ascend", "paddle": "npu:0"}[npu.name]
    assert npu.array(npu.call(name, 3, device=device, graph=graph)[0]).tolist() == [0, 1, 2]


def test_a_seed_cannot_be_computed_with(define):
    kernel = uo.Aclnn("aclnnAbs", lambda x, generator, out: (x, generator.seed + 1, out))
    name = define("(Tensor x, Generator? generator=None) -> Tensor", kernel)
    with pytest.raises(TypeError, match=rf"{name}: .*'generator.seed' is read from each call"):
        in_torch(name)(torch.ones(2, dtype=torch.int32).npu())


@pytest.fixture
def keep_first(simulator):
    declared = "const aclTensor* x, const aclIntArray* lengths, aclTensor* out"

    @simulator.operator("aclnnKeepFirst", declared)
    def _(x, lengths, out):
        out[...] = x * (np.arange(x.shape[1]) < np.array(lengths)[:, None])

    return uo.Aclnn("aclnnKeepFirst")


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_a_host_tensor_is_an_array_that_each_call_reads(define, keep_first, dtype):
    function = in_torch(define("(Tensor x, Tensor n) -> Tensor", keep_first, host=["n"]))
    x, lengths = torch.ones(2, 3).npu(), torch.tensor([1, 9, 2], dtype=dtype)[::2]
    first, plans = function(x, lengths), native.cached_plans()
    lengths += 1  # The first call has yet to run.
    second = function(x, lengths)
    assert native.cached_plans() == plans
    assert (first.cpu().sum(1).tolist(), second.cpu().sum(1).tolist()) == ([1, 2], [2, 3])


def test_a_host_tensor_holds_integers(define, keep_first):
    name = define("(Tensor x, Tensor n) -> Tensor", keep_first, host=["n"])
    with pytest.raises(NotImplementedError, match=rf"{name}: .*int32 or int64.*not float32\[2\]"):
        in_torch(name)(torch.ones(2, 3).npu(), torch.ones(2))


def test_a_host_tensor_of_one_element_is_a_number(define):
    kernel = uo.Aclnn("aclnnMuls", lambda x, n, out: (x, uo.Aclnn.scalar(n), out))
    name = define("(Tensor x, Tensor n) -> Tensor", kernel, host=["n"])
    x = torch.ones(2).npu()
    assert in_torch(name)(x, torch.tensor(3)).tolist() == [3, 3]
    with pytest.raises(ValueError, match=rf"{name}: .*shape \(2,\) is not one aclScalar"):
        in_torch(name)(x, torch.tensor([3, 4]))


@both_modes
def test_numbers_come_from_the_device(simulator, define, npu, graph):
    results = "".join(f", aclTensor* {name}" for name in ("y", "count", "total", "negative"))

    @simulator.operator("aclnnSummarize", f"const aclTensor* x{results}")
    def _(x, y, count, total, negative):
        y[...], count[...], total[...], negative[...] = 2 * x, (x > 0).sum(), x.sum(), x.min() < 0

    name = define(
        "(Tensor x) -> (Tensor y, int rank, int count, float total, bool negative)",
        uo.Aclnn("aclnnSummarize"),
        lambda x: (x, x.ndim, None, None, None),
    )
    y, *numbers = npu.call(name, npu.tensor([1.5, -4, 2]), graph=graph)
    assert (npu.array(y).tolist(), numbers) == ([3, -8, 4], [1, 2, -0.5, True])


def test_a_seed_is_given_back_as_a_number(define, launched):
    def calls(x, generator, y, seed):
        yield "aclnnAbs", (x, y)
        yield "aclnnInplaceFillScalar", (seed, uo.Aclnn.scalar(generator.seed))

    name = define(
        "(Tensor x, Generator? generator=None) -> (Tensor y, int seed)",
        uo.Aclnn.sequence(("aclnnAbs", "aclnnInplaceFillScalar"), calls),
        lambda x: (x, None),
    )
    seeds = []
    for start in (1, 2, 1):
        torch.manual_seed(start)
        seeds.append(in_torch(name)(torch.ones(2, dtype=torch.int32).npu())[1])
    assert seeds[0] == seeds[2] == launched()[-1].arguments["value"] != seeds[1]


def test_a_number_that_no_call_writes_is_refused(define):
    kernel = uo.Aclnn("aclnnAbs", lambda x, y: (x, y))
    name = define("(Tensor x) -> (Tensor y, int count)", kernel, lambda x: (x, None))
    with pytest.raises(ValueError, match=rf"{name}: .*no call writes 'count'"):
        in_torch(name)(torch.ones(2).npu())


PLACES = """
#include <unified_ops/aclnn.h>

void places(uo::Context& ctx, uo::Tensor x, uo::Tensor out) {
  UO_ACLNN(ctx, aclnnNonzeroV2, x, uo::aclnn::Shrinking(out));
}
UO_KERNEL(places);
"""


def coordinates(x):
    return TensorSpec((x.ndim, uo.at_most(x.numel)), "int64")


@both_modes
@pytest.mark.parametrize("language", ["python", "cpp"])
def test_a_size_is_read_back(define, npu, tmp_path, language, graph):
    (tmp_path / "places.cpp").write_text(PLACES)
    kernel = uo.Aclnn("aclnnNonzeroV2") if language == "python" else uo.Cpp(tmp_path / "places.cpp")
    name = define("(Tensor x) -> Tensor", kernel, coordinates)
    for x in ([[0, 1, 0], [2, 0, 3]], [[0, 0, 0], [0, 0, 0]], [[1, 1, 1], [1, 1, 1]]):
        (found,) = npu.call(name, npu.tensor(x), graph=graph)
        assert_array_equal(npu.array(found).astype(int), np.stack(np.nonzero(x)), strict=True)


DRAWN = """
#include <unified_ops/aclnn.h>

void drawn(uo::Context& ctx, uo::Tensor x, uo::Tensor factor, uo::Generator generator,
           uo::Tensor y, uo::Result<int64_t> seed) {
  UO_ACLNN(ctx, aclnnInplaceUniform, y, 0.0, 1.0, generator.seed, generator.offset);
  if (x.numel() == 1) UO_ACLNN(ctx, aclnnInplaceMul, y, factor);
  ctx.launch([=](void*) { seed.set(generator.seed); });
}
UO_KERNEL(drawn);
"""


def test_a_cpp_kernel_draws_and_gives_a_number_but_passes_no_host_tensor(
    define, launched, tmp_path
):
    (tmp_path / "drawn.cpp").write_text(DRAWN)
    signature = "(Tensor x, Tensor factor, Generator? generator=None) -> (Tensor y, int seed)"
    name = define(signature, uo.Cpp(tmp_path / "drawn.cpp"), lambda x: (x, None), host=["factor"])
    y, seed = in_torch(name)(torch.ones(50).npu(), torch.ones(1))
    assert seed == launched()[-1].arguments["seed"] and len(set(y.tolist())) == 50
    with pytest.raises(ValueError, match=rf"{name}: parameter 2 of aclnnInplaceMul: .*on the host"):
        in_torch(name)(torch.ones(1).npu(), torch.ones(1))


def test_a_later_call_on_the_result_does_not_undo_its_size(define):
    def calls(x, out):
        yield "aclnnNonzeroV2", (x, out)
        yield "aclnnInplaceMuls", (out, uo.Aclnn.scalar(10))

    kernel = uo.Aclnn.sequence(("aclnnNonzeroV2", "aclnnInplaceMuls"), calls)
    function = in_torch(define("(Tensor x) -> Tensor", kernel, coordinates))
    assert function(torch.tensor([0.0, 1, 0, 1]).npu()).tolist() == [[10, 30]]


def test_a_size_that_no_call_finds_is_refused(define):
    kernel = uo.Aclnn("aclnnNonzero", lambda x, out: (x, uo.Aclnn.view(out, (x.numel, 1))))
    name = define("(Tensor x) -> Tensor", kernel, coordinates)
    with pytest.raises(ValueError, match=rf"{name}: .*no call is given 'out' itself"):
        in_torch(name)(torch.ones(2).npu())


def test_a_given_workspace_is_the_one_that_is_used(simulator, define):
    @simulator.operator("aclnnTwice", "const aclTensor* x, aclTensor* out", workspace=1024)
    def _(x, out):
        out[...] = 2 * x

    kernel = uo.Aclnn("aclnnTwice", workspace="memory")
    name = define("(Tensor x, Tensor? memory=None) -> Tensor", kernel)
    x, memory = torch.ones(2).npu(), torch.zeros(300).npu()
    assert in_torch(name)(x).tolist() == in_torch(name)(x, memory).tolist() == [2, 2]
    # The simulator scribbles on a workspace.
    assert memory.cpu().isnan().tolist() == [True] * 256 + [False] * 44
    with pytest.raises(ValueError, match=rf"{name}: .*has 400 bytes, but aclnnTwice needs 1024"):
        in_torch(name)(x, memory[:100])


def test_a_function_that_lacks_a_new_argument_serves_its_default(define):
    name = define("(Tensor x, int power=1) -> Tensor", uo.Aclnn("aclnnAbs"))
    x = torch.tensor([-2.0]).npu()
    assert in_torch(name)(x).tolist() == [2]
    with pytest.raises(NotImplementedError, match=rf"{name}: .*before the op had 'power'"):
        in_torch(name)(x, 2)
