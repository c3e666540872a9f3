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


def attention(q, k, v, causal):
    return functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)


def training_step(model, learning_rate, compiled):
    """A function that learns from one batch, and returns the loss on it."""
    optimizer = torch.optim.Adam(model.parameters(), learning_rate)
    # On an npu, Inductor needs Huawei's own compiler of kernels.
    backend = "aot_eager" if device == "npu" else "inductor"
    forward = torch.compile(model, fullgraph=True, backend=backend) if compiled else model

    def step(tokens, targets):
        optimizer.zero_grad()
        loss = forward(tokens, targets)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
