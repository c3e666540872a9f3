"""What the model and its training need from PyTorch."""

import torch
from torch.nn import functional

import unified_ops.torch

ops = unified_ops.torch
Module, ModuleList, tensor = torch.nn.Module, torch.nn.ModuleList, torch.tensor
concat, argsort, softmax = torch.cat, torch.argsort, torch.softmax
silu, cross_entropy = functional.silu, functional.cross_entropy


def parameter(array):
    return torch.nn.Parameter(torch.tensor(array))


def take(x, indices):
    return x.index_select(0, indices)


def swap_heads(x):
    return x.transpose(1, 2)


def attention(q, k, v, causal):
    return functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)


def training_step(model, learning_rate, compiled):
    """A function that learns from one batch, and returns the loss on it."""
    optimizer = torch.optim.Adam(model.parameters(), learning_rate)
    forward = torch.compile(model, fullgraph=True) if compiled else model

    def step(tokens, targets):
        optimizer.zero_grad()
        loss = forward(tokens, targets)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
