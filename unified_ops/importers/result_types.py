"""Python versions of OpPlugin's helpers that compute a result's dtype."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from unified_ops.core.dtypes import DTYPES, DType
from unified_ops.core.shapes.checks import check
from unified_ops.importers.sizes import Tensor, is_tensor

_PARTS = {"complex64": "float32", "complex128": "float64"}


def dtype_of(value: Tensor | DType) -> DType:
    """The dtype of a tensor, or `value` itself if it is a dtype."""
    return value.dtype if is_tensor(value) else value  # type: ignore[return-value]


def _category(dtype: DType) -> int:
    return 0 if dtype == "bool" else 1 if dtype.is_integer else 3 if dtype.is_complex else 2


def promoted(first: DType, second: DType) -> DType:
    low, high = sorted((first, second), key=lambda each: (_category(each), each.bits))
    if high.is_complex and low == "float64":
        return DTYPES["complex128"]
    if low != high and _category(low) == _category(high) and low.bits == high.bits:
        return DTYPES["int16" if high.is_integer else "float32"]
    return high


def result_type(*operands: Tensor | float | Sequence[Tensor]) -> DType:
    """Promote dtypes as torch does.

    A number or a tensor with no dimensions counts only if its kind is higher than that of the other
    operands. The kinds are, from low to high: bool, integer, floating-point, complex.
    """
    items = [
        item for each in operands for item in (each if isinstance(each, list | tuple) else [each])
    ]
    numbers: dict[type, str] = {bool: "bool", int: "int64"}
    groups = (
        [x.dtype for x in items if is_tensor(x) and x.shape],
        [x.dtype for x in items if is_tensor(x) and not x.shape],
        [DTYPES[numbers.get(type(x), "float32")] for x in items if not is_tensor(x)],
    )
    return max((functools.reduce(promoted, group) for group in groups if group), key=_category)


def clamped(x: Tensor, low: Tensor | float | None, high: Tensor | float | None) -> DType:
    bounds = [each for each in (low, high) if each is not None]
    check(len(bounds) > 0, "at least one bound must be given")
    return result_type(x, *bounds)


def magnitude(x: Tensor) -> DType:
    return DTYPES[_PARTS.get(x.dtype, x.dtype)]


def angle(x: Tensor) -> DType:
    return DTYPES["float32"] if _category(x.dtype) < 2 else magnitude(x)


def polar(length: Tensor, phase: Tensor) -> DType:
    part = result_type(length, phase)
    wholes = {each: whole for whole, each in _PARTS.items()}
    check(
        part in wholes,
        f"the length and the angle must be float32 or float64, not {part}",
        error=TypeError,
    )
    return DTYPES[wholes[part]]


def group_quantized(dtype: DType | None) -> DType:
    """The dtype of the quantised result. Eight int4 values are packed into one int32."""
    known = dtype in (None, "int8", "int4")
    check(known, f"the dtype must be int8 or int4, not {dtype}", error=TypeError)
    return DTYPES["int32" if dtype == "int4" else "int8"]
