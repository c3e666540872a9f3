"""torch_npu's schemas give a dtype as an int: torch's number for it, or 256 more than ACL's."""

from collections.abc import Collection

import unified_ops as uo
from unified_ops.typing import Operand, TensorSpec

ACL_NUMBERS = {
    "float32": 0,
    "float16": 1,
    "int8": 2,
    "int32": 3,
    "bfloat16": 27,
    "int4": 29,
    "float8_e5m2": 35,
    "float8_e4m3fn": 36,
    "float8_e8m0": 37,
    "float4_e2m1": 40,
    "float4_e1m2": 41,
}
_NAMES = {
    1: "int8",
    3: "int32",
    5: "float16",
    6: "float32",
    15: "bfloat16",
    16: "quint4x2",
    23: "float8_e5m2",
    24: "float8_e4m3fn",
    44: "float8_e8m0",
    **{256 + number: name for name, number in ACL_NUMBERS.items()},
}
FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
FLOAT4 = ("float4_e2m1", "float4_e1m2")


def named(allowed: Collection[str], default: str, **option: int | None) -> str:
    """The dtype that one option stands for."""
    ((name, number),) = option.items()
    if number is None:
        return default
    message = f"'{name}' is {_NAMES.get(number, number)}, but must be {' or '.join(allowed)}"
    uo.check(_NAMES.get(number) in allowed, message, error=TypeError)
    return _NAMES[number]


def held(allowed: Collection[str], tensor: TensorSpec | None, **option: int | None) -> str | None:
    """The dtype of what `tensor` holds: its own, or the one that an option gives to its bytes."""
    ((name, number),) = option.items()
    if tensor is None:
        uo.check(number is None, f"'{name}' is {number}, but the tensor that it describes is None")
        return None
    dtype = named(allowed, tensor.dtype, **option)
    message = f"'{name}' is {dtype}, which describes a tensor of bytes, not {tensor}"
    uo.check(dtype == tensor.dtype or tensor.dtype.bits == 8, message, error=TypeError)
    return dtype


def relabelled(tensor: Operand | None, number: int | None) -> Operand | None:
    """`tensor` as ACLNN must see it, where an option gives another dtype to its bytes."""
    if tensor is None or number is None or _NAMES[number] == tensor.dtype:
        return tensor
    return uo.Aclnn.relabel(tensor, _NAMES[number], strided=True)
