"""`for_each_element` on a GPU."""

import math

import pytest
import torch
from support.gpu.element_tests import *  # noqa: F403
from support.gpu.element_tests import FLOATS

from unified_ops.testing import check_op


@pytest.fixture
def device():
    return "cuda"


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


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_example_softplus_and_its_gradient(acme, data, dtype):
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
