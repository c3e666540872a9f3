"""Models train on the real torch_npu with the losses that they have on the CPU."""

import functools
import sys

import pytest
import torch
from numpy.testing import assert_allclose
from support import ROOT
from support.examples import MOE_ON_ACLNN
from torch import nn
from torch.nn import functional

import unified_ops.torch as ops

sys.path.append(str(ROOT / "examples/moe_training"))

from moe_model import VOCABULARY, batches
from train import train

WIDTH, HEADS, STEPS = 64, 4, 12


class Block(nn.Module):
    def __init__(self, ours):
        super().__init__()
        self.ours = ours
        self.first_norm, self.second_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def norm(self, layer, x):
        if self.ours:
            return ops.layer_norm(x, (WIDTH,), layer.weight, layer.bias, layer.eps)[0]
        return layer(x)

    def attend(self, q, k, v):
        if self.ours:
            return ops.attention(q, k, v, causal=True)[0]
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    def forward(self, x):
        parts = self.qkv(self.norm(self.first_norm, x)).unflatten(-1, (3, HEADS, -1))
        x = x + self.out(self.attend(*parts.permute(2, 0, 3, 1, 4)).transpose(1, 2).flatten(2))
        gelu = ops.gelu if self.ours else functional.gelu
        return x + self.down(gelu(self.up(self.norm(self.second_norm, x))))


def losses_of(device, ours, dtype, **options):
    torch.manual_seed(0)
    layers = nn.Embedding(VOCABULARY, WIDTH), Block(ours), Block(ours), nn.Linear(WIDTH, VOCABULARY)
    model = nn.Sequential(*layers).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01, weight_decay=0.1, **options)
    scaler = torch.amp.GradScaler(device, 1024, growth_interval=4, enabled=dtype == torch.float16)
    losses = []
    for batch in batches(STEPS):
        tokens, targets = (torch.tensor(each).to(device) for each in batch)
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            logits = model(tokens)
            loss = functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
        assert logits.dtype == dtype
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    return losses


@functools.cache
def native_losses_on_cpu():
    losses = losses_of("cpu", False, torch.float32)
    assert losses[-1] < 0.6 * losses[0]
    return losses


@pytest.mark.parametrize("ours", [False, True], ids=["native", "ours"])
@pytest.mark.parametrize(
    ("dtype", "tolerance", "options"),
    [
        (torch.float32, 1e-3, {"foreach": False}),
        (torch.float16, 5e-3, {"foreach": True}),
        (torch.bfloat16, 3e-2, {"fused": True}),
    ],
    ids=["float32", "float16 with foreach", "bfloat16 with fused"],
)
def test_a_transformer_under_autocast_with_adamw(launched, ours, dtype, tolerance, options):
    losses = losses_of("npu", ours, dtype, **options)
    assert_allclose(losses, native_losses_on_cpu(), atol=tolerance)
    names = {each.name for each in launched()}
    assert {"aclnnFlashAttentionScoreGrad", "aclnnLayerNormBackward"} <= names


@pytest.mark.parametrize(
    "options", [{}, {"compiled": True}, {"native": True}], ids=["eager", "compiled", "native"]
)
def test_the_example_moe_model(launched, options):
    on_cpu = train("torch", steps=6, native=True, device="cpu")
    assert not launched()
    assert_allclose(train("torch", steps=6, device="npu", **options), on_cpu, atol=1e-3)
    names = {each.name for each in launched()}
    assert "aclnnBatchMatMul" in names or "aclnnMatmul" in names
    assert MOE_ON_ACLNN & names == (set() if "native" in options else MOE_ON_ACLNN)
