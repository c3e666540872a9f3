"""adamw_ at realistic sizes, against torch's AdamW in float64."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import unified_ops as uo

adamw_ = uo.torch.adamw_
F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
# For one step: just over half of the last place of a half dtype, and a few places of the others.
TOLERANCES = {F64: 1e-13, F32: 1e-6, F16: 5e-4, BF16: 4e-3}


def state(*shape, dtype=F32):
    """A parameter, its two moments and its gradient."""
    torch.manual_seed(0)
    made = torch.randn(shape), torch.randn(shape), torch.rand(shape) + 0.01, torch.randn(shape)
    return [each.to(dtype) for each in made]


def by_torch(param, exp_avg, exp_avg_sq, grad, step, lr, betas=(0.9, 0.999), **options):
    param, exp_avg, exp_avg_sq, grad = (
        each.to(F64, copy=True).contiguous() for each in (param, exp_avg, exp_avg_sq, grad)
    )
    optimizer, param.grad = torch.optim.AdamW([param], lr, betas, foreach=False, **options), grad
    done = torch.tensor(step - 1, dtype=F64)
    optimizer.state[param] = {"step": done, "exp_avg": exp_avg, "exp_avg_sq": exp_avg_sq}
    optimizer.step()
    return [param, exp_avg, exp_avg_sq]


def assert_near(found, expected):
    tolerance = TOLERANCES[found[0].dtype]
    assert_close([x.double() for x in found], expected, rtol=tolerance, atol=min(tolerance, 1e-6))


@pytest.mark.parametrize("step", [1, 7, 100_000])
@pytest.mark.parametrize(
    ("dtype", "of_grad"), [*((each, each) for each in TOLERANCES), (F32, F16), (F32, BF16)], ids=str
)
def test_one_step_rounds_once(dtype, of_grad, step):
    *written, grad = state(301, 577, dtype=dtype)
    grad, count, options = grad.to(of_grad), torch.tensor(step), {"eps": 1e-3, "weight_decay": 0.1}
    expected, kept = by_torch(*written, grad, step, 0.01, (0.8, 0.95), **options), grad.clone()
    adamw_(*written, grad, count, 0.01, 0.8, 0.95, **options)
    assert_near(written, expected)
    assert count == step and torch.equal(grad, kept)


def test_two_hundred_steps_follow_torch_with_its_defaults():
    torch.manual_seed(0)
    param, exp_avg, exp_avg_sq = torch.randn(1000), torch.zeros(1000), torch.zeros(1000)
    exact, sizes = param.double(), torch.logspace(-12, 3, 1000)  # Below `eps`, and far above it.
    optimizer = torch.optim.AdamW([exact])
    for step in range(1, 201):
        grad, lr = (torch.randn(1000) + 0.5) * sizes, 0.01 / math.sqrt(step)
        exact.grad, optimizer.param_groups[0]["lr"] = grad.double(), lr
        optimizer.step()
        adamw_(param, exp_avg, exp_avg_sq, grad, torch.tensor(float(step)), lr)
    assert_close(param.double(), exact, rtol=1e-5, atol=1e-6)


LAYOUTS = {
    "dense": lambda x: x[0, :, :, :300].contiguous(),
    "permuted": lambda x: x[0, :, :, :300].permute(2, 0, 1).contiguous().permute(1, 2, 0),
    "short rows": lambda x: x[0, :, :, :300],
    "every other": lambda x: x[1, :, :, ::2],
}


@pytest.mark.parametrize("of_grad", LAYOUTS)
@pytest.mark.parametrize("of_param", LAYOUTS)
def test_strided_tensors_are_written_where_they_lie(of_param, of_grad):
    buffers = state(2, 17, 19, 600)
    before = [each.clone() for each in buffers]
    layouts = of_param, of_param, of_grad, of_grad
    *written, grad = (LAYOUTS[name](x) for name, x in zip(layouts, buffers, strict=True))
    expected = by_torch(*written, grad, 3, 0.01)
    adamw_(*written, grad, torch.tensor(3), 0.01)
    assert_near(written, expected)
    for name, buffer, old in zip(layouts, buffers, before, strict=True):
        LAYOUTS[name](buffer).copy_(LAYOUTS[name](old))
        assert torch.equal(buffer, old)


def test_the_number_of_threads_changes_no_bit():
    usual, found = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found.append(state(2**18 + 77))
            adamw_(*found[-1], torch.tensor(2), 0.01)
    finally:
        torch.set_num_threads(usual)
    assert_close(*found, rtol=0, atol=0)


def test_the_gradient_may_be_the_parameter_itself():
    *written, _ = state(100)
    expected = by_torch(*written, written[0], 1, 0.01)
    adamw_(*written, written[0], torch.tensor(1), 0.01)
    assert_near(written, expected)


@pytest.mark.xdist_group("gigabytes")
def test_elements_at_offsets_beyond_two_to_the_31():
    data = np.zeros((3, 2**30 + 8), np.float16)  # Only the pages that are used take memory.
    param, exp_avg, exp_avg_sq, grad = (data[:, start : start + 2] for start in range(0, 8, 2))
    grad[2] = 3, -5
    uo.numpy.adamw_(param, exp_avg, exp_avg_sq, grad, np.array(1), 0.5, 0.5, 0.75)
    # By hand: the first step moves a parameter by `lr`, against the sign of its gradient.
    assert data[2, :6].tolist() == [-0.5, 0.5, 1.5, -2.5, 2.25, 6.25]
    assert not data[:2, :8].any()
