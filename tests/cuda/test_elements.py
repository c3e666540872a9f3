"""`for_each_element` on a GPU."""

import math
import random

import pytest
import torch
from support import gpu

from unified_ops.testing import check_op

FLOATS = [torch.float32, torch.float16, torch.bfloat16, torch.float64]
DTYPES = [*FLOATS, torch.int8, torch.int64]


def data(*shape, dtype=torch.float32):
    return (torch.randn(shape, device="cuda") * 40).to(dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_each_length_and_alignment(ops, dtype):
    for length in 0, 1, 2, 15, 16, 17, 127, 128, 511, 512, 513, 4096, 2**20, 2**20 + 3:
        x, y = data(2, length + 16, dtype=dtype)
        for start, other in (0, 0), (1, 0), (0, 1), (16, 16):
            a, b = x.clone()[start : start + length], y.clone()[other : other + length]
            assert torch.equal(ops.difference(a, b), a - b), (length, start, other)
            assert torch.equal(ops.difference(a, y[0]), a - y[0]), (length, start)


def any_view(shape, dtype, draw):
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
def test_strides_and_broadcasting(ops, dtype):
    draw = random.Random(0)
    for _ in range(200):
        shape = [draw.choice([0, 1, 2, 3, 3, 16, 16, 48]) for _ in range(draw.randrange(5))]
        other = [draw.choice([1, size]) for size in shape][draw.randrange(len(shape) + 1) :]
        (x, whole), (y, _) = any_view(shape, dtype, draw), any_view(other, dtype, draw)
        assert torch.equal(ops.difference(y, x), y - x), (x.shape, x.stride(), y.shape, y.stride())
        expected = whole.clone()
        expected.as_strided(x.shape, x.stride(), x.storage_offset()).sub_(y)
        ops.difference_(x, y)
        assert torch.equal(whole, expected), (x.shape, x.stride(), y.shape, y.stride())


def test_the_highest_rank(ops):
    x = data(*[2] * 16)
    y = x.permute(*reversed(range(16)))
    assert torch.equal(ops.difference(x, y), x - y)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_every_half_precision_value_is_read_and_rounded_as_by_torch(ops, dtype):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16, device="cuda").view(dtype)
    for y in torch.zeros_like(x), x.roll(1001), data(2**16, dtype=dtype):
        torch.testing.assert_close(ops.difference(x, y), x - y, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("layout", ["dense", "offset", "broadcast"])
def test_more_elements_than_32_bits_count(ops, layout):
    if torch.cuda.mem_get_info()[0] < 32 << 30:
        pytest.skip("it needs 32 GiB on the GPU")
    rows = 2**16 + 3
    x = torch.randint(-128, 128, (rows * rows + 1,), dtype=torch.int8, device="cuda")
    x, y = {
        "dense": (x[:-1], x[7]),
        "offset": (x[1:], x[:-1]),
        "broadcast": (x[:-1].view(rows, rows), x[:rows]),
    }[layout]
    assert math.prod(x.shape) > 2**32
    assert torch.equal(ops.difference(x, y), x - y)


def test_the_maths():
    gpu.check_maths("cuda")


def test_integers_wrap_as_on_the_cpu():
    gpu.check_narrow_integers("cuda")


def test_tensors_of_two_dtypes_are_refused(ops):
    with pytest.raises(TypeError, match=r"gpu::difference: .*float16 and float32"):
        ops.difference(data(3), data(3).half())


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_example_softplus_and_its_gradient(acme, dtype):
    x = (data(33, 1000) / 8).to(dtype).requires_grad_()
    exact = x.detach().double().requires_grad_()
    ours, theirs = acme.softplus(x, 2.0), torch.nn.functional.softplus(exact, 2.0, threshold=700)
    ours.sum().backward()
    theirs.sum().backward()
    torch.testing.assert_close(ours, theirs.to(dtype))
    torch.testing.assert_close(x.grad, exact.grad.to(dtype))


@pytest.mark.parametrize("name", ["acme::softplus", "acme::softplus_backward", "acme::softcap"])
def test_the_example_conforms(acme, name):
    check_op(name, frameworks=["torch"], device="cuda")
