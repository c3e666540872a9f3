"""Comparisons, logic, and choosing by a condition."""

from __future__ import annotations

import numpy as np

from unified_ops.testing.simulator.operators._elementwise import elementwise
from unified_ops.testing.simulator.operators._rules import (
    NUMBERS,
    REAL,
    Value,
    composite,
    has_dtype,
    has_shape,
)

_ORDERS = (
    ("Eq", np.equal, NUMBERS),
    ("Ne", np.not_equal, NUMBERS),
    ("Lt", np.less, REAL),
    ("Le", np.less_equal, REAL),
    ("Gt", np.greater, REAL),
    ("Ge", np.greater_equal, REAL),
)
_TENSORS = "CT self, CT other"

orders = [
    operator
    for name, formula, dtypes in _ORDERS
    for form, inputs in (("Tensor", _TENSORS), ("Scalar", "CT self, CS other"))
    for operator in elementwise(name + form, inputs, formula, dtypes, gives="bool")
]
logic = [
    *elementwise("LogicalAnd", _TENSORS, np.logical_and, NUMBERS, gives="bool", ref="T selfRef"),
    *elementwise("LogicalOr", _TENSORS, np.logical_or, NUMBERS, gives="bool", ref="T selfRef"),
    *elementwise("LogicalXor", _TENSORS, np.logical_xor, NUMBERS, gives="bool"),
    *elementwise(
        "IsClose",
        f"{_TENSORS}, double rtol, double atol, bool equalNan",
        np.isclose,
        REAL,
        gives="bool",
    ),
    *elementwise("SWhere", f"CT condition, {_TENSORS}", np.where, NUMBERS),
]


@composite("aclnnEqual", f"{_TENSORS}, T out!")
def all_equal(x: Value, y: Value, out: Value) -> None:
    out[...] = np.array_equal(x, y)


@all_equal.limits
def _(x: Value, y: Value, out: Value) -> None:
    has_dtype(REAL, self=x, other=y)
    has_dtype("bool", out=out)
    has_shape((1,), out=out)
