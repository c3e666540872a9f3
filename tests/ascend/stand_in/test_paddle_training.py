"""Paddle's simulated device trains ordinary models, with the losses that they have on the CPU."""

import functools
import sys
from contextlib import nullcontext

import numpy as np
import paddle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from paddle import nn
from paddle.nn import functional
from support import ROOT
from support.examples import MOE_ON_ACLNN

import unified_ops.paddle as ours

sys.path.append(str(ROOT / "examples/moe_training"))

from train import train

WORDS, WIDTH, HEADS, STEPS = 16, 32, 2, 8
COMPILERS = {
    "eager": lambda model: model,
    "graph": functools.partial(paddle.jit.to_static, full_graph=True),
    "sot": functools.partial(paddle.jit.to_static, full_graph=False),
}


@pytest.fixture(autouse=True)
def on_the_npu():
    before = paddle.get_device()
    paddle.set_device("npu")
    with paddle.amp.auto_cast():  # A GradScaler turns itself off if the last dtype was bfloat16.
        pass
    yield
    paddle.set_device(before)


class Transformer(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(WORDS, WIDTH), nn.LayerNorm(WIDTH)
        self.attention = nn.MultiHeadAttention(WIDTH, HEADS)
        self.gain = self.create_parameter([WIDTH], default_initializer=nn.initializer.Constant(1))
        self.up, self.head = self.create_parameter([WIDTH, 2 * WIDTH]), nn.Linear(WIDTH, WORDS)

    def forward(self, tokens, targets):
        x = self.embedding(tokens)
        x = ours.add(x, self.attention(self.norm(x)))
        gated = ours.swiglu(ours.rms_norm(x, self.gain)[0] @ self.up)
        logits = self.head(functional.gelu(x + gated))
        return functional.cross_entropy(logits.astype("float32"), targets), gated


def losses(mode, level="O0", dtype="float32"):
    """The loss at each step, and the dtype of the result of our `swiglu`."""
    rng, model = np.random.default_rng(0), Transformer()
    for each in model.parameters():
        if each.ndim == 2:
            each.set_value(rng.normal(0, each.shape[0] ** -0.5, each.shape).astype("float32"))
    clip = nn.ClipGradByGlobalNorm(1.0)
    # With a smaller epsilon, the rounding of a gradient near zero would move a weight a whole step.
    optimizer = paddle.optimizer.AdamW(
        0.01, epsilon=1e-3, parameters=model.parameters(), grad_clip=clip
    )
    if level == "O2":
        model, optimizer = paddle.amp.decorate(model, optimizer, level, dtype)
    scaler = paddle.amp.GradScaler(enable=level != "O0", init_loss_scaling=1024)
    forward, found = COMPILERS[mode](model), []
    for _ in range(STEPS):
        tokens = rng.integers(0, WORDS, (4, 8))
        with nullcontext() if level == "O0" else paddle.amp.auto_cast(level=level, dtype=dtype):
            loss, gated = forward(paddle.to_tensor(tokens), paddle.to_tensor((tokens + 1) % WORDS))
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
        found.append(loss.item())
    places = {str(each.place) for each in (loss, gated, *model.parameters())}
    assert places == {f"Place({paddle.get_device()})"}
    return found, gated.dtype


@functools.cache
def on_the_cpu(function, *arguments, **options):
    paddle.set_device("cpu")
    try:
        return function(*arguments, **options)
    finally:
        paddle.set_device("npu")


@pytest.mark.parametrize(
    ("level", "dtype", "tolerance"),
    [
        ("O0", "float32", 1e-5),
        ("O1", "float16", 2**-9),
        ("O2", "float16", 2**-9),
        ("O2", "bfloat16", 2**-6),
    ],
)
@pytest.mark.parametrize("mode", COMPILERS)
def test_a_transformer(mode, level, dtype, tolerance, launched):
    expected, _ = on_the_cpu(losses, "eager")
    found, computed_in = losses(mode, level, dtype)
    assert expected[-1] < expected[0] * 0.9
    assert_allclose(found, expected, rtol=tolerance)
    assert computed_in == getattr(paddle, dtype)
    names = [each.name for each in launched()]
    assert names.count("aclnnSwiGlu") == names.count("aclnnSwiGluGrad") == STEPS


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "graph"])
def test_the_example_with_experts(compiled, launched):
    expected = on_the_cpu(train, "paddle", steps=5, native=True)
    assert_allclose(train("paddle", steps=5, compiled=compiled), expected, rtol=1e-4)
    assert {each.name for each in launched()} >= MOE_ON_ACLNN


@pytest.mark.parametrize("kind", ["SGD", "Momentum", "Adam", "AdamW"])
def test_steps_too_small_for_float16_add_up_in_the_master_weights(kind):
    layer = nn.Linear(1, 1, nn.initializer.Constant(1), bias_attr=False)
    options = {"Momentum": {"momentum": 0.0}, "AdamW": {"weight_decay": 0.0}}.get(kind, {})
    optimizer = getattr(paddle.optimizer, kind)(2**-13, parameters=layer.parameters(), **options)
    layer, optimizer = paddle.amp.decorate(layer, optimizer, "O2")
    for _ in range(8):
        layer.weight.sum().backward()
        optimizer.step()
        optimizer.clear_grad()
    # The float16 below 1 is 1 - 2**-11, so each step alone rounds away.
    assert (layer.weight.dtype, layer.weight.item()) == (paddle.float16, 1 - 2**-10)


def test_a_step_whose_gradient_overflows_is_skipped():
    layer = nn.Linear(1, 1, nn.initializer.Constant(1), bias_attr=False)
    optimizer = paddle.optimizer.AdamW(0.5, parameters=layer.parameters(), weight_decay=0.0)
    layer, optimizer = paddle.amp.decorate(layer, optimizer, "O2")
    scaler = paddle.amp.GradScaler(init_loss_scaling=2**16, decr_every_n_nan_or_inf=1)
    weights = []
    for _ in range(2):  # float16 ends between 2**15 and 2**16.
        scaler.scale(layer.weight.astype("float32").sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
        weights.append(layer.weight.item())
    assert weights == [1, 0.5]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_native_op_waits_for_ours_and_writes_in_place(dtype):
    x = ours.abs(paddle.to_tensor([-1, 2], dtype))
    address = x.data_ptr()
    x.add_(paddle.concat([ours.abs(x[1:] - 5), x[:1]]))
    assert_array_equal(x.numpy(), [4, 3])
    assert x.data_ptr() == address and x.place.is_custom_place()


def test_a_native_op_that_fails_leaves_its_tensor_on_the_device():
    x = paddle.zeros([2, 1], "float16")
    with pytest.raises((IndexError, ValueError)):
        paddle.scatter_(x, paddle.to_tensor([5]), paddle.ones([1, 1], "float16"))
    assert x.place.is_custom_place() and x.dtype == paddle.float16
    assert_array_equal(ours.abs(x).numpy(), [[0], [0]])


def test_a_graph_moves_a_gradient_that_an_op_left_on_the_host():
    """The device has no complex numbers, so Paddle runs the transform's backward on the CPU."""

    @paddle.jit.to_static(full_graph=True)
    def total(x):
        return paddle.fft.rfft(ours.mul(x, x)).real()[0]

    x = paddle.to_tensor([1.0, 2, 3, 4], stop_gradient=False)
    total(x).backward()
    assert_allclose(x.grad.numpy(), [2, 4, 6, 8])


def test_sot_does_not_trace_the_simulator_when_it_calls_an_op_eagerly():
    @paddle.jit.to_static(full_graph=False)
    def step(x):
        return ours.add_(x * 2, x) + 1

    assert step(paddle.to_tensor([1.0, 2])).tolist() == [4, 7]


def test_a_view_reaches_aclnn_with_its_strides(launched):
    x = paddle.to_tensor([[1.0, -2, 3], [-4, 5, -6]])
    assert ours.abs(x.T).tolist() == [[1, 4], [2, 5], [3, 6]]
    (launch,) = launched()
    assert tuple(launch.arguments["self"].strides) == (1, 3)
