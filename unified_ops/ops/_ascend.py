"""What the built-in ops' ACLNN kernels have in common."""

import re
from collections.abc import Generator

import unified_ops as uo
from unified_ops.typing import Calls, Device, Operand, Parameters

ACLNN_FLOATS = ("float32", "float16", "bfloat16")


def a2_or_later(device: Device) -> bool:
    """The limits in these kernels are those of Atlas A2 and A3. Older chips have narrower ones."""
    return not re.fullmatch(r"Ascend(310.*|910(Pro|Premium)?[AB]?)", device.soc or "")


def ascend_950_or_later(device: Device) -> bool:
    """Early releases of CANN call the Ascend 950 an Ascend910_95."""
    return re.match(r"Ascend(9[5-9]\d|910_95)", device.soc or "") is not None


def cast(tensor: Operand, dtype: str) -> Generator[tuple[str, Parameters], None, Operand]:
    """For `yield from`: `tensor` in `dtype`, through aclnnCast where it has another."""
    if tensor.dtype == dtype:
        return tensor
    converted = uo.Aclnn.scratch(tensor.shape, dtype)
    yield "aclnnCast", (tensor, converted.dtype, converted)
    return converted


def stand_in(result: Operand, dtype: str) -> Operand:
    """Where an operator that writes only `dtype` can put `result`. `deliver` completes it."""
    return result if result.dtype == dtype else uo.Aclnn.scratch(result.shape, dtype)


def deliver(written: Operand, result: Operand) -> Calls:
    """For `yield from`: convert what was written to a `stand_in` into the result itself."""
    if written is not result:
        yield "aclnnCast", (written, result.dtype, result)


def as_rows(tensor: Operand) -> Operand:
    """`tensor` as a matrix that keeps its last dimension."""
    return uo.Aclnn.view(tensor, (tensor.numel // tensor.shape[-1], tensor.shape[-1]))


def check_copies(choices: Operand, permuted: Operand | None = None) -> None:
    """Decline what the MoE operators cannot do with `choices` [N, K], and their `permuted` rows."""
    uo.Aclnn.require(choices.shape[1] <= 512, "ACLNN takes at most 512 experts for each token")
    uo.Aclnn.require(choices.numel < 2**24 - 1, "ACLNN takes fewer than 16777215 copies")
    uo.Aclnn.require(
        permuted is None or permuted.shape[0] == choices.numel,
        "ACLNN needs exactly one row for each copy of a token",
    )


def with_a_dimension(tensor: Operand) -> Operand:
    """`tensor`, for an operator that takes no scalar."""
    return uo.Aclnn.view(tensor, tensor.shape or (1,))
