"""Checks shared by the ops whose tensors have a fixed layout or hold indices."""

import unified_ops as uo
from unified_ops.typing import Cuts, TensorSpec


def check_indices(**tensors: TensorSpec) -> None:
    """Refuse any of `tensors` that is not int32 or int64."""
    for name, tensor in tensors.items():
        uo.check(
            tensor.dtype in ("int32", "int64"),
            f"'{name}' has dtype {tensor.dtype}, but indices must be int32 or int64.",
            error=TypeError,
        )


def check_rank(name: str, tensor: TensorSpec, *dimensions: str) -> None:
    """Refuse a `tensor` that does not have exactly the named `dimensions`."""
    uo.check(
        tensor.ndim == len(dimensions),
        f"'{name}' has shape {tensor.shape}, but must be [{', '.join(dimensions)}].",
    )


def check_shape(name: str, tensor: TensorSpec, shape: tuple[int, ...], reason: str) -> None:
    """Refuse a `tensor` of another shape; `reason` says where `shape` comes from."""
    uo.check(
        tensor.shape == shape, f"'{name}' has shape {tensor.shape}, but must be {shape}, {reason}."
    )


def cuts_beside(x: TensorSpec, dim: int, *names: str) -> Cuts:
    """Cut the tensors called `names` along any dimension of `x` but `dim`."""
    return [dict.fromkeys(names, other) for other in range(x.ndim) if other != dim % x.ndim]
