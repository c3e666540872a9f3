"""The element types, with the codes that the C ABI gives them."""

from __future__ import annotations

from unified_ops.core.errors import OpTypeError

_SIGNED, _UNSIGNED, _FLOAT, _BFLOAT, _COMPLEX = range(1, 6)


class DType(str):
    """An element type. It equals its name, so `x.dtype == "float32"` works."""

    code: int

    @property
    def name(self) -> str:
        return str(self)

    @property
    def bits(self) -> int:
        return self.code & 0xFF

    @property
    def is_floating(self) -> bool:
        """float16, bfloat16, float32 or float64: the types that have arithmetic and gradients."""
        return self.code >> 8 in (_FLOAT, _BFLOAT)

    @property
    def is_half(self) -> bool:
        return self.is_floating and self.bits == 16

    @property
    def is_integer(self) -> bool:
        return self.code >> 8 in (_SIGNED, _UNSIGNED)

    @property
    def is_complex(self) -> bool:
        return self.code >> 8 == _COMPLEX

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, ...]:
        return dtype, (self.name,)


def _define(name: str, code: int) -> DType:
    defined = DType(name)
    defined.code = code
    return defined


DTYPES: dict[str, DType] = {
    name: _define(name, code)
    for name, code in {
        "int4": 0x0104,
        "int8": 0x0108,
        "int16": 0x0110,
        "int32": 0x0120,
        "int64": 0x0140,
        "uint8": 0x0208,
        "uint16": 0x0210,
        "uint32": 0x0220,
        "uint64": 0x0240,
        "float16": 0x0310,
        "float32": 0x0320,
        "float64": 0x0340,
        "bfloat16": 0x0410,
        "complex64": 0x0540,
        "complex128": 0x0580,
        "bool": 0x0608,
        "float8_e4m3fn": 0x0708,
        "float8_e5m2": 0x0808,
        "float8_e8m0": 0x0908,
        "hifloat8": 0x0A08,
        "float4_e2m1": 0x0B04,
        "float4_e1m2": 0x0C04,
    }.items()
}
FLOATS = tuple(DTYPES[name] for name in ("float32", "float16", "bfloat16", "float64"))
_BY_CODE = {each.code: each for each in DTYPES.values()}
# The number that represents a dtype in an `int` argument. It is torch's number, if torch has the
# dtype.
NUMBERS: dict[str, int] = {
    "uint8": 0,
    "int8": 1,
    "int16": 2,
    "int32": 3,
    "int64": 4,
    "float16": 5,
    "float32": 6,
    "float64": 7,
    "complex64": 9,
    "complex128": 10,
    "bool": 11,
    "bfloat16": 15,
    "float8_e5m2": 23,
    "float8_e4m3fn": 24,
    "uint16": 27,
    "uint32": 28,
    "uint64": 29,
    "float8_e8m0": 44,
    # torch_npu adds 256 to ACL's numbers.
    "int4": 285,
    "hifloat8": 290,
    "float4_e2m1": 296,
    "float4_e1m2": 297,
}
_BY_NUMBER = {number: name for name, number in NUMBERS.items()}
_BY_NUMBER.update({291: "float8_e5m2", 292: "float8_e4m3fn", 293: "float8_e8m0"})


def dtype(name: object) -> DType:
    """The dtype of that name, or of that number in `NUMBERS`."""
    if type(name) is int:
        name = _BY_NUMBER.get(name, name)
    if isinstance(name, str) and name in DTYPES:
        return DTYPES[name]
    raise OpTypeError(f"{name!r} is not a dtype. Use one of: {', '.join(DTYPES)}")


def from_code(code: int) -> DType:
    """The dtype whose UoDType code in the C ABI is `code`."""
    if code not in _BY_CODE:
        raise OpTypeError(f"{code:#06x} is not the code of a dtype")
    return _BY_CODE[code]
