"""Where a kernel takes a cheaper way for some data: tables, short polynomials, fused passes."""

import pytest
import torch
import torch.nn.functional as F
from support import run_python

import unified_ops as uo
from unified_ops.kernels.runtime.native import native

ours = uo.torch
HALVES = [torch.bfloat16, torch.float16]
FLOATS = [*HALVES, torch.float32, torch.float64]
INF, NAN = float("inf"), float("nan")
ACTIVATIONS = {
    "silu": (ours.silu, lambda x: x * x.sigmoid()),
    "gelu": (ours.gelu, lambda x: x * torch.special.erfc(-x / 2**0.5) / 2),
    "tanh gelu": (
        lambda x: ours.gelu(x, "tanh"),
        lambda x: x * (2 * (2 / torch.pi) ** 0.5 * (x + 0.044715 * x**3)).sigmoid(),
    ),
}


def every_value(dtype):
    return torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def assert_nearest(found, truth, atol=0.0):
    """Within 0.52 of the last place."""
    info, rounded = torch.finfo(found.dtype), truth.to(found.dtype)
    finite = rounded.isfinite()
    assert_same(found[~finite], rounded[~finite])
    place = info.eps * truth.abs().clamp(min=info.tiny).log2().floor().exp2()
    assert ((found - truth).abs() <= 0.52 * place + atol)[finite].all()


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_of_every_half_value_in_large_calls_and_small(name, dtype):
    (function, exact), x = ACTIVATIONS[name], every_value(dtype)
    small = torch.cat([function(part) for part in x.split(1000)])
    assert_nearest(small, exact(x.double()), atol=2e-7)  # torch's gelu needs as much.
    assert_same(function(x), small)
    assert_same(function(x[3:-2]), small[3:-2])
    assert_same(function(x[::3]), small[::3])
    usual = native.exchange_streaming_bytes(0)
    try:
        assert_same(function(x[:-5]), small[:-5])
    finally:
        native.exchange_streaming_bytes(usual)


def test_flushing_subnormals_for_a_while_spoils_no_later_call():
    code = """
        import torch, unified_ops.torch as ours
        x = torch.full((2**14,), 2.0**-130).bfloat16()
        torch.set_flush_denormal(True)
        ours.silu(x)
        torch.set_flush_denormal(False)
        assert (ours.silu(x) == 2.0**-131).all()
    """
    run_python(code)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_the_sign_of_every_half_value(dtype):
    x = every_value(dtype)
    assert_same(ours.sign(x), x.double().sign().to(dtype))


def test_silu_is_zero_only_where_exp_overflows():
    x = torch.linspace(-90, -80, 10_001)
    expected = torch.where((-x).exp().isinf(), 0, F.silu(x.double())).float()
    torch.testing.assert_close(ours.silu(x), expected, rtol=4e-7, atol=0)


def test_the_tail_of_gelu_does_not_cancel():
    x = torch.linspace(-12.9, -4, 10_000)
    truth = ACTIVATIONS["gelu"][1](x.double())
    torch.testing.assert_close(ours.gelu(x).double(), truth, rtol=0.03, atol=0)
    assert_same(ours.gelu(torch.tensor([-14, -1e30, 1e30, INF])), torch.tensor([0, 0, 1e30, INF]))


def test_gelu_and_its_slope_do_not_depend_on_the_values_beside_them():
    def evaluate(x):
        y = ours.gelu(x.requires_grad_())
        return torch.stack([y, *torch.autograd.grad(y.sum(), x)])

    x = torch.linspace(-14, 14, 2**16 + 1)
    x[::1001] = NAN
    order = torch.randperm(len(x), generator=torch.manual_seed(0))
    shuffled, found = evaluate(x[order]), evaluate(x)
    assert_same(shuffled, found[:, order])
    wide = x.detach().double().requires_grad_()
    truth = ACTIVATIONS["gelu"][1](wide)
    truth = torch.stack([truth, *torch.autograd.grad(truth.sum(), wide)])
    torch.testing.assert_close(found.double(), truth, rtol=2e-7, atol=3e-7, equal_nan=True)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_swiglu_and_softmax_of_every_half_value(dtype):
    x = every_value(dtype)
    gated = torch.stack([x, torch.full_like(x, -0.3)])
    wide = gated.double()
    assert_nearest(ours.swiglu(gated, 0)[0], F.silu(wide[0]) * wide[1], atol=1e-36)
    assert_nearest(ours.softmax(gated.T.contiguous()), wide.T.softmax(-1))


def test_swiglu_with_an_open_gate_rounds_as_a_product_does():
    b = torch.linspace(1, 2, 129).bfloat16()
    assert_same(ours.swiglu(torch.cat([torch.full_like(b, 24), b])), 24 * b)


def test_softmax_gives_subnormals_and_exact_zeros_and_ones():
    x = torch.stack([torch.zeros(3000), torch.linspace(-120, -85, 3000)], 1)
    torch.testing.assert_close(
        ours.softmax(x).double(), x.double().softmax(-1), rtol=3e-7, atol=2**-149
    )
    assert ours.softmax(torch.tensor([-INF, 0.3, -1e30])).tolist() == [0, 1, 0]


@pytest.mark.parametrize("name", ["rms_norm", "layer_norm"])
def test_a_float32_nan_with_a_full_payload_stays_nan_in_bfloat16(name):
    x = torch.randn(2, 40, generator=torch.manual_seed(0)).bfloat16()
    nans = torch.tensor([2**31 - 1, -1] * 20, dtype=torch.int32).view(torch.float32)
    shape = [[40]] * (name == "layer_norm")
    assert getattr(ours, name)(x, *shape, nans)[0].isnan().all()
    assert getattr(ours, name)(x, *shape, x[0], eps=nans[0].item())[0].isnan().all()


ROW_OPS = {
    "rms_norm": lambda x: ours.rms_norm(x, torch.linspace(1, 2, x.shape[-1], dtype=x.dtype)),
    "layer_norm": lambda x: ours.layer_norm(x, x.shape[-1:]),
    "softmax": lambda x: (ours.softmax(x),),
    "dynamic_quant": ours.dynamic_quant,
}


@pytest.mark.parametrize("width", [5, 1100])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", ROW_OPS)
def test_a_row_gives_the_same_bits_whatever_rows_are_beside_it(name, dtype, width):
    x = torch.randn(14, width + 3, generator=torch.manual_seed(0)).to(dtype)
    x[2], x[4, 1], x[5, 0], x[8], x[11] = 0, NAN, INF, x[8] + 100, x[11] * torch.finfo(dtype).tiny
    for rows in (x, x[:, :width], x[:, ::2], x[:1].expand(3, -1), x.view(2, 7, -1).transpose(0, 1)):
        alone = [ROW_OPS[name](row.clone()) for row in rows.reshape(-1, rows.shape[-1])]
        for found, expected in zip(ROW_OPS[name](rows), zip(*alone, strict=True), strict=True):
            assert_same(found.flatten(), torch.stack(expected).flatten())


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
@pytest.mark.parametrize("size", [1, 1e-36, 1e-42])
def test_dynamic_quant_rounds_the_exact_quotient(dtype, size):
    x = (torch.randn(50, 333, generator=torch.manual_seed(0)) * size).to(dtype)
    scale = x.float().abs().amax(-1) / torch.tensor([127.0])
    y = (x.float() / scale[:, None]).nan_to_num(0, 0, 0).round().clamp(-127, 127)
    assert_same(ours.dynamic_quant(x), (y.to(torch.int8), scale))


@pytest.mark.parametrize("size", [1, 2**-69, 2**-71, 2**-110, 2**119])
def test_dynamic_quant_of_the_float32_values_around_every_tie(size):
    peaks = (torch.rand(300, 1, generator=torch.manual_seed(0)) + 1) * 127 * float(size)
    scale = peaks / torch.tensor([127.0])
    ties = (scale * (torch.arange(-127, 127) + 0.5)).view(torch.int32)
    x = torch.cat([peaks, *((ties + step).view(torch.float32) for step in range(-2, 3))], 1)
    assert_same(ours.dynamic_quant(x), ((x / scale).round().to(torch.int8), scale[:, 0]))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_dynamic_quant_of_every_half_value_under_every_peak(dtype):
    values = every_value(dtype)
    peaks = values[(values >= 1) & (values < 2)]
    values = values[(values.abs() > 2**-9) & (values.abs() < 2)]
    x = torch.where(values.abs() <= peaks[:, None], values, 0)
    scale = peaks.float() / torch.tensor([127.0])
    assert_same(ours.dynamic_quant(x), ((x / scale[:, None]).round().to(torch.int8), scale))


@pytest.mark.parametrize("levels", [1, 5, 10_000])
@pytest.mark.parametrize("width", [9, 21, 64, 203, 4096])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_experts_are_those_of_a_stable_sort(dtype, width, levels):
    x = (torch.randint(levels, (20, width), generator=torch.manual_seed(0)) * 9 / levels).to(dtype)
    x[1, 2:], x[2, ::4], x[3, -1], x[3, 1] = -INF, NAN, NAN, INF
    x[4, width // 2], x[5, 0], x[6, width // 3] = NAN, -NAN, INF
    order = x.nan_to_num(INF, INF, -INF).argsort(dim=-1, descending=True, stable=True)
    for k in (1, 8, min(40, width), width):
        weights, experts = ours.moe_gating_topk(x, k)
        assert_same(experts.long(), order[:, :k])
        truth = x.double().softmax(-1).gather(-1, order[:, :k])
        if dtype in HALVES:
            assert_nearest(weights, truth)
        else:
            torch.testing.assert_close(weights, truth.to(dtype), rtol=8e-7, atol=0, equal_nan=True)
