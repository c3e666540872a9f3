"""The built-in ops and each form of definition, on a GPU in torch."""

import pytest
import torch
from support import forms
from torch.utils.checkpoint import checkpoint

import unified_ops as uo
from unified_ops.testing import check_op

BUILT_IN = [name for name in uo.list_ops() if "::" not in name]
# One with an effect has only a kernel for the CPU.
FORMS = [op.name for op in forms.CONFORMING if op is not forms.log]
MODES = pytest.mark.parametrize("compiled", [False, True], ids=["eager", "inductor"])


def in_mode(function, compiled):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True) if compiled else function


@pytest.mark.parametrize("name", BUILT_IN + FORMS)
def test_the_kit_passes_it(name):
    forms.register()
    check_op(name, frameworks=["torch"], device="cuda")


@MODES
def test_dropout_follows_the_generator_of_the_gpu(compiled):
    x = torch.ones(100_000, device="cuda", requires_grad=True)
    drop = in_mode(lambda x: uo.torch.dropout(x, 0.25)[0], compiled)
    torch.cuda.manual_seed(1)
    first, second = drop(x), drop(x)
    torch.cuda.manual_seed(1)
    assert torch.equal(drop(x), first) and not torch.equal(first, second)
    assert abs((first == 0).float().mean() - 0.25) < 0.01
    torch.testing.assert_close(torch.autograd.grad(first.sum(), x)[0], first)


def test_dropout_draws_afresh_beside_cuda_graphs():
    torch.compiler.reset()
    drop = torch.compile(lambda x: uo.torch.dropout(x + 1)[0] * 2, mode="reduce-overhead")
    x = torch.zeros(200, device="cuda")
    assert len({tuple(drop(x).tolist()) for _ in range(5)}) == 5


def test_recomputation_draws_the_same(ops):
    x = torch.ones(1000, device="cuda", requires_grad=True)
    y = checkpoint(lambda x: x * ops.noise(x.detach()), x, use_reentrant=False)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)


def test_a_kernel_draws_the_numbers_of_the_reference(ops):
    x, generator = torch.empty(1001, device="cuda"), torch.Generator("cuda")
    by_kernel = ops.noise(x, generator.manual_seed(5))
    with pytest.warns(UserWarning, match="reference runs"):
        by_reference = ops.noise(x.double(), generator.manual_seed(5))
    assert torch.equal(by_kernel.double(), by_reference) and abs(by_kernel.mean() - 0.5) < 0.05


@MODES
def test_masked_select_and_its_gradient(compiled):
    select = in_mode(lambda x: uo.torch.masked_select(x, x > 0) * 2, compiled)
    for _ in range(2):
        x = torch.randn(7, 9, device="cuda", requires_grad=True)
        y = select(x)
        assert torch.equal(y, x[x > 0] * 2)
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], (x > 0) * 2.0)


def test_a_kernel_gives_a_size_and_a_number(ops):
    for x in torch.randn(100, device="cuda"), -torch.ones(3, device="cuda"):
        kept, dropped = ops.sieved(x)
        assert torch.equal(kept, x[x > 0]) and dropped == (x <= 0).sum().item()


def test_a_factory_and_a_number_for_an_operand(ops):
    forms.register()
    x = uo.torch.forms.ramp(3, 0.5, device="cuda")
    assert x.is_cuda and ops.difference(x, 2).tolist() == [-2, -1.5, -1]


def test_a_number_for_an_operand_may_be_captured(ops):
    x, graph = torch.zeros(3, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = ops.difference(x, 2)
    x.fill_(5)
    graph.replay()
    assert y.tolist() == [3, 3, 3]


@pytest.mark.parametrize("name", ["noise", "sieved"])
def test_what_a_replay_could_not_repeat_is_refused_in_a_capture(ops, name):
    x = torch.ones(3, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x + 1
        with pytest.raises(RuntimeError, match=rf"gpu::{name}: .*capture"):
            getattr(ops, name)(x)
