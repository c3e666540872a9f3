"""Tests of torch that hold on any device. A module that imports them gives a `device` fixture."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import unified_ops as uo

ours = uo.torch
SEEN = []


def _python(function):
    return {backend: uo.Python(function) for backend in ("ascend", "cuda")}


@uo.op(
    "placed::weighted(Tensor weights, Tensor x, Tensor rows) -> Tensor", host=("weights", "rows")
)
def _weighted(x, rows):
    return uo.TensorSpec((rows.numel, x.shape[1]), x.dtype)


@_weighted.reference
def _(xp, weights, x, rows):
    return xp.take(x, rows, axis=0) * weights


@uo.op("placed::counted(Tensor x) -> (Tensor, int)", **_python(lambda x: (-x, x.cpu().sum().int())))
def _counted(x):
    return x, None


@uo.op(
    "placed::noted_(Tensor(a!) x, int tag) -> ()",
    effect=True,
    **_python(lambda x, tag: SEEN.append(tag) or x.add_(1)),
)
def _noted():
    pass


@uo.op("placed::ones(SymInt size, *, Device? device=None) -> Tensor")
def _ones(size):
    return uo.TensorSpec((size,), "float32")


@_ones.reference
def _(xp, size):
    return xp.ones((size,), dtype=xp.float32)


uo.register([_weighted, _counted, _noted, _ones])
in_each_mode = pytest.mark.parametrize("mode", ["eager", "aot_eager"])


def in_mode(function, mode):
    torch.compiler.reset()
    return function if mode == "eager" else torch.compile(function, backend=mode, fullgraph=True)


@in_each_mode
def test_host_tensors_stay_beside_the_devices_and_get_gradients(device, mode):
    weights, x = torch.randn(3, requires_grad=True), torch.randn(4, 3, requires_grad=True)
    rows = torch.tensor([2, 0, 2])
    found = in_mode(ours.placed.weighted, mode)(weights, x.to(device), rows)
    assert found.device.type == device
    expected = x[rows] * weights
    assert_close(found.cpu(), expected)
    assert_close(*(torch.autograd.grad(y.cpu().sum(), (weights, x)) for y in (found, expected)))
    with pytest.raises(Exception, match=r"weighted: 'rows' is on the device .* stay on the CPU"):
        in_mode(ours.placed.weighted, mode)(weights, x.to(device), rows.to(device))


@in_each_mode
def test_a_draw_follows_the_seed_and_a_checkpoint_repeats_it(device, mode):
    def body(x):
        return x * (ours.dropout(x)[0] + 2 * ours.dropout(x)[0])

    function = in_mode(lambda x: checkpoint(body, x, use_reentrant=False), mode)
    x = torch.ones(400).to(device).requires_grad_()
    torch.manual_seed(1)
    first, second = function(x), function(x)
    torch.manual_seed(1)
    assert torch.equal(function(x).cpu(), first.cpu())
    assert not torch.equal(first.cpu(), second.cpu())
    assert set(first.tolist()) == {0, 2, 4, 6}
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0].cpu(), 2 * first.cpu())


@in_each_mode
def test_sizes_numbers_and_factories_on_the_device(device, mode):
    def function(x):
        negated, total = ours.placed.counted(x)
        chosen = ours.masked_select(ours.mul(x, 2), x > 1)
        return chosen, negated + ours.placed.ones(4, device=device), total

    x = torch.arange(4.0).to(device)
    flags = {"capture_dynamic_output_shape_ops": True, "capture_scalar_outputs": True}
    with torch._dynamo.config.patch(flags):
        chosen, rest, total = in_mode(function, mode)(x)
    assert (chosen.tolist(), rest.tolist(), total) == ([4, 6], [1, 0, -1, -2], 6)


@in_each_mode
def test_effects_keep_their_order_on_the_device(device, mode):
    def function(x):
        ours.placed.noted_(x * 2, 1)
        ours.placed.noted_(x, 2)

    SEEN.clear()
    x = torch.zeros(2).to(device)
    in_mode(function, mode)(x)
    assert (SEEN, x.tolist()) == ([1, 2], [1, 1])
