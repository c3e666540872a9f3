"""The products at the sizes of a model, and on the values that a shortcut would get wrong."""

import numpy as np
import pytest
import torch

import unified_ops.torch as ops

ROWS = [1, 3, 16, 70]


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def lying(weight, transpose):
    return weight.mT.contiguous() if transpose else weight


@pytest.fixture(params=[False, True], ids=["KN", "NK"])
def transpose(request):
    return request.param


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_long_sum_is_rounded_once(rows, dtype, transpose):
    x, weight, bias = (
        normal(rows, 14336, dtype=dtype),
        normal(14336, 100, dtype=dtype),
        normal(100, dtype=dtype),
    )
    exact = x.double() @ weight.double() + bias.double()
    error = (ops.matmul(x, lying(weight, transpose), bias, transpose).double() - exact).abs()
    assert (error <= exact.abs() * torch.finfo(dtype).eps / 2 + 6e-4).all()


@pytest.mark.parametrize("rows", ROWS)
def test_sums_of_int8_are_exact_at_its_limits(rows, transpose):
    x, weight = (
        torch.full((rows, 4099), -128, dtype=torch.int8),
        torch.full((4099, 70), -128, dtype=torch.int8),
    )
    x[:, 2049:], weight[-1] = 127, 1
    weight[:, 1] = -127
    scales = torch.ones(rows), torch.ones(70)
    found = ops.quant_matmul(x, lying(weight, transpose), *scales, torch.float32, None, transpose)
    assert torch.equal(found, (x.long() @ weight.long()).float())


def unpacked(packed):
    """The values of int32 words, by the bytes that they are in memory."""
    data = packed.numpy().view(np.uint8)
    nibbles = np.stack([data & 15, data >> 4], -1).reshape(len(data), -1).astype(np.int8)
    return torch.from_numpy(np.where(nibbles < 8, nibbles, nibbles - 16))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("bits", "group"), [(8, 0), (8, 64), (4, 0), (4, 32), (4, 64)])
def test_a_quantised_weight_is_the_nearest_and_multiplies_as_it_reads(
    bits, group, dtype, transpose
):
    weight = normal(600, 136, dtype=dtype)
    packed, scale = ops.quantize_weight(lying(weight, transpose), bits, group, transpose)
    whole = lying(unpacked(packed) if bits == 4 else packed, transpose).double()
    steps = (
        lying(scale, transpose).repeat_interleave(group, 0)[:600].double()
        if group
        else scale.double()
    )
    assert ((whole * steps - weight).abs() <= steps * 0.500001).all()
    assert whole.abs().max() == 2 ** (bits - 1) - 1
    for rows in ROWS:
        x = normal(rows, 600, dtype=dtype).requires_grad_()
        y = ops.weight_only_matmul(x, packed, scale, None, None, group, transpose)
        (gradient,) = torch.autograd.grad(y, x, y.detach())
        tolerance = {"rtol": torch.finfo(dtype).eps, "atol": 1e-3}
        torch.testing.assert_close(y.double(), x.double() @ (whole * steps), **tolerance)
        torch.testing.assert_close(gradient.double(), y.double() @ (whole * steps).T, **tolerance)


@pytest.mark.parametrize("value", [np.inf, 1e37, 1e-36])
def test_int4_takes_inputs_at_the_limits_of_float32(value):
    packed, scale = ops.quantize_weight(torch.full((8, 64), 7.0), 4, 32, True)
    x = torch.zeros(1, 64)
    x[0, 11] = value
    y = ops.weight_only_matmul(x, packed, scale, None, None, 32, True)
    torch.testing.assert_close(y, (x[:, 11:12] * 7).expand(1, 8), rtol=1e-6, atol=0)


@pytest.mark.parametrize("rows", [64, 700])
def test_grouped_matmul_and_its_gradients_are_those_of_a_loop(rows, transpose):
    sizes = np.random.default_rng(0).multinomial(rows - 3, np.r_[0, 0.5, [0.5 / 14] * 14]).tolist()
    x, weight = normal(rows, 72).requires_grad_(), normal(16, 72, 100).requires_grad_()
    with torch.no_grad():
        x[-3:], weight[0] = np.nan, np.nan  # No group has these rows, and this expert has none.
    found = ops.grouped_matmul(
        x, lying(weight, transpose), torch.tensor(sizes).cumsum(0), transpose
    )
    parts = [part @ expert for part, expert in zip(x[:-3].split(sizes), weight, strict=True)]
    expected = torch.cat([*parts, torch.zeros(3, 100)])
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-4)
    gradients = (torch.autograd.grad(y, (x, weight), normal(rows, 100)) for y in (found, expected))
    torch.testing.assert_close(*gradients, rtol=1e-5, atol=1e-4)


def test_quant_grouped_matmul_is_an_exact_product_for_each_group(transpose):
    sizes = [40, 0, 1, 26]
    x, weight = ((normal(*shape) * 30).to(torch.int8) for shape in ((70, 300), (4, 300, 50)))
    x_scale, weight_scale = normal(70).abs(), normal(4, 50).abs()
    offsets = torch.tensor(sizes).cumsum(0)
    found = ops.quant_grouped_matmul(
        x, lying(weight, transpose), offsets, x_scale, weight_scale, torch.float32, transpose
    )
    groups = zip(x[:-3].long().split(sizes), weight.long(), weight_scale, strict=True)
    parts = [rows @ expert * scale for rows, expert, scale in groups]
    expected = torch.cat([*parts, torch.zeros(3, 50)]) * x_scale[:, None]
    torch.testing.assert_close(found, expected, rtol=1e-6, atol=0)


def test_rows_that_lie_unevenly_are_read_right():
    x, weight = normal(5, 7, 3, 40).permute(1, 0, 2, 3)[:, :, :2, ::2], normal(20, 33)
    torch.testing.assert_close(ops.matmul(x, weight), x @ weight)


def test_a_weight_with_more_than_2_to_the_31_elements():
    weight = torch.from_numpy(np.zeros(((1 << 15) + 8, 1 << 16), np.int8))  # It takes no memory.
    weight[-1] = 1
    x = torch.ones(1, 1 << 16, dtype=torch.int8)
    y = ops.quant_matmul(
        x, weight, torch.ones(1), torch.ones(len(weight)), torch.float32, None, True
    )
    assert y[0, -1] == y.sum() == 1 << 16
