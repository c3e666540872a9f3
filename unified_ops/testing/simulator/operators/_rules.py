"""The shorthand in which the built-in operators are declared, and the checks that they share."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from unified_ops.testing.simulator.calls import INVALID_ARGUMENT
from unified_ops.testing.simulator.declaration import (
    Maths,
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
FLOATS = (*F3, "float64")
INTEGERS = ("int8", "int16", *INDICES, "uint8")
REAL = (*FLOATS, *INTEGERS, "bool")
NUMBERS = (*REAL, *COMPLEX)

# A fused kernel's workspace starts with this much, which CANN reserves for the system.
_FUSED_WORKSPACE = 16 << 20
_SHORTHAND = {
    "T": "aclTensor*",
    "L": "aclTensorList*",
    "CT": "const aclTensor*",
    "CL": "const aclTensorList*",
    "CS": "const aclScalar*",
    "CI": "const aclIntArray*",
}


def builtin(name: str, text: str, **options: Any) -> Callable[[Maths], Operator]:
    """Declare a built-in operator. Its parameter types may be abbreviated as in `_SHORTHAND`.

    A `!` after a parameter's name marks an output. A `?` marks one that may be null.
    """
    outputs, optional = re.findall(r"(\w+)!", text), re.findall(r"(\w+)!?\?", text)
    text = re.sub(r"(\w+)[!?]*", lambda word: _SHORTHAND.get(word[1], word[1]), text)
    parameters = parse_parameters(name, text, outputs, optional)
    if options.get("generated"):
        options["workspace"] = max(options.get("workspace", 0), _FUSED_WORKSPACE)
    return lambda maths: Operator(name, parameters, maths, **options)


def composite(name: str, text: str, **options: Any) -> Callable[[Maths], Operator]:
    """Declare a function that CANN builds from several kernels.

    It accepts empty tensors, and reads each output named `...Ref` as well as writing it.
    """
    options.setdefault("inplace", re.findall(r"(\w+Ref)!", text))
    return builtin(name, text, empty=True, **options)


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
    if len(set(shapes)) == 1:
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise RefusalError(f"the shapes {shapes} do not broadcast") from None


def axis_of(dim: int, tensor: Descriptor) -> int:
    rank = max(tensor.ndim, 1)
    require(-rank <= dim < rank, f"dim {dim} is out of range for rank {tensor.ndim}")
    return dim % rank


def resized(tensor: Descriptor, dim: int, *sizes: int) -> tuple[int, ...]:
    """The tensor's shape, with `sizes` in place of that of `dim`."""
    axis = axis_of(dim, tensor)
    return (*tensor.shape[:axis], *sizes, *tensor.shape[axis + 1 :])


def reduced_shape(tensor: Descriptor, dims: Sequence[int], keep: bool) -> tuple[int, ...]:
    """No `dims` means all of them."""
    axes = [axis_of(dim, tensor) for dim in dims] or list(range(tensor.ndim))
    require(len(set(axes)) == len(axes), f"dims {dims} repeat")
    sizes = enumerate(tensor.shape)
    return tuple(1 if axis in axes else size for axis, size in sizes if keep or axis not in axes)


def reduced_axes(array: np.ndarray, dims: Sequence[int]) -> tuple[int, ...] | None:
    return tuple(dims) if dims and array.ndim else None


@functools.cache
def kind_of(dtype: str) -> int:
    """0 to 3 for bool, integer, floating or complex.

    A value may be cast to an equal or higher kind.
    """
    return next(i for i, word in enumerate(("bool", "int", "float", "complex")) if word in dtype)


def scalar_fits(name: str, value: complex, dtype: str) -> None:
    kind = [bool, int, float, complex].index(type(value))
    if kind > max(kind_of(dtype), 1):
        raise RefusalError(f"{name} is {value!r}, which does not cast to {dtype}", INVALID_ARGUMENT)


def converted(x: Value, target: np.dtype) -> np.ndarray:
    """Convert an array or a number to `target`. An integer wraps around, and NaN becomes 0."""
    x = np.asarray(x)
    if x.dtype.kind == "c" and target.kind not in "cb":
        x = x.real
    if x.dtype.kind == "f" and target.kind in "iu":
        x = np.where(np.isnan(x), 0, x)
    return x.astype(target, copy=False)


def vector_norm(x: Value, order: float, axis: Value = None, keepdims: bool = False) -> Value:
    sizes = np.abs(x).astype(np.float64)
    if order == np.inf:
        return sizes.max(axis, keepdims=keepdims, initial=0)
    if order == -np.inf:
        return sizes.min(axis, keepdims=keepdims)
    if order == 0:
        return np.count_nonzero(sizes, axis, keepdims=keepdims)
    return np.sum(sizes**order, axis, keepdims=keepdims) ** (1 / order)
