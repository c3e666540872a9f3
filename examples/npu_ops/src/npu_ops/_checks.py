"""The checks that the ops share. Each takes its arguments by keyword, so that it can name them."""

from collections.abc import Collection, Sequence

import unified_ops as uo
from unified_ops.typing import Device, TensorSpec

HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32")
FRACTAL_NZ = 29


def is_950(device: Device) -> bool:
    return (device.soc or "").startswith("Ascend950")


def has_dtype(allowed: Collection[str], **tensors: TensorSpec | None) -> None:
    for name, tensor in tensors.items():
        if tensor is not None:
            message = f"'{name}' is {tensor}, but must be {' or '.join(allowed)}"
            uo.check(tensor.dtype in allowed, message, error=TypeError)


def has_rank(allowed: Collection[int], **tensors: TensorSpec | None) -> None:
    for name, tensor in tensors.items():
        if tensor is not None:
            ranks = " or ".join(map(str, allowed))
            uo.check(tensor.ndim in allowed, f"'{name}' is {tensor}, but must have rank {ranks}")


def has_shape(shape: Sequence[int], **tensors: TensorSpec | None) -> None:
    for name, tensor in tensors.items():
        if tensor is not None:
            message = f"'{name}' is {tensor}, but must have the shape {list(shape)}"
            uo.check(tensor.ndim == len(shape), message)
            for size, wanted in zip(tensor.shape, shape, strict=True):
                uo.check(size == wanted, message)


def covers(allowed: Collection[object], **options: object) -> None:
    """Decline a value that torch_npu may take, and this package does not."""
    for name, value in options.items():
        message = f"'{name}' is {value!r}, but only {' or '.join(map(repr, allowed))} is covered"
        uo.check(value in allowed, message, error=NotImplementedError)


def not_covered(**options: object) -> None:
    """Decline optional arguments that torch_npu takes, and this package does not."""
    for name, value in options.items():
        uo.check(value is None, f"'{name}' is not covered: leave it out", error=NotImplementedError)


def covers_format(allowed: Collection[int], **tensors: TensorSpec) -> None:
    """Decline a private format that is not `allowed`."""
    for name, tensor in tensors.items():
        message = f"'{name}' has the private format {tensor.format}, which is not covered"
        uo.check(tensor.format in (0, *allowed), message, error=NotImplementedError)
