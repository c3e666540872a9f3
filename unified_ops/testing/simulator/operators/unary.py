"""Elementwise functions of one tensor."""

from __future__ import annotations

import math

import numpy as np

from unified_ops.testing.simulator.operators._elementwise import Gives, elementwise
from unified_ops.testing.simulator.operators._rules import (
    COMPLEX,
    F3,
    FLOATS,
    INDICES,
    INTEGERS,
    NUMBERS,
    REAL,
    Value,
    are_like,
    builtin,
    has_dtype,
)

_erf = np.vectorize(math.erf, otypes=[np.float64])
_WITH_INT64 = (*FLOATS, "int64", "bool")

# Each row has the name, the formula, the dtypes, and the first parameter of the in-place form.
_TO_FLOATS = (
    ("Erf", _erf, _WITH_INT64, "T selfRef"),
    ("Exp", np.exp, (*_WITH_INT64, *COMPLEX), "T selfRef"),
    ("Expm1", np.expm1, (*F3, "int64", "bool"), "T selfRef"),
    ("Log", np.log, REAL, "T selfRef"),
    ("Log10", np.log10, REAL, "T selfRef"),
    ("Log1p", np.log1p, REAL, "T selfRef"),
    ("Reciprocal", np.reciprocal, NUMBERS, "CT selfRef"),
    ("Rsqrt", lambda x: 1 / np.sqrt(x), NUMBERS, "T selfRef"),
    ("Sin", np.sin, NUMBERS, "T selfRef"),
    ("Sqrt", np.sqrt, NUMBERS, "T self"),
    ("Tan", np.tan, NUMBERS, "CT selfRef"),
    ("Tanh", np.tanh, (*F3, *INTEGERS, "bool"), "T selfRef"),
)
_TO_THE_SAME = (
    ("BitwiseNot", np.invert, (*INTEGERS, "bool"), None),
    ("Ceil", np.ceil, FLOATS, "T selfRef"),
    (
        "Floor",
        lambda x: np.floor(x) if x.dtype.kind == "f" else x,
        (*FLOATS, *INTEGERS),
        "T selfRef",
    ),
    ("Neg", np.negative, (*FLOATS, "int8", *INDICES, *COMPLEX), "T selfRef"),
    ("Round", np.round, (*FLOATS, *INDICES), "CT selfRef"),
    ("Square", np.square, NUMBERS, None),
    ("Trunc", np.trunc, F3, "T selfRef"),
)
_TO_BOOLS = (
    ("IsFinite", np.isfinite, REAL, None),
    ("IsNegInf", np.isneginf, REAL, None),
    ("IsPosInf", np.isposinf, REAL, None),
    ("LogicalNot", np.logical_not, REAL, "T selfRef"),
    ("Signbit", np.signbit, REAL, None),
)
_TABLES: dict[Gives, Value] = {"float": _TO_FLOATS, "promoted": _TO_THE_SAME, "bool": _TO_BOOLS}

regular = [
    operator
    for gives, rows in _TABLES.items()
    for name, formula, dtypes, ref in rows
    for operator in elementwise(name, "CT self", formula, dtypes, gives=gives, ref=ref)
]
irregular = [
    *elementwise("Cos", "CT input", np.cos, NUMBERS, gives="float", ref="T inputRef"),
    *elementwise(
        "Log2", "CT self", np.log2, NUMBERS, gives="float", out="CT out", ref="CT selfRef"
    ),
    *elementwise("IsInf", "CT x", np.isinf, FLOATS, gives="bool", out="CT out"),
    *elementwise(
        "RoundDecimals", "CT self, int64_t decimals", np.round, (*FLOATS, *INDICES), ref="T selfRef"
    ),
    *elementwise(
        "NanToNum",
        "CT self, float nan, float posinf, float neginf",
        lambda x, nan, high, low: np.nan_to_num(x, nan=nan, posinf=high, neginf=low),
        REAL,
        ref="T selfRef",
    ),
    *elementwise(
        "TanhBackward",
        "CT gradOutput, CT output",
        lambda grad, y: grad * (1 - y * y),
        FLOATS,
        out="T gradInput",
    ),
]


@builtin("aclnnAbs", "CT self, T out!", empty=True, aliases=True)
def absolute(x: Value, out: Value) -> None:
    out[...] = np.abs(x)


@absolute.limits
def _(x: Value, out: Value) -> None:
    has_dtype(REAL, self=x)
    are_like(x, out=out)


@builtin("aclnnSign", "CT self, T result!", empty=True, aliases=True)
def sign(x: Value, result: Value) -> None:
    if np.iscomplexobj(x):
        result[...] = np.where(x == 0, 0, x / np.abs(x))
    else:
        result[...] = (x > 0).astype(np.int8) - (x < 0)


@sign.limits
def _(x: Value, result: Value) -> None:
    has_dtype((*F3, "float64", *INDICES, "bool", *COMPLEX), self=x)
    are_like(x, result=result)
