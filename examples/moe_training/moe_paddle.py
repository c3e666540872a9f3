"""What the model and its training need from PaddlePaddle."""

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


def attention(q, k, v, causal):
    group = q.shape[1] // k.shape[1]
    # Paddle 3.2 has `is_causal` only on a GPU.
    mask = paddle.full([q.shape[2], k.shape[2]], -1e9).triu(1) if causal else None
    q, k, v = map(swap_heads, (q, k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)))
    return swap_heads(functional.scaled_dot_product_attention(q, k, v, mask))


def training_step(model, learning_rate, compiled):
    """A function that learns from one batch, and returns the loss on it."""
    optimizer = paddle.optimizer.Adam(learning_rate, parameters=model.parameters())
    forward = paddle.jit.to_static(model, full_graph=True) if compiled else model

    def step(tokens, targets):
        optimizer.clear_grad()
        loss = forward(tokens, targets)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
