"""FSDP2 and DDP give each patched model the gradients that the stock one has on the whole batch."""

import warnings
from pathlib import Path

import torch
import torch.distributed as dist
from support.tiny_models import MODELS, batch, build, loss_and_gradients
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import init_device_mesh

import unified_ops as uo
from unified_ops.integrations.transformers import patch


def shard(model):
    mesh = init_device_mesh("cpu", (2,))
    kinds = set(model._no_split_modules) - {"BertEmbeddings"}  # Tied to the output layer.
    parts = [each for each in model.modules() if type(each).__name__ in kinds]
    if not model.config.tie_word_embeddings:
        parts.append(model.lm_head)
    for each in [*parts, model]:
        fully_shard(each, mesh=mesh)
    return model


def check(name, way):
    stock, ours = build(name), build(name)
    halves = [batch(seed) for seed in range(2)]
    first, second = (loss_and_gradients(stock, each) for each in halves)
    if way == "patch, then shard":
        patch(ours, fused_loss=True)
        call = shard(ours)
    elif way == "shard, then patch":
        patch(call := shard(ours), fused_loss=True)
    else:
        patch(call := torch.nn.parallel.DistributedDataParallel(ours), fused_loss=True)
    for _ in range(2):
        with uo.trace() as calls:
            actual = loss_and_gradients(ours, halves[rank], call)
    assert any("linear_cross_entropy" in each.op for each in calls)
    torch.testing.assert_close(actual.pop("loss"), (first, second)[rank]["loss"])
    actual = {key: each if way == "DDP" else each.full_tensor() for key, each in actual.items()}
    expected = {key: (first[key] + second[key]) / 2 for key in actual}
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=2e-5)


warnings.filterwarnings("error", "The loss is not fused")
dist.init_process_group("gloo")
rank = dist.get_rank()
for each in MODELS:
    check(each, "patch, then shard")
for each in ("llama", "mixtral"):
    check(each, "shard, then patch")
    check(each, "DDP")
Path(f"passed_{rank}").touch()
dist.destroy_process_group()
