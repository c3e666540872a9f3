"""DDP and FSDP2 train the example model as one process does with the whole batch."""

from pathlib import Path

import moe_torch
import torch
import torch.distributed as dist
from moe_model import batches, build_model
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import init_device_mesh
from train import train


def sharded(model):
    mesh = init_device_mesh("cpu", (2,))
    for part in [*model.blocks, model]:
        fully_shard(part, mesh=mesh)
    return model


dist.init_process_group("gloo")
rank, expected = dist.get_rank(), torch.tensor(train("torch", steps=10, native=True))
for wrap in (torch.nn.parallel.DistributedDataParallel, sharded):
    step = moe_torch.training_step(wrap(build_model(moe_torch, moe_torch.ops)), 0.01, False)
    halves = ([torch.tensor(each).chunk(2)[rank] for each in batch] for batch in batches(10))
    losses = torch.tensor([step(*half) for half in halves])
    dist.all_reduce(losses)
    torch.testing.assert_close(losses / 2, expected, rtol=1e-3, atol=1e-3)
Path(f"passed_{rank}").touch()
dist.destroy_process_group()
