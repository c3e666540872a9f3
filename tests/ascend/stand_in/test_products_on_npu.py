"""The products give ACLNN each weight where it lies, and decline what it would copy or refuse."""

import pytest
import torch
from torch.testing import assert_close

import unified_ops as uo
from unified_ops.core.plugins.registry import definition_of
from unified_ops.kernels.runtime import choice

ours = uo.torch
ENDS = torch.tensor([1, 3])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def halves(*shape):
    return torch.randn(shape).half()


def int8(*shape):
    return torch.randint(-128, 128, shape, dtype=torch.int8)


def called(name, weight, transpose=False):
    """The op on a weight of [K, N] or [2, K, N], with other arguments on the weight's device."""
    torch.manual_seed(1)
    inner, columns = weight.mT.shape[-2:] if transpose else weight.shape[-2:]
    scales = torch.rand(4) / 999, torch.rand(*weight.shape[:-2], columns) / 999, torch.float16
    x, *others = {
        "matmul": (halves(4, inner),),
        "weight_only_matmul": (halves(4, inner), scales[1].half()),
        "quant_matmul": (int8(4, inner), *scales),
        "grouped_matmul": (halves(4, inner), ENDS),
        "quant_grouped_matmul": (int8(4, inner), ENDS, *scales),
    }[name]
    others = [each.to(weight.device) if torch.is_tensor(each) else each for each in others]
    return getattr(ours, name)(x.to(weight.device), weight, *others, transpose=transpose).cpu()


def weight_of(name, *shape):
    make = halves if name in ("matmul", "grouped_matmul") else int8
    return make(*[2] * ("grouped" in name), *shape)


def products(launched):
    return [each for each in launched() if "atmul" in each.name]


each_product = pytest.mark.parametrize(
    "name",
    ["matmul", "weight_only_matmul", "quant_matmul", "grouped_matmul", "quant_grouped_matmul"],
)


@each_product
@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("is_view", [False, True])
def test_a_weight_or_its_transpose_goes_where_it_lies(launched, name, is_view, transpose):
    weight = weight_of(name, 8, 6)
    on_npu = weight.npu()
    if is_view:
        weight, on_npu = weight.mT, on_npu.mT
    assert_close(called(name, on_npu, transpose), called(name, weight, transpose))
    (launch,) = products(launched)
    (given,) = (launch.arguments[n] for n in ("mat2", "x2", "weight") if n in launch.arguments)
    given = given[0] if isinstance(given, list) else given
    assert (given.address, given.dense) == (on_npu.data_ptr(), is_view == transpose)


@each_product
@pytest.mark.filterwarnings("ignore:.*reference runs there")
def test_a_weight_with_gaps_goes_to_the_reference(launched, name):
    weight = weight_of(name, 8, 12)
    found = called(name, weight.npu()[..., :6])
    assert_close(found, called(name, weight[..., :6]), atol=2e-3, rtol=2e-3)
    assert not products(launched)


def reason(name, *values):
    op = definition_of(name)
    specs = [uo.TensorSpec(*x) if isinstance(x, tuple) else x for x in values]
    return choice.why_declined(op, op.kernels["ascend"][0], tuple(specs), "npu") or ""


def test_the_limits_of_aclnn_are_named():
    def weight_only(inner, columns, size=0, format=0):
        scale = ((-(-inner // size), columns) if size else (columns,), "float16")
        weight = uo.TensorSpec((inner, columns), "int8", format=format)
        x = ((2, inner), "float16")
        return reason("weight_only_matmul", x, weight, scale, None, None, size, False)

    assert weight_only(65535, 65535) == weight_only(96, 4, 32) == weight_only(40, 4, 48) == ""
    assert "at most 65535" in weight_only(65536, 4) and "at most 65535" in weight_only(4, 65536)
    assert "'group_size' is 48" in weight_only(96, 4, 48)
    assert "'weight' has a private format" in weight_only(32, 32, format="FRACTAL_NZ")

    def quantized(shape, transpose):
        scales = ((2,), "float32"), ((70000,), "float32")
        factors = ((2, 8), "int8"), (shape, "int8")
        return reason("quant_matmul", *factors, *scales, "float16", None, transpose)

    assert quantized((70000, 8), True) == "" and "'weight' has 70000" in quantized(
        (8, 70000), False
    )
    grouped = ((2, 8), "float16"), ((1025, 8, 4), "float16"), ((1025,), "int64")
    assert "at most 1024 groups" in reason("grouped_matmul", *grouped, False)


@pytest.mark.filterwarnings("ignore:.*reference runs there")
def test_a_transposed_view_of_packed_words_keeps_its_meaning(launched):
    words, x, scale = torch.randint(2**31, (2, 8), dtype=torch.int32), halves(3, 8), halves(16)
    found = ours.weight_only_matmul(x.npu(), words.npu().mT, scale.npu())
    assert_close(found.cpu(), ours.weight_only_matmul(x, words.mT, scale), atol=0.05, rtol=2e-3)
    assert not products(launched)


@pytest.mark.parametrize("bits", [8, 4])
def test_small_gradients_pass_small_scales_in_float16(launched, bits):
    packed, scale = ours.quantize_weight(halves(16, 64) / 99, bits, 0, True)
    grad, x = halves(3, 16) / 512, halves(3, 64).npu().requires_grad_()
    y = ours.weight_only_matmul(x, packed.npu(), scale.npu(), transpose=True)
    y.backward(grad.npu())
    widened = ours.weight_only_matmul(torch.eye(64), packed, scale.float(), transpose=True)
    assert_close(x.grad.cpu().float(), grad.float() @ widened.T, atol=2e-7, rtol=2e-3)
    assert [each.name for each in products(launched)] == ["aclnnWeightQuantBatchMatmulV2"] * 2


def test_the_gradient_of_a_sum_stays_on_the_kernel(launched):
    x, weight = torch.randn(3, 8), torch.randn(8, 4).npu().requires_grad_()
    ours.matmul(x.npu(), weight).sum().backward()
    assert_close(weight.grad.cpu(), x.sum(0)[:, None].expand(8, 4))
    assert len(products(launched)) == 2
