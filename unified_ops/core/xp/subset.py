"""The names that every adapter's `xp` has: a subset of the array API standard, and three more."""

from collections.abc import Callable, Mapping
from typing import Any

from unified_ops.core.dtypes import DType

DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8"),
    *("float16", "bfloat16", "float32", "float64"),
)
CONSTANTS = ("e", "inf", "nan", "pi")
FUNCTIONS = {
    "Creation": (
        *("arange", "asarray", "full", "full_like", "ones", "ones_like", "tril", "triu"),
        *("random_uniform", "zeros", "zeros_like"),
    ),
    "Data types": ("astype", "finfo", "iinfo", "isdtype"),
    "Element-wise": (
        *("abs", "ceil", "clip", "cos", "erf", "exp", "expm1", "floor", "isfinite", "isinf"),
        *("isnan", "log", "log1p", "logical_and", "logical_not", "logical_or", "maximum"),
        *("minimum", "pow", "round", "sign", "sin", "sqrt", "square", "tanh", "where"),
    ),
    "Reductions": ("all", "any", "argmax", "cumulative_sum", "max", "mean", "min", "sum"),
    "Linear algebra": ("matmul", "matrix_transpose"),
    "Manipulation": (
        *("broadcast_to", "concat", "expand_dims", "flip", "moveaxis", "permute_dims"),
        *("repeat", "reshape", "squeeze", "stack"),
    ),
    "Sorting and indexing": ("argsort", "nonzero", "scatter", "sort", "take", "take_along_axis"),
}

_KINDS: dict[str, Callable[[DType], bool]] = {
    "bool": lambda dtype: dtype == "bool",
    "signed integer": lambda dtype: dtype.startswith("int"),
    "unsigned integer": lambda dtype: dtype.startswith("uint"),
    "integral": lambda dtype: dtype.is_integer,
    "real floating": lambda dtype: dtype.is_floating,
    "complex floating": lambda dtype: dtype.is_complex,
    "numeric": lambda dtype: dtype != "bool",
}


def function_names() -> list[str]:
    return [name for group in FUNCTIONS.values() for name in group]


def is_kind(ours: Mapping[Any, DType], dtype: Any, kind: Any) -> bool:
    """`xp.isdtype`, for a framework whose dtypes `ours` translates."""
    if isinstance(kind, tuple):
        return any(is_kind(ours, dtype, each) for each in kind)
    return _KINDS[kind](ours[dtype]) if isinstance(kind, str) else dtype == kind
