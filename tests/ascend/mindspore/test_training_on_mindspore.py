"""Models train on MindSpore's Ascend backend with the losses that they have on the CPU."""

import functools
import json
import sys

import mindspore
import numpy as np
import pytest
from mindspore import mint, nn
from numpy.testing import assert_allclose
from support import ROOT, run_python
from support.examples import MOE_ON_ACLNN
from support.frameworks import Framework
from support.schedules import check_schedule

import unified_ops.mindspore as ops

EXAMPLE = ROOT / "examples/moe_training"
sys.path.append(str(EXAMPLE))

from moe_model import VOCABULARY, batches  # noqa: E402
from train import train  # noqa: E402

WIDTH, HEADS, STEPS = 64, 4, 8
SHAPES = {
    "embedding": (VOCABULARY, WIDTH),
    "qkv": (3 * WIDTH, WIDTH),
    "out": (WIDTH, WIDTH),
    "up": (2 * WIDTH, WIDTH),
    "down": (WIDTH, 2 * WIDTH),
    "head": (VOCABULARY, WIDTH),
}
# The same model and optimiser in PyTorch, since MindSpore's `mint` has few kernels for the CPU.
IN_TORCH = f"""
    import json, sys, numpy as np, torch
    from torch.nn import functional as F
    sys.path.append({str(EXAMPLE)!r})
    from moe_model import batches

    w = {{name: torch.tensor(x, requires_grad=True) for name, x in np.load("start.npz").items()}}
    optimizer, losses = torch.optim.AdamW(w.values(), 0.01, weight_decay=0.1), []
    for tokens, targets in batches({STEPS}):
        x = w["embedding"][torch.tensor(tokens)]
        parts = F.linear(F.layer_norm(x, ({WIDTH},), w["gain"], w["bias"]), w["qkv"])
        q, k, v = parts.unflatten(-1, (3, {HEADS}, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + F.linear(mixed.transpose(1, 2).flatten(2), w["out"])
        x = x + F.linear(F.gelu(F.linear(x, w["up"])), w["down"])
        logits = F.linear(x, w["head"]).flatten(0, 1)
        loss = F.cross_entropy(logits, torch.tensor(targets).flatten())
        optimizer.zero_grad(), loss.backward(), optimizer.step(), losses.append(loss.item())
    print(json.dumps(losses))
"""


def starting_weights():
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, WIDTH**-0.5, shape) for name, shape in SHAPES.items()}
    weights.update(gain=np.ones(WIDTH), bias=np.zeros(WIDTH))
    return {name: array.astype("float32") for name, array in weights.items()}


@functools.cache
def printed_by(source):
    np.savez("start", **starting_weights())
    return json.loads(run_python(source).stdout.splitlines()[-1])


class Transformer(nn.Cell):
    def __init__(self, ours):
        super().__init__()
        self.ours = ours
        for name, array in starting_weights().items():
            setattr(self, name, mindspore.Parameter(mindspore.Tensor(array), name))

    def norm(self, x):
        if self.ours:
            return ops.layer_norm(x, (WIDTH,), self.gain, self.bias, 1e-5)[0]
        return mint.nn.functional.layer_norm(x, (WIDTH,), self.gain, self.bias, 1e-5)

    def attend(self, q, k, v):
        if self.ours:
            return ops.attention(q, k, v, causal=True)[0]
        scores = mint.matmul(q, mint.transpose(k, 2, 3)) * q.shape[3] ** -0.5
        later = mint.triu(mint.ones((q.shape[2], q.shape[2])), 1) * -1e4
        return mint.matmul(mint.softmax(scores + later, -1), v)

    def construct(self, tokens):
        functional = mint.nn.functional
        x = functional.embedding(tokens, self.embedding)
        parts = functional.linear(self.norm(x), self.qkv).reshape((*tokens.shape, 3, HEADS, -1))
        q, k, v = mint.unbind(mint.permute(parts, (2, 0, 3, 1, 4)))
        mixed = mint.transpose(self.attend(q, k, v), 1, 2).reshape(x.shape)
        x = x + functional.linear(mixed, self.out)
        gelu = ops.gelu if self.ours else functional.gelu
        x = x + functional.linear(gelu(functional.linear(x, self.up)), self.down)
        return functional.linear(x, self.head)


@pytest.mark.parametrize(
    ("ours", "compiled", "dtype", "tolerance"),
    [
        (False, False, mindspore.float16, 5e-3),
        (False, True, mindspore.bfloat16, 3e-2),
        (True, False, mindspore.bfloat16, 3e-2),
        (True, True, mindspore.float16, 5e-3),
    ],
    ids=["native", "native in jit", "ours", "ours in jit"],
)
def test_a_transformer_in_mixed_precision_with_adamw(launched, ours, compiled, dtype, tolerance):
    model = Transformer(ours)
    optimizer = mint.optim.AdamW(model.trainable_params(), 0.01, weight_decay=0.1)
    mixed, scale = mindspore.amp.auto_mixed_precision(model, "auto", dtype), 256

    def scaled_loss(tokens, targets):
        logits = mixed(tokens).astype(mindspore.float32).reshape((-1, VOCABULARY))
        return mint.nn.functional.cross_entropy(logits, targets.reshape((-1,))) * scale

    differentiate = mindspore.value_and_grad(scaled_loss, None, optimizer.parameters)

    def learn(tokens, targets):
        loss, gradients = differentiate(tokens, targets)
        optimizer(tuple([each / scale for each in gradients]))
        return loss / scale

    step = mindspore.jit(learn) if compiled else learn
    losses = [step(*map(mindspore.Tensor, batch)).item() for batch in batches(STEPS)]
    assert losses[-1] < 0.8 * losses[0]
    assert_allclose(losses, printed_by(IN_TORCH), atol=tolerance)
    calls = launched()
    names = {each.name for each in calls}
    assert "aclnnApplyAdamWV2" in names
    assert ("aclnnFlashAttentionScoreGrad" in names) is ours
    products = [each.arguments["self"] for each in calls if each.name == "aclnnMatmul"]
    assert {each.dtype for each in products} == {str(dtype).lower()}


MOE_ON_THE_CPU = f"""
    import sys
    sys.path.append({str(EXAMPLE)!r})
    from train import train
    print(train("mindspore", steps={STEPS}, native=True, device="cpu"))
"""


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "jit"])
def test_the_example_moe_model(launched, compiled):
    losses = train("mindspore", steps=STEPS, compiled=compiled, device="npu")
    assert_allclose(losses, printed_by(MOE_ON_THE_CPU), atol=1e-3)
    assert {each.name for each in launched()} >= MOE_ON_ACLNN


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "jit"])
def test_a_new_learning_rate_makes_no_new_plan_and_no_new_graph(graph):
    check_schedule(Framework("mindspore", "npu"), graph)
