"""add_rms_norm_quant and swiglu_quant at realistic sizes, against torch in float64."""

import math

import pytest
import torch
from torch.nn import functional

import unified_ops as uo

ours = uo.torch
pytestmark = pytest.mark.parametrize(
    "dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16], ids=str
)


def assert_quantizes(y, scale, exact):
    torch.testing.assert_close(scale.double(), exact.abs().amax(-1) / 127, rtol=1e-5, atol=0)
    assert y.dtype == torch.int8
    # Half a step, which leaves no room for rounding `exact` to half precision first.
    assert (y - exact / scale[:, None]).abs().max() < 0.502


@pytest.mark.parametrize("is_smoothed", [False, True])
@pytest.mark.parametrize("width", [576, 4099])
def test_add_rms_norm_quant(width, is_smoothed, dtype):
    torch.manual_seed(0)
    x, residual = (100 * torch.randn(2, 70, width)).to(dtype)
    gamma, smooth = (torch.rand(2, width) + 0.5).to(dtype)
    gamma, smooth = (gamma.float(), smooth) if is_smoothed else (gamma, None)
    y, scale, total = ours.add_rms_norm_quant(x, residual, gamma, smooth)
    assert torch.equal(total, x + residual)
    exact = functional.rms_norm(total.double(), (width,), gamma.double(), 1e-6)
    assert_quantizes(y, scale, exact * smooth if is_smoothed else exact)


@pytest.mark.parametrize("is_smoothed", [False, True])
@pytest.mark.parametrize("width", [1531, 14336])
def test_swiglu_quant(width, is_smoothed, dtype):
    torch.manual_seed(0)
    x, smooth = (3 * torch.randn(40, 2 * width)).to(dtype), (torch.rand(width) + 0.5).to(dtype)
    gate, up = x.double().chunk(2, 1)
    exact = functional.silu(gate) * up * (smooth if is_smoothed else 1)
    assert_quantizes(*ours.swiglu_quant(x, smooth if is_smoothed else None), exact)


def test_a_row_with_a_nan_gives_zeros_and_says_so_in_its_scale(dtype):
    x = torch.ones(2, 200, dtype=dtype)
    x[0, 70] = math.nan
    for y, scale, *_ in ours.swiglu_quant(x), ours.add_rms_norm_quant(x, x, x[1]):
        assert [row.unique().tolist() for row in y] == [[0], [127]]
        assert scale.isnan().tolist() == [True, False]
