"""Steps that the ACLNN kernels of `attention`, `varlen_attention` and `merge_attention` share."""

from collections.abc import Generator, Sequence
from typing import NamedTuple, TypeVar

import unified_ops as uo
from unified_ops.typing import Calls, Device, Operand, Parameters, TensorSpec

from ._maths import UNLIMITED, limits
from ._shared import BAND, CAUSAL_FROM_THE_END, FULL, NO_WINDOW, causal_mask

T = TypeVar("T")
# For `yield from`: some calls of ACLNN, and then a value.
Steps = Generator[tuple[str, Parameters], None, T]

# The functions that `joined` and its callers use.
ARITHMETIC = tuple(
    f"aclnn{name}" for name in ("Maximum", "ClampMin", "Sub", "Exp", "Add", "Log", "Div", "Mul")
)
LOWEST = -3.4028234663852886e38  # Of float32.
USUAL_PRECISION = 0  # A value of innerPrecise.
_REPEATS = 8  # ACLNN stores each statistic this many times.

require, scalar, scratch, view = uo.Aclnn.require, uo.Aclnn.scalar, uo.Aclnn.scratch, uo.Aclnn.view


def check_limits(device: Device, q: TensorSpec, v: TensorSpec, tokens: int) -> None:
    """Decline the sizes that FlashAttentionScore does not take, in the batched or packed layout."""
    width, value_width = q.shape[-1], v.shape[-1]
    require(
        value_width <= width <= 768,
        "ACLNN takes a width of at most 768, and no wider values than keys",
    )
    require(
        device.cann >= "8.5" or value_width == width <= 512,
        "before CANN 8.5, ACLNN is known to take only one width, of at most 512",
    )
    require(q.shape[1] <= 256, "ACLNN takes at most 256 heads")
    require(tokens <= 10**6, "ACLNN takes at most a million tokens")


class Masking(NamedTuple):
    """ACLNN's attenMask, sparseMode, preTokens and nextTokens."""

    mask: Operand | None
    mode: int
    before: int = NO_WINDOW
    after: int = NO_WINDOW


def needed_limits(causal: bool, window: Sequence[int], queries: int, keys: int) -> tuple[int, int]:
    """The limits to the left and to the right, with -1 for one that hides nothing."""
    left, right = limits(causal, window)
    return left if left < keys - 1 else -1, right if right < queries - 1 else -1


def fixed_masking(left: int, right: int) -> Masking:
    """The modes that skip the blocks which they hide. Every query must have a key of its own."""
    if (left, right) == UNLIMITED:
        return Masking(None, FULL)
    if (left, right) == (-1, 0):
        return Masking(causal_mask(), CAUSAL_FROM_THE_END)
    return Masking(causal_mask(), BAND, *(NO_WINDOW if n < 0 else n for n in (left, right)))


def room_for_statistics(lse: Operand) -> list[Operand]:
    """Where ACLNN keeps the maximum and the sum of each softmax."""
    return [scratch((*lse.shape, _REPEATS), "float32") for _ in range(2)]


def lse_from(statistics: Sequence[Operand], lse: Operand) -> Calls:
    """Write maximum + log(sum) to `lse`."""
    peak, total = (view(each, (lse.numel,), strides=(_REPEATS,)) for each in statistics)
    logarithm = yield from computed("Log", total, total)
    yield "aclnnAdd", (peak, logarithm, scalar(1), view(lse, (lse.numel,)))


def statistics_from(lse: Operand) -> Steps[list[Operand]]:
    """A maximum and a sum for the backward. Its weights are exp(score - maximum) / sum."""
    peak, total = room_for_statistics(lse)
    yield "aclnnInplaceCopy", (peak, view(lse, (*lse.shape, 1)))
    yield "aclnnInplaceFillScalar", (total, scalar(1.0))
    return [peak, total]


def computed(name: str, like: Operand, *parameters: object) -> Steps[Operand]:
    """The result of the function `aclnn<name>`, in float32 and with the shape of `like`."""
    result = scratch(like.shape, "float32")
    yield f"aclnn{name}", (*parameters, result)
    return result


def joined(lse_a: Operand, lse_b: Operand, lse: Operand) -> Steps[tuple[list[Operand], Operand]]:
    """Write the `lse` of two sets of keys together. Gives each set's weight, and their total."""
    peak = yield from computed("Maximum", lse, lse_a, lse_b)
    # If neither set has a key, this makes both weights 0. Otherwise their total is at least 1.
    shift = yield from computed("ClampMin", lse, peak, scalar(LOWEST))
    weights = []
    for side in (lse_a, lse_b):
        below = yield from computed("Sub", lse, side, shift, scalar(1))
        weights.append((yield from computed("Exp", lse, below)))
    total = yield from computed("Add", lse, *weights, scalar(1))
    yield "aclnnAdd", ((yield from computed("Log", lse, total)), shift, scalar(1), lse)
    return weights, (yield from computed("ClampMin", lse, total, scalar(1.0)))
