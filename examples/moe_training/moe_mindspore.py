"""What the model and its training need from MindSpore."""

import unified_ops.mindspore  # Import it first, so that MindSpore can load beside Paddle.

# isort: split
import mindspore
from mindspore.experimental import optim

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


def cross_entropy(logits, targets, reduction):
    return mindspore.ops.cross_entropy(logits, targets.astype(mindspore.int32), reduction=reduction)


def attention(q, k, v, bias):
    batch, heads, length, width = q.shape
    grouped = q.reshape((batch, k.shape[1], -1, length, width))
    scores = grouped @ k.swapaxes(2, 3).unsqueeze(2) * width**-0.5 + bias
    return (softmax(scores, -1) @ v.unsqueeze(2)).reshape((batch, heads, length, -1))


class AdamW(mindspore.nn.Cell):
    """Updates the parameters from their gradients. A graph can write only to a `Parameter`."""

    def __init__(self, parameters, learning_rate):
        super().__init__(auto_prefix=False)
        self.parameters, self.learning_rate = mindspore.ParameterTuple(parameters), learning_rate
        self.exp_avg = self.parameters.clone("exp_avg", init="zeros")
        self.exp_avg_sq = self.parameters.clone("exp_avg_sq", init="zeros")
        self.count = mindspore.Parameter(tensor([0.0]), "count", requires_grad=False)

    def construct(self, gradients):
        mindspore.ops.assign(self.count, self.count + 1)
        for i, gradient in enumerate(gradients):
            moments = self.exp_avg[i], self.exp_avg_sq[i]
            ops.adamw_(self.parameters[i], *moments, gradient, self.count, self.learning_rate)


def training_step(model, learning_rate, compiled, native=False):
    """A function that learns from one batch, and returns the loss on it."""
    if mindspore.get_context("device_target") == "CPU":
        # On a machine with few cores, MindSpore's idle queue threads slow down each matmul.
        mindspore.runtime.launch_blocking()
    optimizer = (optim.AdamW if native else AdamW)(model.trainable_params(), learning_rate)
    loss_and_gradients = mindspore.value_and_grad(model, None, optimizer.parameters)

    def learn(tokens, targets):
        loss, gradients = loss_and_gradients(tokens, targets)
        optimizer(gradients)
        return loss

    run = mindspore.jit(learn) if compiled else learn
    return lambda tokens, targets: run(tokens, targets).item()
