"""Type promotion. For kinds that the standard does not mix, the dtype of the higher kind wins."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

from unified_ops.core.dtypes import DTYPES, DType
from unified_ops.core.errors import OpTypeError

BOOL, INT64, FLOAT32, FLOAT64 = (DTYPES[name] for name in ("bool", "int64", "float32", "float64"))
# The dtype that a Python number has when nothing else decides it.
DEFAULTS: dict[type, DType] = {bool: BOOL, int: INT64, float: FLOAT32, complex: DTYPES["complex64"]}


def kind(dtype: DType) -> int:
    return 0 if dtype is BOOL else 1 if dtype.is_integer else 3 if dtype.is_complex else 2


def is_narrow_float(dtype: DType) -> bool:
    """Whether `dtype` is a float that NumPy may lack. Its constants are made in float32."""
    return kind(dtype) == 2 and dtype.bits < 32


@functools.cache
def promote(first: DType, second: DType) -> DType:
    """The dtype that holds both."""
    if first is second:
        return first
    narrow, wide = sorted((first, second), key=lambda each: (kind(each), each.bits))
    if narrow.is_integer and narrow[0] != wide[0] and wide.is_integer:
        signed, unsigned = sorted((narrow, wide))
        if unsigned.bits == 64:
            raise OpTypeError(f"no dtype holds both {first} and {second}")
        return DTYPES[f"int{max(signed.bits, 2 * unsigned.bits)}"]
    if narrow is FLOAT64 and wide.is_complex:
        return DTYPES["complex128"]
    return FLOAT32 if narrow.is_half and wide.is_half else wide


def with_number(dtype: DType, python_type: type) -> DType:
    """The dtype of a result of an array and a Python number."""
    default = DEFAULTS[python_type]
    return promote(dtype, default) if kind(default) > kind(dtype) else dtype


@functools.lru_cache(maxsize=1024)
def result(types: tuple[Any, ...]) -> DType:
    """The dtype of a result of arrays of these dtypes, and numbers of these Python types."""
    dtype = functools.reduce(promote, (each for each in types if isinstance(each, DType)), BOOL)
    return functools.reduce(with_number, (each for each in types if isinstance(each, type)), dtype)


class Limits(NamedTuple):
    """What `finfo` and `iinfo` give."""

    bits: int
    max: float
    min: float
    eps: float = 0
    smallest_normal: float = 0
    dtype: Any = None


# The bits after the point, and the largest exponent.
_FORMATS = {"float16": (10, 15), "bfloat16": (7, 127), "float32": (23, 127), "float64": (52, 1023)}


@functools.cache
def limits(dtype: DType) -> Limits:
    if dtype.is_integer:
        lowest = 0 if dtype.startswith("u") else -(1 << dtype.bits - 1)
        return Limits(dtype.bits, lowest + (1 << dtype.bits) - 1, lowest)
    if dtype not in _FORMATS:
        raise OpTypeError(f"xp.finfo and xp.iinfo do not support {dtype}")
    digits, exponent = _FORMATS[dtype]
    largest = math.ldexp(2 - 2.0**-digits, exponent)
    return Limits(dtype.bits, largest, -largest, 2.0**-digits, 2.0 ** (1 - exponent))


def holds(dtype: DType, value: object) -> bool:
    """False for a Python int beyond the range of an integer dtype."""
    if type(value) is not int or not dtype.is_integer:
        return True
    return limits(dtype).min <= value <= limits(dtype).max
