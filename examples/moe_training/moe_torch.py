"""What the model and its training need from PyTorch."""

import torch
from torch.nn import functional

import unified_ops.torch

ops = unified_ops.torch
Module, ModuleList = torch.nn.Module, torch.nn.ModuleList
concat, argsort, softmax = torch.cat, torch.argsort, torch.softmax
silu, cross_entropy = functional.silu, functional.cross_entropy
device = "cpu"


def use_device(name):
    global device
    device = name


def tensor(array):
    return torch.tensor(array, device=device)


def parameter(array):
    return torch.nn.Parameter(tensor(array))


def take(x, indices):
    return x.index_select(0, indices)


def swap_heads(x):
    return x.transpose(1, 2)


def attention(q, k, v, bias):
    return functional.scaled_dot_product_attention(q, k, v, bias, enable_gqa=True)


def adamw(parameters, learning_rate):
    """A function that updates each parameter from its gradient."""
    state = [(each, torch.zeros_like(each), torch.zeros_like(each)) for each in parameters]
    count = tensor(0)

    @torch.no_grad()
    def update():
        count.add_(1)
        for param, exp_avg, exp_avg_sq in state:
            ops.adamw_(param, exp_avg, exp_avg_sq, param.grad, count, learning_rate)

    return update


def native_adamw(parameters, learning_rate):
    return torch.optim.AdamW(parameters, learning_rate).step


def training_step(model, learning_rate, compiled, native=False):
    """A function that learns from one batch, and returns the loss on it."""
    update = (native_adamw if native else adamw)(model.parameters(), learning_rate)
    # On an npu, Inductor needs Huawei's own compiler of kernels.
    backend = "aot_eager" if device == "npu" else "inductor"
    forward = torch.compile(model, fullgraph=True, backend=backend) if compiled else model

    def step(tokens, targets):
        model.zero_grad()
        loss = forward(tokens, targets)
        loss.backward()
        update()
        return loss.item()

    return step
