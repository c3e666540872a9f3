"""One op and its gradient in three frameworks, in one process."""

import mindspore
import paddle
import torch

import unified_ops

X, GAMMA = [[1.0, -7.0], [3.0, 4.0]], [1.0, 2.0]


def in_torch():
    x = torch.tensor(X, requires_grad=True)
    y, _ = unified_ops.torch.rms_norm(x, torch.tensor(GAMMA))
    return y, torch.autograd.grad(y.sum(), x)[0]


def in_mindspore():
    norm, gamma = unified_ops.mindspore.RmsNorm(), mindspore.Tensor(GAMMA)
    x = mindspore.Tensor(X)
    return norm(x, gamma)[0], mindspore.grad(lambda x: norm(x, gamma)[0].sum())(x)


def in_paddle():
    x = paddle.to_tensor(X, stop_gradient=False)
    y, _ = unified_ops.paddle.rms_norm(x, paddle.to_tensor(GAMMA))
    return y, paddle.grad(y.sum(), x)[0]


for name, run in ("PyTorch", in_torch), ("MindSpore", in_mindspore), ("Paddle", in_paddle):
    y, gradient = ([round(value, 4) for value in each.flatten().tolist()] for each in run())
    print(f"{name:9}  y = {y}  dy/dx = {gradient}")
