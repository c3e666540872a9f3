"""The cross-entropy losses against torch in float64, at sizes that span many blocks."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import run_python
from torch.testing import assert_close

import unified_ops as uo
import unified_ops.torch as ops
from unified_ops.adapters.numpy.xp import xp
from unified_ops.core.plugins.registry import definition_of
from unified_ops.core.xp.reference import evaluate

DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64]
NAN, INF = float("nan"), float("inf")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def targets(rows, classes):
    """About a quarter are ignored. The first and the last class are among the others."""
    target = torch.randint(classes, (rows,)).masked_fill(torch.rand(rows) < 0.25, -100)
    target[0], target[-1] = 0, classes - 1
    return target


def head(rows, width, classes, dtype=torch.float32):
    weight = torch.randn(classes, width) * 3 / width**0.5
    return torch.randn(rows, width).to(dtype), weight.to(dtype), targets(rows, classes)


def native(logits, target, softcap=0.0):
    logits = softcap * torch.tanh(logits / softcap) if softcap else logits
    lse = logits.detach().logsumexp(1).masked_fill(target == -100, 0)
    return F.cross_entropy(logits, target, reduction="none"), lse


def with_gradients(function, *inputs, dtype=None):
    """The results, then the gradients of the first result times a ramp."""
    inputs = [each.detach().to(dtype or each.dtype).requires_grad_() for each in inputs]
    results = function(*inputs)
    ramp = torch.linspace(-0.5, 2, results[0].numel()).reshape(results[0].shape)
    gradients = torch.autograd.grad(results[0], inputs, ramp.to(results[0].dtype))
    return [*(each.detach() for each in results), *gradients]


def assert_rounded_once(found, exact):
    """Each array is within the last place of its dtype, plus the error of long float32 sums."""
    for ours, right in zip(found, exact, strict=True):
        limits, scale = torch.finfo(ours.dtype), right.abs().max().item()
        slack = scale * (1e-13 if ours.dtype == torch.float64 else 4e-6) + limits.tiny * limits.eps
        assert_close(ours.double(), right, rtol=limits.eps / 2, atol=slack)


@pytest.mark.parametrize("dtype", DTYPES)
def test_cross_entropy_over_a_vocabulary(dtype):
    logits, target = (torch.randn(9, 50257) * 4).to(dtype), targets(9, 50257)
    found = with_gradients(lambda x: ops.cross_entropy(x, target), logits)
    exact = with_gradients(lambda x: native(x, target), logits, dtype=torch.float64)
    assert_rounded_once(found, exact)


@pytest.mark.parametrize("mean", [-1e6, 1e4])
def test_a_large_mean_costs_cross_entropy_no_digits(mean):
    logits, target = torch.randn(5, 5000) + mean, targets(5, 5000)
    found = with_gradients(lambda x: ops.cross_entropy(x, target), logits)
    exact = with_gradients(lambda x: native(x, target), logits, dtype=torch.float64)
    assert_rounded_once(found, exact)


def test_masked_classes_and_nan_give_what_torch_gives():
    logits, target = torch.randn(5, 5000), torch.tensor([4999, 0, 7, 7, 7])
    logits[:2, :4500], logits[2, 4000], logits[3, 9], logits[4] = -INF, NAN, INF, -INF
    loss, _, gradient = with_gradients(lambda x: ops.cross_entropy(x, target), logits)
    right_loss, _, right_gradient = with_gradients(lambda x: native(x, target), logits)
    assert_close((loss, gradient), (right_loss, right_gradient), equal_nan=True)


# The CPU kernel works in blocks of 192, and in chunks of 1536 classes.
SIZES = [(1, 576, 3100), (610, 200, 1750), (257, 1, 193), (70, 385, 5)]


@pytest.mark.parametrize("softcap", [0.0, 5.0])
@pytest.mark.parametrize(
    ("sizes", "dtype"),
    [*((each, torch.float32) for each in SIZES), *((SIZES[1], each) for each in DTYPES[1:])],
)
def test_linear_cross_entropy(sizes, dtype, softcap):
    x, weight, target = head(*sizes, dtype)

    def theirs(x, weight):
        return native(x @ weight.T, target, softcap)

    found = with_gradients(
        lambda *given: ops.linear_cross_entropy(*given, target, softcap=softcap), x, weight
    )
    assert_rounded_once(found, with_gradients(theirs, x, weight, dtype=torch.float64))


def test_the_reference_gives_the_same_over_many_blocks_of_classes():
    x, weight, target = head(6, 8, 5000, torch.float64)
    exact = with_gradients(lambda x, weight: native(x @ weight.T, target, 5.0), x, weight)
    given = x.numpy(), weight.numpy(), target.numpy()
    loss, lse = evaluate(definition_of("linear_cross_entropy"), xp, (*given, -100, 5.0))
    values = (np.linspace(-0.5, 2, 6), *given, lse, -100, 5.0, True, True)
    gradients = evaluate(definition_of("linear_cross_entropy_backward"), xp, values)
    assert_close([torch.from_numpy(each) for each in (loss, lse, *gradients)], exact)


CALLS = {
    "cross_entropy": lambda x, weight, target: ops.cross_entropy(x * weight[0], target),
    "linear_cross_entropy": ops.linear_cross_entropy,
}


def test_the_number_of_threads_changes_no_bit():
    x, weight, target = head(*SIZES[1])
    usual, found = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found.append(
                with_gradients(lambda *given: ops.linear_cross_entropy(*given, target), x, weight)
            )
    finally:
        torch.set_num_threads(usual)
    assert_close(*found, rtol=0, atol=0)


@pytest.mark.parametrize("frozen", [0, 1])
def test_freezing_one_input_leaves_the_gradient_of_the_other(frozen):
    x, weight, target = head(*SIZES[1])
    both = with_gradients(lambda *given: ops.linear_cross_entropy(*given, target), x, weight)[-2:]

    def call(learned):
        return ops.linear_cross_entropy(*((learned, weight) if frozen else (x, learned)), target)

    assert torch.equal(with_gradients(call, (weight, x)[frozen])[-1], both[1 - frozen])


def test_nan_in_an_ignored_row_reaches_nothing():
    x, weight, target = head(20, 16, 30)
    clean = with_gradients(lambda *given: ops.linear_cross_entropy(*given, target), x, weight)
    x[target == -100] = NAN
    assert_close(
        with_gradients(lambda *given: ops.linear_cross_entropy(*given, target), x, weight), clean
    )


@pytest.mark.parametrize("name", CALLS)
def test_a_mean_over_no_rows_has_zero_gradients_as_in_torch(name):
    x, weight = (torch.randn(4, 4, requires_grad=True) for _ in range(2))
    (CALLS[name](x, weight, torch.full((4,), -100))[0].sum() / 0).backward()
    assert x.grad.tolist() == weight.grad.tolist() == [[0] * 4] * 4


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("wrong", [4, -1, 2**40])
def test_a_target_out_of_range_is_named(name, wrong):
    message = f"cross_entropy: 'target' holds {wrong} at position 2, but there are 4 classes"
    with pytest.raises(IndexError, match=message):
        CALLS[name](torch.ones(3, 4), torch.ones(4, 4), torch.tensor([0, -100, wrong]))


def test_under_autocast_the_product_is_low_and_the_loss_is_float32():
    x, weight, target = head(20, 16, 30)
    with torch.autocast("cpu", torch.bfloat16):
        found = with_gradients(lambda *given: ops.linear_cross_entropy(*given, target), x, weight)
        unrounded = ops.cross_entropy(x, target.clamp(max=15))[0]
    assert [each.dtype for each in found] == [torch.float32] * 4
    assert_close(found[0], native(x.bfloat16().float() @ weight.bfloat16().float().T, target)[0])
    assert_close(unrounded, native(x, target.clamp(max=15))[0])


def test_rows_at_offsets_beyond_two_to_the_31():
    rows = np.zeros((3, 2**30 + 8), np.float16)[:, :2]  # The other pages are never touched.
    rows[2] = 1, -1
    target = np.array([0, 0, 1])
    expected = np.log([2, 2, 1 + np.e**2])
    np.testing.assert_allclose(uo.numpy.cross_entropy(rows, target)[0], expected, rtol=1e-6)
    expected = np.log([3, 3, 2 + np.e**2])
    loss, _ = uo.numpy.linear_cross_entropy(rows, rows, target)
    np.testing.assert_allclose(loss, expected, rtol=1e-6)


MEMORY = """
    import torch, unified_ops.torch as ops

    def peak():
        return int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) * 1024

    def step(rows, classes):
        x, weight = (torch.ones(size, 16, requires_grad=True) for size in (rows, classes))
        ops.linear_cross_entropy(x, weight, torch.arange(rows))[0].sum().backward()

    step(8, 8)
    before = peak()
    step(2048, 65536)
    print(peak() - before)
"""


def test_the_logits_are_never_all_in_memory():
    assert int(run_python(MEMORY).stdout) < 2048 * 65536 * 4 / 10
