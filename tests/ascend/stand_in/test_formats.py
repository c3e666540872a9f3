"""The name of the format under which ACLNN is given a plain tensor."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from support.frameworks import normal

import unified_ops as uo
from unified_ops.testing.simulator.declaration import require

# CANN's aclFormat numbers.
NCHW, NHWC, ND, NCDHW, NCL = 0, 1, 2, 30, 47
CONVOLUTION = "aclnnPointwiseConvolution"


@pytest.fixture
def convolution(simulator):
    """Like aclnnConvolution, it refuses ND, and wants all its tensors in one format."""
    declared = "const aclTensor* x, const aclTensor* weight, aclTensor* out"

    @simulator.operator(CONVOLUTION, declared)
    def operator(x, weight, out):
        out[...] = np.einsum("nc...,oc->no...", x, weight.reshape(weight.shape[:2]))

    @operator.limits
    def _(x, weight, out):
        wanted = {3: NCL, 4: NCHW, 5: NCDHW}[x.ndim]
        require(x.format == weight.format == out.format == wanted, f"the format is {x.format}")


def define(name, kernel, schema="(Tensor x) -> Tensor"):
    return uo.register(uo.op(f"formats::{name}{schema}", ascend=kernel)(lambda x: x)).name


def formats(launch):
    return [tensor.format for tensor in launch.arguments.values()]


def test_the_rank_gives_the_format_that_torch_npu_gives(npu, launched):
    for rank in range(7):
        npu.array(npu.ops.abs(npu.tensor(np.ones((2,) * rank))))
    expected = [ND, ND, ND, NCL, NCHW, NCDHW, ND]
    assert list(map(formats, launched())) == [[each, each] for each in expected]


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
def test_a_convolution_needs_only_its_name(npu, convolution, graph):
    schema = "(Tensor x, Tensor weight) -> Tensor"
    name = define(f"convolve_{npu.name}_{graph}", uo.Aclnn(CONVOLUTION), schema)
    for rank, native in enumerate((torch.conv1d, torch.conv2d, torch.conv3d), 1):
        x, weight = normal(2, 3, *(4,) * rank), normal(3, 3, *(1,) * rank)
        (y,) = npu.call(name, npu.tensor(x), npu.tensor(weight), graph=graph)
        assert_allclose(npu.array(y), native(torch.tensor(x), torch.tensor(weight)), atol=1e-5)


def test_the_convolution_does_refuse_nd(convolution):
    kernel = uo.Aclnn(CONVOLUTION, lambda x, out: (uo.Aclnn.labelled(x, "ND"), x, out))
    define("convolve_nd", kernel)
    with pytest.raises(RuntimeError, match=r"convolve_nd.*the format is 2"):
        uo.torch.formats.convolve_nd(torch.ones(3, 3, 1).npu())


def _labelled_calls(x, out):
    magnitude = uo.Aclnn.scratch((1, 1, x.numel), x.dtype)
    as_x = uo.Aclnn.view(uo.Aclnn.labelled(magnitude, "ND"), x.shape)
    yield "aclnnAbs", (uo.Aclnn.labelled(x, "NHWC"), as_x)
    yield "aclnnNeg", (uo.Aclnn.view(magnitude, x.shape), out)


LABELLED = """
#include <unified_ops/aclnn.h>

void labelled(uo::Context& ctx, uo::Tensor x, uo::Tensor out) {
  using uo::aclnn::Format, uo::aclnn::Labelled;
  const uo::aclnn::View magnitude = uo::aclnn::scratch(ctx, x.shape(), x.dtype());
  UO_ACLNN(ctx, aclnnAbs, Labelled(x, Format::kNHWC), Labelled(magnitude, Format::kND));
  UO_ACLNN(ctx, aclnnNeg, magnitude, out);
}
UO_KERNEL(labelled, uo::kStrided);
"""


@pytest.mark.parametrize("language", ["python", "cpp"])
def test_a_declaration_names_another_format_and_nothing_is_copied(launched, tmp_path, language):
    (tmp_path / "labelled.cpp").write_text(LABELLED)
    python = uo.Aclnn.sequence(("aclnnAbs", "aclnnNeg"), _labelled_calls)
    define(language, python if language == "python" else uo.Cpp(tmp_path / "labelled.cpp"))
    x = torch.tensor(normal(2, 3, 4, 5))
    channels_last = x.npu().permute(0, 2, 3, 1)
    y = getattr(uo.torch.formats, language)(channels_last)
    assert torch.equal(y.cpu(), -x.abs().permute(0, 2, 3, 1))
    first, second = launched()
    assert (formats(first), formats(second)) == ([NHWC, ND], [NCHW, NCHW])
    given = first.arguments["self"]
    assert (given.address, given.strides) == (channels_last.data_ptr(), channels_last.stride())


@pytest.mark.parametrize(
    ("name", "label", "problem"),
    [
        ("unknown", "FRACTAL_NZ", "format='FRACTAL_NZ' is not one of ND, "),
        ("tiled", "ND", "a tensor in the private format 29 is not ND"),
    ],
)
def test_a_label_never_changes_what_the_memory_means(name, label, problem):
    def parameters(x, out):
        return uo.Aclnn.labelled(x, label), out

    define(name, uo.Aclnn("aclnnAbs", parameters, formats={"x": "FRACTAL_NZ"}))
    with pytest.raises(ValueError, match=f"formats::{name}: .*{problem}"):
        getattr(uo.torch.formats, name)(torch.npu.npu_format_cast(torch.ones(16, 16).npu(), 29))
