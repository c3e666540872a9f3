"""The little that the model needs from each framework, beside the operators."""

from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple


class Framework(NamedTuple):
    ops: ModuleType
    tensor: Callable  # From a NumPy array.
    linear: Callable  # x @ weight^T
    swap_heads: Callable  # Exchanges dimensions 1 and 2 of four.


def _torch():
    import unified_ops.torch

    import torch  # isort: skip

    return Framework(
        unified_ops.torch, torch.from_numpy, torch.nn.functional.linear, lambda x: x.transpose(1, 2)
    )


def _mindspore():
    import unified_ops.mindspore

    import mindspore  # isort: skip

    # With few cores, its idle queue threads would otherwise hold up each of its own matmuls.
    mindspore.runtime.launch_blocking()
    return Framework(
        unified_ops.mindspore,
        mindspore.Tensor,
        mindspore.ops.MatMul(transpose_b=True),
        lambda x: x.transpose(0, 2, 1, 3),
    )


def _paddle():
    import unified_ops.paddle

    import paddle  # isort: skip

    return Framework(
        unified_ops.paddle,
        paddle.to_tensor,
        lambda x, weight: paddle.matmul(x, weight, transpose_y=True),
        lambda x: x.transpose([0, 2, 1, 3]),
    )


FRAMEWORKS = {"torch": _torch, "mindspore": _mindspore, "paddle": _paddle}
