"""The private storage formats of Ascend tensors, with their aclFormat numbers."""

from __future__ import annotations

from unified_ops.core.errors import OpValueError

FORMATS = {
    "NC1HWC0": 3,
    "FRACTAL_Z": 4,
    "NC1HWC0_C04": 12,
    "FRACTAL_NZ": 29,
    "NDC1HWC0": 32,
    "FRACTAL_Z_3D": 33,
    "FRACTAL_NZ_C0_16": 50,
    "FRACTAL_NZ_C0_32": 51,
    "FRACTAL_NZ_C0_2": 52,
    "FRACTAL_NZ_C0_4": 53,
    "FRACTAL_NZ_C0_8": 54,
}
_ND = 2


def format_number(given: str | int) -> int:
    """The number of a format, given its name or number. The plain format, ND, becomes 0."""
    if given in ("ND", _ND):
        return 0
    if isinstance(given, int) and given >= 0:
        return int(given)
    if given not in FORMATS:
        raise OpValueError(f"the format {given!r} must be a number or one of {', '.join(FORMATS)}")
    return FORMATS[str(given)]


def format_name(number: int) -> str:
    return next((name for name, each in FORMATS.items() if each == number), str(number or "ND"))
