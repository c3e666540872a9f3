"""What the model and its training need from PaddlePaddle."""

import itertools

import paddle
from paddle.nn import functional

import unified_ops.paddle

ops = unified_ops.paddle
Module, ModuleList, tensor = paddle.nn.Layer, paddle.nn.LayerList, paddle.to_tensor
concat, argsort, take = paddle.concat, paddle.argsort, paddle.index_select
silu, softmax, cross_entropy = functional.silu, functional.softmax, functional.cross_entropy


def use_device(name):
    paddle.set_device(name)


def parameter(array):
    start = paddle.nn.initializer.Assign(array)
    return paddle.create_parameter(array.shape, "float32", default_initializer=start)


def swap_heads(x):
    return x.transpose([0, 2, 1, 3])


def attention(q, k, v, bias):
    group = q.shape[1] // k.shape[1]
    q, k, v = map(swap_heads, (q, k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)))
    return swap_heads(functional.scaled_dot_product_attention(q, k, v, bias))


def adamw(parameters, learning_rate):
    """A function that updates each parameter from its gradient."""
    state = [(each, paddle.zeros_like(each), paddle.zeros_like(each)) for each in parameters]
    counts = itertools.count(1)

    @paddle.no_grad()
    def update():
        count = tensor(next(counts))
        for param, exp_avg, exp_avg_sq in state:
            ops.adamw_(param, exp_avg, exp_avg_sq, param.grad, count, learning_rate)

    return update


def native_adamw(parameters, learning_rate):
    return paddle.optimizer.AdamW(learning_rate, parameters=parameters).step


def training_step(model, learning_rate, compiled, native=False):
    """A function that learns from one batch, and returns the loss on it."""
    update = (native_adamw if native else adamw)(model.parameters(), learning_rate)
    forward = paddle.jit.to_static(model, full_graph=True) if compiled else model

    def step(tokens, targets):
        model.clear_gradients()
        loss = forward(tokens, targets)
        loss.backward()
        update()
        return loss.item()

    return step
