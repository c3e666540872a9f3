"""What the quantised and the grouped products share: packed factors, scales and layouts."""

from __future__ import annotations

import re
from collections.abc import Callable
from types import SimpleNamespace

import numpy as np

from unified_ops.testing.simulator.declaration import Operator, require
from unified_ops.testing.simulator.descriptor import Descriptor
from unified_ops.testing.simulator.operators._rules import Value, builtin

Call = SimpleNamespace
HALVES = ("float16", "bfloat16")
MX_BLOCK = 32


def declared(
    name: str,
    text: str,
    maths: Callable[[Call], None],
    limits: Callable[[Call], None],
    **more: Value,
) -> Operator:
    """Declare an operator whose two functions get its parameters by name, without "Optional"."""
    names = re.findall(r"(\w+?)(?:Optional)?[!?]*(?:,|$)", text)

    def by_name(step: Callable[[Call], None]) -> Callable[..., None]:
        return lambda *values: step(Call(**dict(zip(names, values, strict=True))))

    operator = builtin(name, text, generated=True, **more)(by_name(maths))
    operator.limits(by_name(limits))
    return operator


def not_simulated(call: Call, names: str) -> None:
    for name in names.split():
        value = getattr(call, name)
        require(value is None or getattr(value, "size", 1) == 0, f"{name} is not simulated")


def is_transposed(tensor: Descriptor) -> bool:
    """CANN's own test for a transpose of the last two dimensions. Strides count even for size 1."""
    *batch, rows, columns = tensor.shape
    outer = [int(np.prod(tensor.shape[axis + 1 :])) for axis in range(len(batch))]
    return (rows, columns) != (1, 1) and tensor.strides == (*outer, 1, rows)


def check_layout(**matrices: Descriptor) -> None:
    """Require dense or transposed matrices. CANN refuses other strides, or copies the matrix."""
    for name, tensor in matrices.items():
        if not tensor.tiled:
            require(tensor.dense or is_transposed(tensor), f"{name} is not dense or transposed")
            inner = tensor.shape[-2 if is_transposed(tensor) else -1]
            require(inner <= 65535, f"the innermost axis of {name} is longer than 65535")


def check_packing(x: Descriptor, weight: Descriptor) -> None:
    if weight.dtype == "int32":
        depth = x.shape[-1] * (8 if x.dtype == "int32" else 1)
        axis = -1 if weight.shape[-2] == depth else -2
        require(weight.strides[axis] == 1, "an int4 weight must be packed along its dense axis")


def factors(x: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    x = _int4(x, -1) if x.dtype == np.int32 else x
    if weight.dtype == np.int32:
        weight = _int4(weight, -1 if weight.shape[-2] == x.shape[-1] else -2)
    return x.astype(np.float64), weight.astype(np.float64)


def widened(weight: np.ndarray, scale: np.ndarray, offset: Value, size: int = 0) -> np.ndarray:
    """Dequantise: `(weight + offset) * scale`. With no `size`, groups divide the rows evenly."""
    scale = np.atleast_2d(scale)
    groups = np.arange(len(weight)) // (size or len(weight) // len(scale))
    return (weight if offset is None else weight + np.atleast_2d(offset)[groups]) * scale[groups]


def product(x: Value, weight: Value, row_scale: Value, scale: Value, bias: Value) -> np.ndarray:
    """A bias of int32 is added before the scales, and any other after them."""
    if scale is not None and scale.ndim == 3:
        depth = x.shape[-1]
        x, weight = x * _along_depth(row_scale, 1, depth), weight * _along_depth(scale, 0, depth)
        row_scale = scale = None
    is_early = bias is not None and bias.dtype == np.int32
    y = x @ weight + (bias if is_early else 0)
    y = y if scale is None else y * _floats(scale)
    y = y if row_scale is None else y * row_scale[:, None]
    return y if bias is None or is_early else y + bias


def _int4(packed: np.ndarray, axis: int) -> np.ndarray:
    """An int32 holds eight numbers, with the first in its lowest bits."""
    rows = np.moveaxis(packed, axis, -1)
    digits = (rows[..., None] >> np.arange(0, 32, 4) & 15 ^ 8) - 8
    return np.moveaxis(digits.reshape(*rows.shape[:-1], 8 * rows.shape[-1]), -1, axis)


def _floats(scale: np.ndarray) -> np.ndarray:
    """A 64-bit scale holds a float32 in its lower half."""
    return scale.astype(np.uint32).view(np.float32) if scale.dtype.kind in "iu" else scale


def _along_depth(scale: np.ndarray, axis: int, depth: int) -> np.ndarray:
    """Expand microscaling scales, stored for pairs of blocks, to one scale for each element."""
    blocks = np.moveaxis(scale, axis, 1).reshape(scale.shape[1 - axis], -1)
    return np.moveaxis(np.repeat(blocks, MX_BLOCK, 1)[:, :depth], 1, axis)
