"""Data-parallel training, and an op on auto-parallel tensors, against one process."""

from pathlib import Path

import moe_paddle
import numpy as np
import paddle
import paddle.distributed as dist
from moe_model import batches, build_model
from numpy.testing import assert_allclose
from train import train

expected = train("paddle", steps=10, native=True)
dist.init_parallel_env()
rank, ours = dist.get_rank(), moe_paddle.ops

step = moe_paddle.training_step(paddle.DataParallel(build_model(moe_paddle, ours)), 0.01, False)
halves = ([paddle.to_tensor(np.split(each, 2)[rank]) for each in batch] for batch in batches(10))
losses = paddle.to_tensor([step(*half) for half in halves])
dist.all_reduce(losses)
assert_allclose(losses.numpy() / 2, expected, atol=1e-3)

random, mesh = np.random.default_rng(0), dist.ProcessMesh([0, 1])
arrays = random.normal(size=(4, 6)).astype("float32"), random.normal(size=6).astype("float32")
x, gamma = (paddle.to_tensor(each, stop_gradient=False) for each in arrays)
native = x / ((x * x).mean(-1, keepdim=True) + 1e-6).sqrt() * gamma
native.sin().sum().backward()
for dim in (0, 1):
    parts = [
        dist.shard_tensor(each, mesh, [placement], stop_gradient=False)
        for each, placement in zip(arrays, (dist.Shard(dim), dist.Replicate()), strict=True)
    ]
    y = ours.rms_norm(*parts)[0]
    assert y.placements[0].is_shard(0) or dim == 1
    y.sin().sum().backward()
    for found, whole in (y, native), (parts[0].grad, x.grad), (parts[1].grad, gamma.grad):
        assert_allclose(dist.unshard_dtensor(found).numpy(), whole.numpy(), atol=1e-5)
Path(f"passed_{rank}").touch()
