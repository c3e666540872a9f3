"""gated_activation and rotary_embedding in torch's own ops."""

import functools

import torch
from torch.nn import functional

ACTIVATIONS = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
}


def rotated(x, cos, sin, interleaved):
    pairs, rest = x.split([cos.shape[-1], x.shape[-1] - cos.shape[-1]], -1)
    if interleaved:
        turned = torch.stack([-pairs[..., 1::2], pairs[..., ::2]], -1).flatten(-2)
    else:
        first, second = pairs.chunk(2, -1)
        turned = torch.cat([-second, first], -1)
    return torch.cat([(pairs * cos + turned * sin).to(x.dtype), rest], -1)


def with_gradients(function, grad, *inputs):
    """The result, and then the gradient of each input."""
    inputs = [each.detach().requires_grad_() for each in inputs]
    y = function(*inputs)
    return [y.detach(), *torch.autograd.grad(y, inputs, grad)]
