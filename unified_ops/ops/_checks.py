"""Checks of dtypes and dimensions that many ops share."""

import unified_ops as uo
from unified_ops.typing import TensorSpec


def check_floating(**tensors: TensorSpec) -> None:
    """Refuse any of `tensors` that is not float16, bfloat16, float32 or float64."""
    for name, tensor in tensors.items():
        uo.check(
            tensor.dtype.is_floating,
            f"'{name}' has dtype {tensor.dtype}, "
            "but must be float16, bfloat16, float32 or float64.",
            error=TypeError,
        )


def check_same_dtype(**tensors: TensorSpec) -> None:
    """Refuse any of `tensors` whose dtype is not that of the first."""
    (first, expected), *others = ((name, tensor.dtype) for name, tensor in tensors.items())
    for name, dtype in others:
        uo.check(
            dtype == expected,
            f"'{name}' has dtype {dtype}, but '{first}' has {expected}. Cast them to one dtype.",
            error=TypeError,
        )


def check_dtype_or_float32(**tensors: TensorSpec) -> None:
    """Refuse any of `tensors` that has neither the dtype of the first nor float32."""
    (first, expected), *others = ((name, tensor.dtype) for name, tensor in tensors.items())
    or_float32 = "" if expected == "float32" else ", or else float32"
    for name, dtype in others:
        uo.check(
            dtype in (expected, "float32"),
            f"'{name}' has dtype {dtype}, but must be {expected} like '{first}'{or_float32}.",
            error=TypeError,
        )


def check_alike(**tensors: TensorSpec) -> None:
    """Refuse any of `tensors` that is not floating-point, with the first's dtype and shape."""
    check_floating(**tensors)
    check_same_dtype(**tensors)
    (first, expected), *others = ((name, tensor.shape) for name, tensor in tensors.items())
    for name, shape in others:
        uo.check(shape == expected, f"'{name}' has shape {shape}, but '{first}' has {expected}.")


def statistic_dtype(dtype: str) -> str:
    return "float64" if dtype == "float64" else "float32"


def check_statistics(expected: TensorSpec, **statistics: TensorSpec) -> None:
    for name, given in statistics.items():
        uo.check(given == expected, f"'{name}' is {given}, but must be {expected}.")


def normalize_dim(dim: int, x: TensorSpec) -> int:
    """`dim` counted from the front. A scalar is taken to have one dimension."""
    rank = max(x.ndim, 1)
    uo.check(
        -rank <= dim < rank,
        f"'dim' is {dim}, but must be from {-rank} to {rank - 1} for a shape of {x.shape}.",
        error=IndexError,
    )
    return dim % rank
