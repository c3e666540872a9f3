"""An eager forward whose backward torch's compiled autograd traces."""

import functools

import pytest
import torch
import torch.nn.functional as F
from support import ops  # noqa: F401
from torch._dynamo import compiled_autograd
from torch._dynamo.utils import counters
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import unified_ops as uo

ours = uo.torch
pytestmark = pytest.mark.skipif(torch.__version__ < "2.7", reason="its C++ interface came in 2.7")


@uo.op("traced::reveal(Tensor x, Scalar s, float[] fs, str? text) -> Tensor")
def reveal(x):
    """Its gradient tells apart attributes that are equal as numbers."""
    return x


reveal.reference(lambda xp, x: x * 1)


@reveal.backward
def _(xp, grad_out, s, fs, text):
    return grad_out * revealed(s, fs, text)


def revealed(s, fs, text):
    return len(repr(s)) + 10 * fs[-1] + 100 * len(repr(text))


uo.register(reveal)


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    torch.compiler.reset()
    counters.clear()


def compiling(backend="aot_eager", fullgraph=True):
    return compiled_autograd._enable(torch.compile(backend=backend, fullgraph=fullgraph))


def assert_same_gradients(function, native, *inputs, **options):
    leaves = [x.clone().requires_grad_() for x in inputs]
    expected = torch.autograd.grad(native(*leaves).sin().sum(), leaves)
    loss = function(*leaves).sin().sum()
    with compiling(**options):
        loss.backward()
    assert counters["compiled_autograd"]["captures"]
    assert_close([x.grad for x in leaves], list(expected), rtol=1e-4, atol=1e-4)


def block(x, gamma):
    y = ours.silu(ours.rms_norm(x, gamma, 0.5)[0])
    ours.add_(y[1:], ours.demo.cube(x[0]), alpha=2)
    return ours.demo.square_(ours.softmax(y, 0) * 1)


def native_block(x, gamma):
    y = F.silu(F.rms_norm(x, gamma.shape, gamma, 0.5))
    y[1:].add_(x[0] ** 3, alpha=2)
    return y.softmax(0) ** 2


def test_the_setting_that_users_turn_on():
    x = torch.randn(4, requires_grad=True)
    (expected,) = torch.autograd.grad(F.silu(x).sum(), x)
    loss = ours.silu(x).sum()
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda: loss.backward(), backend="aot_eager")()
    assert counters["compiled_autograd"]["captures"] == 1
    assert_close(x.grad, expected)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_written_and_derived_gradients_with_writes_share_one_capture(backend):
    for rows in (3, 3, 5):
        inputs = torch.randn(rows, 8), torch.randn(8)
        assert_same_gradients(block, native_block, *inputs, backend=backend)
    assert counters["compiled_autograd"]["captures"] == 1


@pytest.mark.parametrize("used", [0, 1])
def test_lists_optional_tensors_and_unused_results(used):
    def function(x, y, *bias):
        return ours.demo.everything([x, y], *(bias or [None]), [2.0, -3.0], [1, 2])[0][used]

    def native(x, y, *bias):
        return [x * 2 + 1 + 0 * y.sum(), y * -3 + 2 + 0 * x.sum()][used] + sum(bias)

    for rows in (2, 5):
        inputs = torch.randn(rows, 3), torch.randn(rows + 2)
        assert_same_gradients(function, native, *inputs)
        assert_same_gradients(function, native, *inputs, torch.randn(1))


def test_two_ops_with_the_same_saved_tensors_do_not_share_a_graph():
    for function, native in (ours.abs, torch.abs), (ours.silu, F.silu), (ours.abs, torch.abs):
        assert_same_gradients(function, native, torch.randn(4))
    assert counters["compiled_autograd"]["captures"] == 2


def test_two_values_of_an_attribute_do_not_share_a_graph():
    long = [0.0] * 10000  # More bytes than torch's key holds.
    calls = [(s, [0.0], None) for s in (1, 1.0, True, 0.0, -0.0)]
    calls += [(1, [0.0], "None"), (1, [*long, 1.0], None), (1, [*long, 2.0], None)]
    for attributes in calls:
        x = torch.ones(1, requires_grad=True)
        y = ours.traced.reveal(x, *attributes)
        with compiled_autograd._enable(lambda graph: graph):
            y.backward()
        assert x.grad.item() == revealed(*attributes)


def test_only_the_gradients_that_are_asked_for_are_worked_out():
    x, weight = (torch.tensor([each], requires_grad=True) for each in (2.0, 3.0))
    y = ours.demo.weigh(x, weight)
    with compiling():
        assert torch.autograd.grad(y, x, retain_graph=True)[0].tolist() == [3]
    with pytest.raises(Exception, match="weigh: has no gradient for 'weight'"), compiling():
        torch.autograd.grad(y, [x, weight], retain_graph=True)
    with compiling():
        assert torch.autograd.grad(y, x, retain_graph=True)[0].tolist() == [3]
    assert torch.autograd.grad(y, x)[0].tolist() == [3]


def test_saved_tensor_hooks_and_recomputation():
    def hooked(*inputs):
        with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach() * 2, lambda x: x / 2):
            return block(*inputs)

    inputs = torch.randn(3, 8), torch.randn(8)
    assert_same_gradients(hooked, native_block, *inputs)
    torch.compiler.reset()
    recomputed = functools.partial(checkpoint, block, use_reentrant=False)
    assert_same_gradients(recomputed, native_block, *inputs, fullgraph=False)


@pytest.mark.parametrize("compiled", ["first", "second"])
def test_the_second_order(compiled):
    def penalty(function, x, gamma, contexts):
        loss = function(x, gamma).sin().sum()
        with contexts["first"]():
            (slope,) = torch.autograd.grad(loss, x, create_graph=True)
        loss = slope.square().sum()
        with contexts["second"]():
            return torch.autograd.grad(loss, [x, gamma])

    inputs = [torch.randn(*shape, dtype=torch.float64).requires_grad_() for shape in ([3, 8], [8])]
    plain = dict.fromkeys(["first", "second"], torch.enable_grad)
    # AOTAutograd has no second order, for torch's own ops either.
    contexts = plain | {compiled: functools.partial(compiling, "eager", fullgraph=False)}
    assert_close(penalty(block, *inputs, contexts), penalty(native_block, *inputs, plain))
