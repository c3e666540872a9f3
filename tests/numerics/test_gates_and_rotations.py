"""gated_activation, and rotary_embedding's float32 and narrow tables, against torch in float64."""

import functools

import pytest
import torch
from support.training_steps import ACTIVATIONS, rotated, with_gradients
from torch.testing import assert_close

import unified_ops as uo

ours = uo.torch
# A little over half of the last place of a half dtype, so that a second rounding fails.
TOLERANCES = {torch.float64: 1e-12, torch.float32: 3e-6, torch.float16: 5e-4, torch.bfloat16: 4e-3}


def assert_near(found, expected):
    for x, y in zip(found, expected, strict=True):
        tolerance = TOLERANCES[x.dtype]
        assert_close(
            x.double(), y, rtol=tolerance, atol=min(tolerance, 3e-6) * y.abs().max().item()
        )


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_gated_activation_of_two_slices_of_one_projection(activation, dtype):
    torch.manual_seed(0)
    gate, up, grad = (3 * torch.randn(130, 3 * 1537)).to(dtype).chunk(3, -1)
    found = with_gradients(lambda a, b: ours.gated_activation(a, b, activation), grad, gate, up)
    exact = (each.double() for each in (grad, gate, up))
    assert_near(found, with_gradients(lambda a, b: ACTIVATIONS[activation](a) * b, *exact))
    assert {each.dtype for each in found} == {dtype}


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_closed_gate_gives_zero_where_float16_would_overflow(activation):
    """By hand: each activation is 0 at -512, and 512 at 512. `grad * up` is 2^20 at the first."""
    gate, up, grad = torch.tensor([[-512, 512], [1024, 2**-6], [1024, 2**-6]]).half()
    found = with_gradients(lambda a, b: ours.gated_activation(a, b, activation), grad, gate, up)
    assert [each.tolist() for each in found] == [[0, 8], [0, 2**-12], [0, 8]]


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("width", [128, 64, 38])
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_rotary_tables_in_float32_and_of_any_even_width(dtype, width, interleaved):
    torch.manual_seed(0)
    x, grad = torch.randn(2, 2, 65, 4, 128).to(dtype).transpose(2, 3)
    angles = 100 * torch.rand(65, width, dtype=torch.promote_types(dtype, torch.float32))
    given = grad, x, angles.cos(), angles.sin()
    found = with_gradients(lambda *each: ours.rotary_embedding(*each, interleaved), *given)
    native = functools.partial(rotated, interleaved=interleaved)
    assert_near(found, with_gradients(native, *(each.double() for each in given)))
    assert [each.dtype for each in found] == [dtype, dtype, angles.dtype, angles.dtype]
    assert torch.equal(found[0][..., width:], x[..., width:])


@pytest.mark.parametrize(
    ("dtypes", "named"),
    [
        ("float32 float16 float16", "'cos' has dtype float16"),
        ("float64 float32 float32", "'cos' has dtype float32"),
        ("float16 bfloat16 bfloat16", "'cos' has dtype bfloat16"),
        ("float16 float32 float16", "'sin' has dtype float16"),
    ],
)
def test_rotary_embedding_refuses_other_mixtures(dtypes, named):
    with pytest.raises(TypeError, match=f"rotary_embedding: {named}"):
        ours.rotary_embedding(*(torch.ones(4, dtype=getattr(torch, x)) for x in dtypes.split()))
