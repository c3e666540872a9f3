"""The few things that the engine needs from each framework, apart from our ops."""

import contextlib
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple


class Framework(NamedTuple):
    ops: ModuleType
    tensor: Callable  # From a NumPy array.
    cast: Callable  # To the dtype of that name.
    split: Callable  # Into parts of these sizes, along dimension 1.
    no_gradients: Callable = contextlib.nullcontext


def _torch():
    import unified_ops.torch

    import torch  # isort: skip

    return Framework(
        unified_ops.torch,
        torch.from_numpy,
        lambda x, dtype: x.to(getattr(torch, dtype)),
        lambda x, sizes: x.split_with_sizes(sizes, 1),
        torch.inference_mode,
    )


def _mindspore():
    import unified_ops.mindspore

    import mindspore  # isort: skip

    # On few cores, MindSpore's queue threads would compete with the kernels, so turn them off.
    mindspore.runtime.launch_blocking()
    return Framework(
        unified_ops.mindspore,
        mindspore.Tensor,
        lambda x, dtype: x.astype(getattr(mindspore, dtype)),
        lambda x, sizes: mindspore.mint.split(x, sizes, 1),
    )


def _paddle():
    import unified_ops.paddle

    import paddle  # isort: skip

    return Framework(
        unified_ops.paddle,
        paddle.to_tensor,
        lambda x, dtype: x.astype(dtype),
        lambda x, sizes: paddle.split(x, sizes, 1),
        paddle.no_grad,
    )


FRAMEWORKS = {"torch": _torch, "mindspore": _mindspore, "paddle": _paddle}
