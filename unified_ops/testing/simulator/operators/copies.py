"""Casts and copies, and the functions that only rearrange elements."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from unified_ops.testing.simulator.declaration import (
    Operator,
    RefusalError,
    ViolationError,
    require,
)
from unified_ops.testing.simulator.descriptor import Descriptor
from unified_ops.testing.simulator.operators._rules import (
    NUMBERS,
    Value,
    axis_of,
    broadcast,
    composite,
    converted,
    has_dtype,
    has_shape,
    resized,
)

_CASTABLE = (*NUMBERS, "uint16", "uint32", "uint64")


@composite("aclnnCast", "CT self, const aclDataType dtype, T out!")
def cast(x: Value, dtype: str, out: Value) -> None:
    reliable = (x > -2048) & (x < 1920) if (x.dtype, dtype) == (np.int32, "int8") else True
    np.copyto(out, converted(x, out.dtype), where=reliable)


@cast.limits
def _(x: Value, dtype: str, out: Value) -> None:
    has_dtype(_CASTABLE, self=x, out=out)
    has_dtype(dtype, out=out)
    has_shape(x.shape, out=out)
    require(x.format == out.format, "out must have the format of self")
    if x.dtype in ("bool", "complex64", "complex128") and not x.dense:
        raise ViolationError(f"a {x.dtype} self must be dense, but has strides {x.strides}")


@composite("aclnnInplaceCopy", "T selfRef!, CT src")
def inplace_copy(x: Value, source: Value) -> None:
    x[...] = converted(source, x.dtype)


@inplace_copy.limits
def _(x: Value, source: Value) -> None:
    same = ("float8_e4m3fn", "float8_e5m2") if x.dtype == source.dtype else ()
    has_dtype((*_CASTABLE, *same), selfRef=x, src=source)
    has_shape(broadcast(x, source), selfRef=x)


def _rearranging(name: str, inputs: str, formula: Callable[..., Value]) -> Operator:
    """Declare an operator whose phase 1 finds the result shape by running `formula` on dummies."""

    def blank(value: Value) -> Value:
        if isinstance(value, list):
            return [blank(member) for member in value]
        return np.broadcast_to(False, value.shape) if isinstance(value, Descriptor) else value

    @composite(f"aclnn{name}", f"{inputs}, T out!")
    def operator(*values: Value) -> None:
        values[-1][...] = formula(*values[:-1])

    @operator.limits
    def _(*values: Value) -> None:
        has_dtype(_CASTABLE, out=values[-1])
        if isinstance(values[0], Descriptor):
            has_dtype(values[0].dtype, out=values[-1])
        try:
            shape = np.shape(formula(*map(blank, values[:-1])))
        except (ValueError, IndexError) as error:
            raise RefusalError(str(error)) from None
        has_shape(shape, out=values[-1])

    return operator


def _concatenate(tensors: list[Value], dim: int) -> Value:
    """As in PyTorch, an empty vector can be concatenated with tensors of any shape."""
    kept = [each for each in tensors if each.shape != (0,)]
    return np.concatenate(kept, dim) if kept else tensors[0]


def _expand(x: Value, sizes: list[int]) -> Value:
    own = [1] * (len(sizes) - x.ndim) + list(x.shape)
    return np.broadcast_to(
        x, [old if new == -1 else new for old, new in zip(own, sizes, strict=True)]
    )


def _slice(
    x: Value, starts: list[int], ends: list[int], axes: list[int], steps: list[int]
) -> Value:
    parts = [slice(None)] * x.ndim
    for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
        parts[axis] = slice(*bounds)
    return x[tuple(parts)]


def _strided_slice(
    x: Value, begin: list[int], end: list[int], steps: list[int], *masks: int
) -> Value:
    parts: list[Value] = []
    for i, (start, stop, step) in enumerate(zip(begin, end, steps, strict=True)):
        from_first, to_last, ellipsis, new_axis, shrink = (mask >> i & 1 for mask in masks)
        if ellipsis or new_axis:
            parts.append(... if ellipsis else None)
        elif shrink:
            parts.append(start)
        else:
            parts.append(slice(None if from_first else start, None if to_last else stop, step))
    return x[tuple(parts)]


def _pad(x: Value, pads: list[int], value: Value) -> Value:
    """`pads` holds pairs, starting with the last dimension. A negative pad removes elements."""
    pairs = [(0, 0)] * (x.ndim - len(pads) // 2) + list(zip(pads[::2], pads[1::2], strict=True))[
        ::-1
    ]
    padded = np.pad(x, np.maximum(pairs, 0), constant_values=converted(value, x.dtype))
    return padded[tuple(slice(max(-low, 0), high if high < 0 else None) for low, high in pairs)]


rearrangements = [
    _rearranging("Cat", "CL tensors, int64_t dim", _concatenate),
    _rearranging("Stack", "CL tensors, int64_t dim", np.stack),
    _rearranging("Expand", "CT self, CI size", _expand),
    _rearranging("Permute", "CT self, CI dims", np.transpose),
    _rearranging("Flip", "CT self, CI dims", lambda x, dims: np.flip(x, dims) if x.ndim else x),
    _rearranging(
        "Roll", "CT x, CI shifts, CI dims", lambda x, by, dims: np.roll(x, by, dims or None)
    ),
    _rearranging("Repeat", "CT self, CI repeats", np.tile),
    _rearranging(
        "RepeatInterleaveInt",
        "CT self, int64_t repeats, int64_t outputSize",
        lambda x, repeats, size: np.repeat(x, repeats),
    ),
    _rearranging(
        "RepeatInterleaveIntWithDim",
        "CT self, int64_t repeats, int64_t dim, int64_t outputSize",
        lambda x, repeats, dim, size: np.repeat(x, repeats, dim),
    ),
    _rearranging("ConstantPadNd", "CT self, CI pad, CS value", _pad),
    _rearranging(
        "Slice",
        "CT self, int64_t dim, int64_t start, int64_t end, int64_t step",
        lambda x, dim, start, end, step: _slice(x, [start], [end], [dim], [step]),
    ),
    _rearranging("SliceV2", "CT self, CI starts, CI ends, CI axes, CI steps", _slice),
    _rearranging(
        "StridedSlice",
        "CT self, CI begin, CI end, CI strides, int64_t beginMask, int64_t endMask, "
        "int64_t ellipsisMask, int64_t newAxisMask, int64_t shrinkAxisMask",
        _strided_slice,
    ),
]


def _split(x: Value, sizes: Value, dim: int, parts: list[Value]) -> None:
    ends = np.cumsum([part.shape[dim] for part in parts])
    for part, values in zip(parts, np.split(x, ends[:-1], dim), strict=True):
        part[...] = values


split = composite("aclnnSplitWithSize", "CT self, CI splitSize, int64_t dim, L out!")(_split)
split_evenly = composite(
    "aclnnSplitTensor", "CT self, uint64_t splitSections, int64_t dim, L out!"
)(_split)


@split.limits
def _check_split(x: Value, sizes: list[int], dim: int, parts: list[Value]) -> None:
    whole = x.shape[axis_of(dim, x)]
    require(sum(sizes) == whole, f"the sizes {sizes} do not add up to {whole}")
    require(len(parts) == len(sizes), f"out has {len(parts)} tensors for the sizes {sizes}")
    for size, part in zip(sizes, parts, strict=True):
        has_dtype(x.dtype, out=part)
        has_shape(resized(x, dim, size), out=part)


@split_evenly.limits
def _(x: Value, size: int, dim: int, parts: list[Value]) -> None:
    count, rest = divmod(x.shape[axis_of(dim, x)], max(size, 1))
    _check_split(x, [size] * count + [rest] * (rest > 0 or count == 0), dim, parts)
