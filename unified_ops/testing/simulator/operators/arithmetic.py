"""Elementwise arithmetic of several tensors, or of a tensor and numbers."""

from __future__ import annotations

import numpy as np

from unified_ops.testing.simulator.declaration import require
from unified_ops.testing.simulator.operators._elementwise import elementwise
from unified_ops.testing.simulator.operators._rules import (
    F3,
    FLOATS,
    INDICES,
    INTEGERS,
    NUMBERS,
    REAL,
    Value,
)

_TENSORS, _SCALAR = "CT self, CT other", "CT self, CS other"
_REF, _CONST_REF = "T selfRef", "CT selfRef"
_BITS = (*INTEGERS, "bool")
_NO_INT16 = (*FLOATS, "int8", "uint8", *INDICES)


def _add(x: Value, y: Value, alpha: Value) -> Value:
    return x + alpha * y


def _subtract(x: Value, y: Value, alpha: Value) -> Value:
    return x - alpha * y


def _subtract_from(x: Value, y: Value, alpha: Value) -> Value:
    return y - alpha * x


def _divide(x: Value, y: Value, mode: int) -> Value:
    """`mode` is 0 for no rounding, 1 for towards zero and 2 for down."""
    require(mode in (0, 1, 2), f"mode is {mode}, but must be 0, 1 or 2")
    if mode == 1:
        return np.trunc(x / y) if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y
    return x // y if mode else x / y


def _power(x: Value, y: Value) -> Value:
    if x.dtype.kind in "fc":
        return x**y
    return np.where((y >= 0) | (np.abs(x) == 1), x ** np.abs(y), 0)


def _lerp(start: Value, end: Value, weight: Value) -> Value:
    return start + weight * (end - start)


def _clamp(x: Value, low: Value, high: Value) -> Value:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


sums = [
    *elementwise("Add", f"{_TENSORS}, CS alpha", _add, NUMBERS, ref=_CONST_REF, workspace=512),
    *elementwise("Adds", f"{_SCALAR}, CS alpha", _add, NUMBERS, ref=_CONST_REF),
    *elementwise("AddV3", "CS self, CT other, CS alpha", _add, NUMBERS),
    *elementwise("Sub", f"{_TENSORS}, CS alpha", _subtract, NUMBERS, ref=_REF),
    *elementwise("Subs", f"{_SCALAR}, CS alpha", _subtract, NUMBERS, ref=_REF),
    *elementwise("Rsub", f"{_TENSORS}, CS alpha", _subtract_from, NUMBERS),
    *elementwise("Rsubs", f"{_SCALAR}, CS alpha", _subtract_from, NUMBERS),
    *elementwise("Lerp", "CT self, CT end, CT weight", _lerp, F3, ref=_REF),
    *elementwise("Lerps", "CT self, CT end, CS weight", _lerp, F3, ref=_REF),
]
products = [
    *elementwise("Mul", _TENSORS, np.multiply, NUMBERS, ref=_REF),
    *elementwise("Muls", _SCALAR, np.multiply, NUMBERS, ref=_REF),
    *elementwise("PowTensorTensor", "CT self, CT exponent", _power, NUMBERS, ref="CT self"),
    *elementwise(
        "PowTensorScalar", "CT self, CS exponent", _power, NUMBERS, out="CT out", ref="CT self"
    ),
    *elementwise("PowScalarTensor", "CS self, CT exponent", _power, NUMBERS, out="CT out"),
    *elementwise(
        "Addcmul",
        "CT self, CT tensor1, CT tensor2, CS value",
        lambda x, a, b, value: x + value * a * b,
        _NO_INT16,
        ref=_CONST_REF,
    ),
    *elementwise(
        "Addcdiv",
        "CT self, CT tensor1, CT tensor2, CS value",
        lambda x, a, b, value: x + value * a / b,
        (*FLOATS, "int64"),
        out="CT out",
        ref=_CONST_REF,
    ),
]
quotients = [
    *elementwise("Div", _TENSORS, np.divide, NUMBERS, gives="float", ref=_REF),
    *elementwise("Divs", _SCALAR, np.divide, NUMBERS, gives="float", ref=_REF),
    *elementwise("DivMod", f"{_TENSORS}, int mode", _divide, NUMBERS, ref=_REF),
    *elementwise("DivMods", f"{_SCALAR}, int mode", _divide, NUMBERS, ref=_REF),
    *elementwise("FloorDivide", _TENSORS, np.floor_divide, REAL, ref=_REF),
    *elementwise("FloorDivides", _SCALAR, np.floor_divide, REAL, ref=_REF),
    *elementwise("FmodTensor", _TENSORS, np.fmod, _NO_INT16, ref=_REF),
    *elementwise("FmodScalar", _SCALAR, np.fmod, _NO_INT16, ref=_REF),
    *elementwise("RemainderTensorTensor", _TENSORS, np.remainder, (*FLOATS, *INDICES), ref=_REF),
    *elementwise("RemainderTensorScalar", _SCALAR, np.remainder, (*FLOATS, *INDICES), ref=_REF),
    *elementwise("RemainderScalarTensor", "CS self, CT other", np.remainder, (*FLOATS, *INDICES)),
    *elementwise("Atan2", _TENSORS, np.arctan2, REAL, gives="float"),
]
bounds = [
    *elementwise("Maximum", _TENSORS, np.maximum, REAL),
    *elementwise("Minimum", _TENSORS, np.minimum, REAL),
    *elementwise("Clamp", "CT self, CS clipValueMin?, CS clipValueMax?", _clamp, REAL),
    *elementwise("ClampTensor", "CT self, CT clipValueMin?, CT clipValueMax?", _clamp, REAL),
    *elementwise("ClampMin", "CT self, CS clipValueMin", np.maximum, REAL),
    *elementwise("ClampMinTensor", "CT self, CT clipValueMin", np.maximum, REAL, ref=_REF),
    *elementwise("ClampMax", "CT self, CS clipValueMax", np.minimum, REAL, ref=_CONST_REF),
    *elementwise("ClampMaxTensor", "CT self, CT max", np.minimum, REAL, ref=_REF),
]
bitwise = [
    *elementwise("BitwiseAndTensor", _TENSORS, np.bitwise_and, _BITS, ref=_CONST_REF),
    *elementwise("BitwiseAndScalar", _SCALAR, np.bitwise_and, _BITS, ref=_CONST_REF),
    *elementwise("BitwiseOrTensor", _TENSORS, np.bitwise_or, _BITS, ref=_REF),
    *elementwise("BitwiseOrScalar", _SCALAR, np.bitwise_or, _BITS, ref=_REF),
    *elementwise("BitwiseXorTensor", _TENSORS, np.bitwise_xor, _BITS, ref=_REF),
    *elementwise("BitwiseXorScalar", _SCALAR, np.bitwise_xor, _BITS, ref=_REF),
    *elementwise("LeftShift", "CT self, CT shiftBits", np.left_shift, INTEGERS),
    *elementwise("LeftShifts", "CT self, CS shiftBits", np.left_shift, INTEGERS),
    *elementwise("RightShift", "CT input, CT shiftBits", np.right_shift, INTEGERS),
]
