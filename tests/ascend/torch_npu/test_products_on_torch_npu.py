"""The products send ACLNN what torch_npu's own do, but for the differences listed here."""

import pytest
import torch
import torch_npu
from support.frameworks import normal
from support.oracle import differences
from support.simulated import of_torch_npu_2_13
from torch.nn import functional

import unified_ops as uo

ours = uo.torch
ENDS = torch.tensor([2, 2, 6])
CLEARED = "only ours calls aclnnInplaceZero"  # ACLNN does not write the rows past the last group.
OLDER_GROUPED = "aclnnGroupedMatmulV4, not aclnnGroupedMatmulV5"

in_both_layouts = pytest.mark.parametrize("transpose", [False, True])


def floats(*shape, dtype=torch.float16):
    return torch.tensor(normal(*shape, seed=sum(shape))).to(dtype)


def integers(*shape, dtype=torch.int8):
    limits, seeded = torch.iinfo(dtype), torch.Generator().manual_seed(sum(shape))
    return torch.randint(limits.min, limits.max, shape, dtype=dtype, generator=seeded)


def scales(*shape, dtype=torch.float32):
    return (floats(*shape).abs() / 64).to(dtype)


def stored(weight, transpose):
    return weight.mT.contiguous() if transpose else weight


def k_by_n(weight, transpose):
    return weight.mT if transpose else weight


def grouped(x, weight, ends, **options):
    options = {"split_item": 3, "group_type": 0, "group_list": ends, **options}
    return torch_npu.npu_grouped_matmul([x], [weight], **options)[0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_matmul_is_torchs(dtype):
    inputs = {"x": floats(6, 8, dtype=dtype), "weight": floats(8, 4, dtype=dtype)}
    assert differences(ours.matmul, lambda x, weight: x @ weight, inputs, ()) == []


def test_matmul_with_a_bias_is_torchs_linear_and_has_its_gradients():
    inputs = {"x": floats(6, 8), "weight": floats(4, 8), "bias": floats(4)}
    found = differences(
        lambda x, weight, bias: ours.matmul(x, weight, bias, True),
        lambda x, weight, bias: functional.linear(x, weight, bias),
        inputs,
        tuple(inputs),
        composed_backward=True,
    )
    assert found == []


@in_both_layouts
@pytest.mark.parametrize("group_size", [0, 32])
@pytest.mark.parametrize("bits", [8, 4])
def test_weight_only_matmul(bits, group_size, transpose):
    weight, scale = ours.quantize_weight(
        stored(floats(80, 16), transpose), bits, group_size, transpose
    )
    inputs = {"x": floats(6, 80), "weight": weight, "scale": scale}
    inputs |= {"offset": floats(*scale.shape), "bias": floats(16)}

    def theirs(x, weight, scale, offset, bias):
        weight = k_by_n(weight, transpose)
        scale, offset = (k_by_n(each, transpose and group_size) for each in (scale, offset))
        return torch_npu.npu_weight_quant_batchmatmul(
            x, weight, scale, offset, bias=bias, antiquant_group_size=group_size
        )

    def mine(**tensors):
        return ours.weight_only_matmul(**tensors, group_size=group_size, transpose=transpose)

    assert differences(mine, theirs, inputs, ()) == []


@of_torch_npu_2_13
@in_both_layouts
def test_quant_matmul(transpose):
    inputs = {"x": integers(6, 8), "weight": stored(integers(8, 4), transpose)}
    inputs |= {"x_scale": scales(6), "weight_scale": scales(4), "bias": floats(4)}

    def theirs(x, weight, x_scale, weight_scale, bias):
        options = {"pertoken_scale": x_scale, "bias": bias, "output_dtype": torch.float16}
        return torch_npu.npu_quant_matmul(x, k_by_n(weight, transpose), weight_scale, **options)

    def mine(**tensors):
        return ours.quant_matmul(**tensors, dtype=torch.float16, transpose=transpose)

    assert differences(mine, theirs, inputs, ()) == ["aclnnQuantMatmulV4, not aclnnQuantMatmulV5"]


@of_torch_npu_2_13
@in_both_layouts
def test_grouped_matmul(transpose):
    found = differences(
        lambda x, weight, ends: ours.grouped_matmul(x, weight, ends, transpose),
        lambda x, weight, ends: grouped(x, k_by_n(weight, transpose), ends),
        {"x": floats(6, 8), "weight": stored(floats(3, 8, 4), transpose), "ends": ENDS},
        (),
    )
    assert found == [CLEARED, OLDER_GROUPED]


@of_torch_npu_2_13
def test_the_gradients_of_grouped_matmul_are_the_calls_that_mindspeed_makes():
    def mine(x, weight, ends, grad):
        leaves = [each.detach().requires_grad_() for each in (x, weight)]
        y = ours.grouped_matmul(*leaves, ends)
        return y.detach(), *torch.autograd.grad(y, leaves, grad)

    def theirs(x, weight, ends, grad):
        y, grad_x = grouped(x, weight, ends), grouped(grad, weight.mT, ends)
        return y, grad_x, grouped(x.mT, grad, ends, group_type=2)

    inputs = {"x": floats(6, 8), "weight": floats(3, 8, 4), "ends": ENDS, "grad": floats(6, 4)}
    assert differences(mine, theirs, inputs, ()) == [CLEARED, OLDER_GROUPED] * 2 + [OLDER_GROUPED]


@of_torch_npu_2_13
@in_both_layouts
def test_quant_grouped_matmul(transpose):
    inputs = {"x": integers(6, 8), "weight": stored(integers(3, 8, 4), transpose), "offsets": ENDS}
    inputs |= {"x_scale": scales(6), "weight_scale": scales(3, 4)}

    def theirs(x, weight, offsets, x_scale, weight_scale):
        options = {"scale": [weight_scale], "per_token_scale": [x_scale]}
        return grouped(x, k_by_n(weight, transpose), offsets, output_dtype=torch.float16, **options)

    def mine(**tensors):
        return ours.quant_grouped_matmul(**tensors, dtype=torch.float16, transpose=transpose)

    assert differences(mine, theirs, inputs, ()) == [CLEARED, OLDER_GROUPED]
