"""Tests of the GPU's element driver. A module that imports them gives `ops` and `device`."""

import random

import pytest
import torch

from support import gpu

FLOATS = [torch.float32, torch.float16, torch.bfloat16, torch.float64]
DTYPES = [*FLOATS, torch.int8, torch.int64]


@pytest.fixture
def data(device):
    return lambda *shape, dtype=torch.float32: (torch.randn(shape, device=device) * 40).to(dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_each_length_and_alignment(ops, data, dtype):
    for length in 0, 1, 2, 15, 16, 17, 127, 128, 511, 512, 513, 4096, 2**20, 2**20 + 3:
        x, y = data(2, length + 16, dtype=dtype)
        for start, other in (0, 0), (1, 0), (0, 1), (16, 16):
            a, b = x.clone()[start : start + length], y.clone()[other : other + length]
            assert torch.equal(ops.difference(a, b), a - b), (length, start, other)
            assert torch.equal(ops.difference(a, y[0]), a - y[0]), (length, start)


def any_view(data, shape, dtype, draw):
    """A view with this shape, and the tensor that it lies in."""
    order = list(range(len(shape)))
    if draw.random() < 0.3:
        draw.shuffle(order)
    steps = [draw.choice([1, 1, 1, 2]) for _ in shape]
    margins = [draw.choice([0, 0, 1, 16]) for _ in shape]
    whole = data(*(shape[d] * steps[d] + margins[d] for d in order), dtype=dtype)
    view = whole.permute([order.index(d) for d in range(len(shape))])
    return view[tuple(slice(m, None, s) for m, s in zip(margins, steps, strict=True))], whole


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_strides_and_broadcasting(ops, data, dtype):
    draw = random.Random(0)
    for _ in range(200):
        shape = [draw.choice([0, 1, 2, 3, 3, 16, 16, 48]) for _ in range(draw.randrange(5))]
        other = [draw.choice([1, size]) for size in shape][draw.randrange(len(shape) + 1) :]
        (x, whole), (y, _) = any_view(data, shape, dtype, draw), any_view(data, other, dtype, draw)
        assert torch.equal(ops.difference(y, x), y - x), (x.shape, x.stride(), y.shape, y.stride())
        expected = whole.clone()
        expected.as_strided(x.shape, x.stride(), x.storage_offset()).sub_(y)
        ops.difference_(x, y)
        assert torch.equal(whole, expected), (x.shape, x.stride(), y.shape, y.stride())


def test_the_highest_rank(ops, data):
    x = data(*[2] * 16)
    y = x.permute(*reversed(range(16)))
    assert torch.equal(ops.difference(x, y), x - y)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_every_half_precision_value_is_read_and_rounded_as_by_torch(ops, data, device, dtype):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16, device=device).view(dtype)
    for y in torch.zeros_like(x), x.roll(1001), data(2**16, dtype=dtype):
        torch.testing.assert_close(ops.difference(x, y), x - y, rtol=0, atol=0, equal_nan=True)


def test_tensors_of_two_dtypes_are_refused(ops, data):
    with pytest.raises(TypeError, match=r"::difference: .*float16 and float32"):
        ops.difference(data(3), data(3).half())


def test_the_maths(ops, device):
    gpu.check_maths(ops, device)


def test_integers_wrap_as_on_the_cpu(ops, device):
    gpu.check_narrow_integers(ops, device)
