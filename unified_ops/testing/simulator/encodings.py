"""ACL's dtypes, and the conversion between their bits and values that NumPy can compute with."""

from __future__ import annotations

import functools

import numpy as np

ACL_DTYPES = {
    0: "float32",
    1: "float16",
    2: "int8",
    3: "int32",
    4: "uint8",
    6: "int16",
    7: "uint16",
    8: "uint32",
    9: "int64",
    10: "uint64",
    11: "float64",
    12: "bool",
    16: "complex64",
    17: "complex128",
    27: "bfloat16",
    29: "int4",
    34: "hifloat8",
    35: "float8_e5m2",
    36: "float8_e4m3fn",
    37: "float8_e8m0",
    40: "float4_e2m1",
    41: "float4_e1m2",
}
NIBBLES = ("int4", "float4_e2m1", "float4_e1m2")


def _minifloat(exponent_bits: int, mantissa_bits: int, bias: int) -> np.ndarray:
    """The value of each code of a signed format with subnormals."""
    exponent, mantissa = np.divmod(
        np.arange(1 << (exponent_bits + mantissa_bits)), 1 << mantissa_bits
    )
    significand = (exponent > 0) + mantissa / (1 << mantissa_bits)
    magnitude = significand * 2.0 ** (np.maximum(exponent, 1) - bias)
    return np.concatenate([magnitude, -magnitude]).astype(np.float32)


_E4M3 = _minifloat(4, 3, bias=7)
_E4M3[[0x7F, 0xFF]] = np.nan
_TABLES = {
    "float8_e4m3fn": _E4M3,
    "float8_e5m2": (np.arange(256, dtype=np.uint16) << 8).view(np.float16).astype(np.float32),
    "float8_e8m0": np.append(2.0 ** np.arange(-127, 128), np.nan).astype(np.float32),
    "float4_e2m1": _minifloat(2, 1, bias=1),
    "float4_e1m2": _minifloat(1, 2, bias=1),
}


@functools.cache
def storage_type(dtype: str) -> np.dtype:
    """The NumPy type of one element's bits. A four-bit element takes a byte of its own here."""
    if dtype == "bfloat16":
        return np.dtype(np.uint16)
    if dtype in _TABLES or dtype in ("int4", "hifloat8", "bool"):
        return np.dtype(np.uint8)
    return np.dtype(dtype)


@functools.cache
def bits_of(dtype: str) -> int:
    return 4 if dtype in NIBBLES else 8 * storage_type(dtype).itemsize


def decode(bits: np.ndarray, dtype: str) -> np.ndarray:
    """A new array of the values. Narrow floats become float32; hifloat8 stays as its bytes."""
    if dtype == "bfloat16":
        values = (bits.astype(np.uint32) << np.uint32(16)).view(np.float32)
    elif dtype == "float16":
        values = bits.astype(np.float32)
    elif dtype == "int4":
        values = (bits.astype(np.int8) ^ np.int8(8)) - np.int8(8)
    elif dtype == "bool":
        values = bits != 0
    else:
        values = _TABLES[dtype][bits] if dtype in _TABLES else bits
    return np.array(values, order="C")


def encode(values: np.ndarray, dtype: str) -> np.ndarray:
    """The bits of `values`, rounded to nearest with ties to even."""
    if dtype == "bfloat16":
        wide = values.astype(np.float32).view(np.uint32).astype(np.int64)
        nearest = (wide + 0x7FFF + ((wide >> 16) & 1)) >> 16
        return np.where(np.isnan(values), (wide >> 16) | 0x40, nearest).astype(np.uint16)
    if dtype in _TABLES:
        return _nearest_code(values, _TABLES[dtype])
    if dtype == "int4":
        return values.astype(np.uint8) & np.uint8(15)
    return values.astype(bool if dtype == "bool" else dtype).view(storage_type(dtype))


def rounded(values: np.ndarray, dtype: str) -> np.ndarray:
    """`values` as a tensor of `dtype` would hold them."""
    return decode(encode(values, dtype), dtype)


def _nearest_code(values: np.ndarray, table: np.ndarray) -> np.ndarray:
    """The code of the nearest finite value in `table`. NaN becomes code 0 if `table` has no NaN."""
    finite = np.flatnonzero(np.isfinite(table))
    codes = finite[np.lexsort((~np.signbit(table[finite]), table[finite]))]
    above = np.clip(np.searchsorted(table[codes], values), 1, len(codes) - 1)
    low, high = codes[above - 1], codes[above]
    middle = (table[low].astype(np.float64) + table[high]) / 2
    nearest = np.where((values > middle) | ((values == middle) & (high % 2 == 0)), high, low)
    if np.signbit(table[len(table) // 2]):
        zero = np.where(np.signbit(values), len(table) // 2, 0)
        nearest = np.where(table[nearest] == 0, zero, nearest)
    return np.where(np.isnan(values), np.argmax(np.isnan(table)), nearest).astype(np.uint8)
