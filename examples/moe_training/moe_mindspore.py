"""What the model and its training need from MindSpore."""

import unified_ops.mindspore  # First: it lets MindSpore load in a process that has Paddle.

# isort: split
import mindspore

ops = unified_ops.mindspore
Module, ModuleList, tensor = mindspore.nn.Cell, mindspore.nn.CellList, mindspore.Tensor
concat, silu, softmax = mindspore.ops.cat, mindspore.ops.silu, mindspore.ops.softmax
argsort = mindspore.ops.argsort


def use_device(name):
    target = {"cpu": "CPU", "npu": "Ascend"}[name]
    if mindspore.get_context("device_target") != target:  # It cannot be set once an op has run.
        mindspore.set_device(target)


def parameter(array):
    return mindspore.Parameter(mindspore.Tensor(array))


def take(x, indices):
    return mindspore.ops.gather(x, indices, 0)


def swap_heads(x):
    return x.transpose(0, 2, 1, 3)


def cross_entropy(logits, targets):
    return mindspore.ops.cross_entropy(logits, targets.astype(mindspore.int32))


def attention(q, k, v, causal):
    batch, heads, length, width = q.shape
    grouped = q.reshape((batch, k.shape[1], -1, length, width))
    scores = grouped @ k.swapaxes(2, 3).unsqueeze(2) * width**-0.5
    if causal:
        scores = scores + mindspore.ops.full((length, length), -1e30, dtype=q.dtype).triu(1)
    return (softmax(scores, -1) @ v.unsqueeze(2)).reshape((batch, heads, length, -1))


def training_step(model, learning_rate, compiled):
    """A function that learns from one batch, and returns the loss on it."""
    if mindspore.get_context("device_target") == "CPU":
        # With few cores, its idle queue threads would otherwise hold up each of its own matmuls.
        mindspore.runtime.launch_blocking()
    optimizer = mindspore.nn.Adam(model.trainable_params(), learning_rate)
    loss_and_gradients = mindspore.value_and_grad(model, None, optimizer.parameters)

    def learn(tokens, targets):
        loss, gradients = loss_and_gradients(tokens, targets)
        optimizer(gradients)
        return loss

    run = mindspore.jit(learn) if compiled else learn
    return lambda tokens, targets: run(tokens, targets).item()
