"""A Triton kernel through `uo.Python`."""

import pytest
import torch

import unified_ops as uo
from unified_ops.testing import check_op

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")


@triton.jit
def _scale(source, target, factor, count, block: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(target + at, tl.load(source + at, mask=at < count) * factor, mask=at < count)


def _launch(x, factor):
    assert type(x) is torch.Tensor, "a compiler looked inside"
    x = x.contiguous()
    out = torch.empty_like(x)
    if x.numel():
        _scale[(triton.cdiv(x.numel(), 256),)](x, out, factor, x.numel(), block=256)
    return out


@uo.op("by_triton::scale(Tensor x, float factor) -> Tensor", cuda=uo.Python(_launch))
def scale(x):
    return x


@scale.reference
def _(xp, x, factor):
    return x * factor


@scale.backward
def _(xp, grad_out, factor):
    return xp.ops.scale(grad_out, factor)


@scale.samples(dtypes=["float32", "float16", "bfloat16"])
def _(s):
    yield s.call(s.tensor(*s.sizes(rows=3, width=300)), 0.5)


uo.register(scale)


def test_the_kit_passes_it():
    check_op(scale, frameworks=["torch"], device="cuda")


def test_it_is_one_op_of_the_graph():
    targets = []

    def backend(graph, inputs):
        targets.extend(str(node.target) for node in graph.graph.nodes if node.op == "call_function")
        return graph

    call = torch.compile(
        lambda x: uo.torch.by_triton.scale(x, 3.0), backend=backend, fullgraph=True
    )
    assert call(torch.ones(2, device="cuda")).tolist() == [3, 3]
    assert len(targets) == 1 and "scale" in targets[0]


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_it_trains_under_inductor(mode):
    torch.compiler.reset()
    step = torch.compile(
        lambda x: uo.torch.by_triton.scale(x.sin(), 3.0).sum(), mode=mode, fullgraph=True
    )
    for _ in range(4):
        x = torch.randn(1000, device="cuda", requires_grad=True)
        step(x).backward()
        torch.testing.assert_close(x.grad, 3 * x.cos())
