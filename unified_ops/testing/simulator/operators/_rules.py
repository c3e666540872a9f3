"""The shorthand in which the built-in operators are declared, and the checks that they share."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from unified_ops.testing.simulator.calls import INVALID_ARGUMENT
from unified_ops.testing.simulator.declaration import (
    Operator,
    RefusalError,
    parse_parameters,
    require,
)
from unified_ops.testing.simulator.descriptor import Descriptor

# An operator's functions take whatever its C parameters are.
Value = Any

F3 = ("float32", "float16", "bfloat16")
INDICES = ("int32", "int64")
COMPLEX = ("complex64", "complex128")
REAL = (*F3, "float64", "int8", "int16", *INDICES, "uint8", "bool")


def builtin(name: str, text: str, **options: Any) -> Callable[[Callable[..., None]], Operator]:
    """`CT` is `const aclTensor*` and `T` is `aclTensor*`; `!` is written and `?` may be null."""
    outputs, optional = re.findall(r"(\w+)!", text), re.findall(r"(\w+)!?\?", text)
    text = re.sub(r"\bT\b", "aclTensor*", re.sub(r"\bCT\b", "const T", re.sub("[!?]", "", text)))
    parameters = parse_parameters(name, text, outputs, optional)
    options.setdefault("workspace", 4096 if options.get("generated") else 0)
    return lambda maths: Operator(name, parameters, maths, **options)


def has_dtype(allowed: str | Collection[str], **tensors: Descriptor | None) -> None:
    allowed = (allowed,) if isinstance(allowed, str) else allowed
    for name, tensor in tensors.items():
        if tensor is not None and tensor.dtype not in allowed:
            reason = f"{name} is {tensor.dtype}, but must be {' or '.join(allowed)}"
            raise RefusalError(reason, INVALID_ARGUMENT)


def has_shape(shape: Sequence[int], **tensors: Descriptor | None) -> None:
    for name, tensor in tensors.items():
        if tensor is not None:
            reason = f"{name} has shape {tensor.shape}, but must have {tuple(shape)}"
            require(tensor.shape == tuple(shape), reason)


def has_rank(least: int, most: int, **tensors: Descriptor) -> None:
    for name, tensor in tensors.items():
        reason = f"{name} has rank {tensor.ndim}, but must have rank {least} to {most}"
        require(least <= tensor.ndim <= most, reason)


def are_like(model: Descriptor, **tensors: Descriptor | None) -> None:
    has_dtype(model.dtype, **tensors)
    has_shape(model.shape, **tensors)


def broadcast(*tensors: Descriptor) -> tuple[int, ...]:
    shapes = [tensor.shape for tensor in tensors]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise RefusalError(f"the shapes {shapes} do not broadcast") from None


def axis_of(dim: int, tensor: Descriptor) -> int:
    rank = max(tensor.ndim, 1)
    require(-rank <= dim < rank, f"dim {dim} is out of range for rank {tensor.ndim}")
    return dim % rank


def reduced_shape(tensor: Descriptor, dims: Sequence[int], keep: bool) -> tuple[int, ...]:
    """No `dims` means all of them."""
    axes = [axis_of(dim, tensor) for dim in dims] or list(range(tensor.ndim))
    require(len(set(axes)) == len(axes), f"dims {dims} repeat")
    sizes = enumerate(tensor.shape)
    return tuple(1 if axis in axes else size for axis, size in sizes if keep or axis not in axes)


def reduced_axes(array: np.ndarray, dims: Sequence[int]) -> tuple[int, ...] | None:
    return tuple(dims) if dims and array.ndim else None


def kind_of(dtype: str) -> int:
    """Bool, integer, floating or complex, as 0 to 3. A value casts to its kind or a later one."""
    return next(i for i, word in enumerate(("bool", "int", "float", "complex")) if word in dtype)


def scalar_fits(name: str, value: complex, dtype: str) -> None:
    kind = [bool, int, float, complex].index(type(value))
    if kind > max(kind_of(dtype), 1):
        raise RefusalError(f"{name} is {value!r}, which does not cast to {dtype}", INVALID_ARGUMENT)
