"""Writes into DTensors of every placement, against torch's own ops in one process."""

import itertools
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from support import ops  # noqa: F401
from torch.distributed.tensor import (
    DeviceMesh,
    DTensor,
    Partial,
    Replicate,
    Shard,
    distribute_tensor,
    init_device_mesh,
)
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.experimental import implicit_replication

import unified_ops.torch as ours

dist.init_process_group("gloo")
RANK, MESH = dist.get_rank(), init_device_mesh("cpu", (2,))
# For each reduction, two terms that give x.
TERMS = {
    "sum": lambda x: (x + 3, x * 0 - 3),
    "avg": lambda x: (x + 3, x - 3),
    "max": lambda x: (x - 3, x),
    "min": lambda x: (x, x + 3),
}
PLACEMENTS = [Replicate(), Shard(0), Shard(1), *map(Partial, TERMS)]


def accumulate(x, y):
    x.add_(y * y)


def swap(x, y):
    old = x.clone()
    x.copy_(y)
    y.copy_(old)


def halve(x):
    old = x.clone()
    return old, x.div_(2), -old


# Each of ours, and the same in torch's ops.
PAIRS = {
    "add_": (lambda x, y: ours.add_(x, y, alpha=2), lambda x, y: x.add_(y, alpha=2)),
    "add_ of a row": (lambda x, y: ours.add_(x, y[:1]), lambda x, y: x.add_(y[:1])),
    "accumulate": (ours.demo.accumulate, accumulate),
    "square_": (lambda x, y: ours.demo.square_(x), lambda x, y: x.mul_(x.clone())),
    "halve_": (lambda x, y: ours.demo.halve_(x), lambda x, y: halve(x)),
    "swap": (ours.demo.swap, swap),
}


def data(seed):
    return torch.randint(-9, 9, (5, 4), generator=torch.Generator().manual_seed(seed)).float()


def spread(x, placement):
    if placement.is_partial():
        return DTensor.from_local(TERMS[placement.reduce_op](x)[RANK].clone(), MESH, [placement])
    return distribute_tensor(x.clone(), MESH, [placement])


def whole(value):
    if isinstance(value, tuple):
        return tuple(map(whole, value))
    return value.full_tensor() if isinstance(value, DTensor) else value


def check_values(name, placements, wrap=lambda function: function):
    function, native = PAIRS[name]
    expected = data(0), data(1)
    given = tuple(map(spread, expected, placements))
    view = given[0].detach()
    found = wrap(function)(*given), given, view
    torch.testing.assert_close(whole(found), (native(*expected), expected, expected[0]))
    assert tuple(x.placements[0] for x in given) == placements


def check_gradients(name, placements):
    def gradients(function, inputs):
        leaves = [x.requires_grad_() for x in inputs]
        x, y = (each * 1 for each in leaves)
        before = getattr(x, "placements", None)
        function(x, y)
        assert getattr(x, "placements", None) == before
        loss = whole(x).sin().sum() + whole(y).cos().sum()
        return whole((x, y, *torch.autograd.grad(loss, leaves)))

    function, native = PAIRS[name]
    found = gradients(function, list(map(spread, (data(0), data(1)), placements)))
    torch.testing.assert_close(found, gradients(native, (data(0), data(1))))


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", fullgraph=True)


def check_other_forms():
    # Odd integers, which two processes cannot hold as halves.
    x, y = (spread(data(seed).long(), Partial()) for seed in (0, 1))
    assert torch.equal(ours.add_(x, y).full_tensor(), (data(0) + data(1)).long())
    x, y = spread(data(0), Shard(0)), spread(data(1), Shard(0))
    with CommDebugMode() as communication:
        ours.add_(ours.add_(x, y), torch.tensor(2.0))
    assert communication.get_total_counts() == 0
    with pytest.raises(TypeError, match="add_: 'y' must be a DTensor"):
        ours.add_(x, data(2))
    with pytest.raises(TypeError, match="add_: 'x' must be a DTensor"):
        ours.add_(data(2), y)
    with implicit_replication():
        ours.add_(x, data(2))
    assert torch.equal(x.full_tensor(), data(0) + data(1) + 2 + data(2))


def check_other_meshes():
    mesh = init_device_mesh("cpu", (2, 1))
    for placements in [Partial(), Shard(0)], [Shard(1), Partial()], [Shard(0), Shard(0)]:
        x = distribute_tensor(data(0), mesh, placements)
        ours.add_(x, distribute_tensor(data(1), mesh, [Shard(0), Shard(1)]))
        assert torch.equal(x.full_tensor(), data(0) + data(1)) and list(x.placements) == placements
    first_only = DeviceMesh("cpu", [0])
    x, y = (distribute_tensor(data(seed), first_only, [Replicate()]) for seed in (0, 1))
    assert ours.add_(x, y).to_local().tolist() == ([] if RANK else (data(0) + data(1)).tolist())


for placements in itertools.product(PLACEMENTS, repeat=2):
    is_usual = placements[1] in (Replicate(), placements[0])
    for name in PAIRS if is_usual else ["add_"]:
        check_values(name, placements)
        check_gradients(name, placements)
for placements in (Shard(0), Shard(1)), (Partial(), Shard(0)):
    check_values("add_", placements, compiled)
check_other_forms()
check_other_meshes()
Path(f"passed_{RANK}").touch()
dist.destroy_process_group()
