"""What the constants, helpers and methods in OpPlugin's expressions mean."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from unified_ops.core.dtypes import DTYPES, DType
from unified_ops.core.shapes.checks import broadcast_shapes, check

_DTYPE_NAMES = {
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "Float": "float32",
    "Double": "float64",
    "BFloat16": "bfloat16",
    "Bool": "bool",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
    "Float8_e4m3fn": "float8_e4m3fn",
    "Float8_e5m2": "float8_e5m2",
}
CONSTANTS: dict[str, Any] = {
    "true": True,
    "false": False,
    "True": True,
    "False": False,
    "nullptr": None,
    "nullopt": None,
    "Reduction::None": 0,
    "Reduction::Mean": 1,
    "Reduction::Sum": 2,
    **{f"k{name}": DTYPES[ours] for name, ours in _DTYPE_NAMES.items()},
    **{f"ScalarType::{name}": DTYPES[ours] for name, ours in _DTYPE_NAMES.items()},
}


def plain_name(name: str) -> str:
    """`name` without its C++ namespaces."""
    namespaces = ("", "at", "c10", "std", "torch", "native", "op_infer", "op_plugin", "at_npu")
    return "::".join(part for part in name.split("::") if part not in namespaces)


def is_tensor(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def shape_of(value: Any) -> tuple[Any, ...]:
    """A tensor stands for its own shape."""
    return tuple(value.shape if is_tensor(value) else value)


def dtype_of(value: Any) -> Any:
    return value.dtype if is_tensor(value) else value


def _reduced(tensor: Any, dims: Any, keep: bool) -> tuple[Any, ...]:
    shape = shape_of(tensor)
    rank, chosen = max(len(shape), 1), [dims] if isinstance(dims, int) else list(dims or ())
    for dim in chosen:
        check(
            -rank <= dim < rank,
            f"the dimension {dim} is out of range for {shape}",
            error=IndexError,
        )
    gone = {dim % rank for dim in chosen} or set(range(rank))
    return tuple(1 if i in gone else size for i, size in enumerate(shape) if keep or i not in gone)


def _category(dtype: DType) -> int:
    return 0 if dtype == "bool" else 1 if dtype.is_integer else 3 if dtype.is_complex else 2


def _promote(first: DType, second: DType) -> DType:
    low, high = sorted((first, second), key=lambda each: (_category(each), each.bits))
    if high.is_complex and low == "float64":
        return DTYPES["complex128"]
    if low != high and _category(low) == _category(high) and low.bits == high.bits:
        return DTYPES["int16" if high.is_integer else "float32"]
    return high


def _result_type(*operands: Any) -> DType:
    """As in torch: a number, or a tensor with no dimensions, counts only if its kind is higher."""
    items = [
        item for each in operands for item in (each if isinstance(each, list | tuple) else [each])
    ]
    numbers = {bool: "bool", int: "int64"}
    groups = (
        [x.dtype for x in items if is_tensor(x) and x.shape],
        [x.dtype for x in items if is_tensor(x) and not x.shape],
        [DTYPES[numbers.get(type(x), "float32")] for x in items if not is_tensor(x)],
    )
    return max((functools.reduce(_promote, group) for group in groups if group), key=_category)


def _rms_norm_sizes(x: Any, gamma: Any) -> tuple[tuple[Any, ...], ...]:
    leading = len(x.shape) - len(gamma.shape)
    check(leading >= 0, f"gamma's shape {gamma.shape} has more dimensions than {x.shape}")
    return x.shape, (*x.shape[:leading], *(1,) * len(gamma.shape))


def _broadcast(*operands: Any) -> tuple[Any, ...]:
    return broadcast_shapes(*(shape_of(each) for each in operands if each is not None))


def _sequence(items: Sequence[Any] = ()) -> tuple[Any, ...]:
    return (items,) if isinstance(items, int) else tuple(items)


def _same(value: Any) -> Any:
    return value


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(
        ("broadcast_ops_npu_output_size", "clamp_npu_output_size", "infer_size"), _broadcast
    ),
    **dict.fromkeys(("input_same_output_size", "array_to_small_vector"), shape_of),
    **dict.fromkeys(("reduce_ops_npu_output_size", "sum_npu_output_size"), _reduced),
    **dict.fromkeys(("SmallVector", "ArrayRef", "IntArrayRef", "vector", "array"), _sequence),
    **dict.fromkeys(("const_cast", "typeMetaToScalarType"), _same),
    "reduce_lastdim_output_size": lambda x: _reduced(x, -1, False),
    "rms_norm_npu_output_size": _rms_norm_sizes,
    "get_dimlist_for_tensor": lambda x: tuple(range(len(x.shape))),
    "result_type": _result_type,
    "promoteTypes": _promote,
    "isIntegralType": lambda dtype, with_bool=False: (
        dtype.is_integer or (with_bool and dtype == "bool")
    ),
    "isFloatingType": lambda dtype: dtype.is_floating,
    "isComplexType": lambda dtype: dtype.is_complex,
    "max": max,
    "min": min,
}

METHODS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("sizes", "sym_sizes"), shape_of),
    **dict.fromkeys(
        ("size", "sym_size"), lambda x, dim=None: len(x) if dim is None else x.shape[dim]
    ),
    **dict.fromkeys(("dim", "ndimension"), lambda x: len(x.shape)),
    **dict.fromkeys(("numel", "sym_numel"), lambda x: math.prod(x.shape)),
    **dict.fromkeys(("scalar_type", "dtype"), dtype_of),
    **dict.fromkeys(("has_value", "defined"), lambda x: x is not None),
    **dict.fromkeys(("value", "data", "c_str", "vec", "expect_int"), _same),
    "value_or": lambda x, other: other if x is None else x,
    "empty": lambda x: len(x) == 0,
    "toDouble": float,
    "toLong": int,
}
