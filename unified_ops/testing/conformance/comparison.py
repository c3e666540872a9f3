"""Compare a result with what it should be, and say where it differs."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from unified_ops.core.dtypes import DType

# Each allows for a few roundings. That of float64 is loose, because MindSpore rounds a Python float
# to float32 even for float64 data.
_TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 3e-5, "float64": 1e-6}


class Mismatch(AssertionError):
    """An op did not do what its definition says."""


def tolerance_of(dtypes: Iterable[DType]) -> float:
    """The tolerance of the least precise of these dtypes."""
    return max((_TOLERANCES.get(each, 0) for each in dtypes), default=0)


def compare(
    what: str,
    actual: np.ndarray,
    expected: np.ndarray,
    tolerance: float,
    *,
    slack: float = 0,
    least_scale: float = 0,
) -> None:
    """Raise `Mismatch` if the arrays differ.

    An element may be off by `slack`, plus `tolerance` times the sum of its own magnitude and the
    array's typical magnitude.
    """
    if actual.shape != expected.shape:
        raise Mismatch(f"{what} has the shape {actual.shape}, but should have {expected.shape}")
    if tolerance == 0 and slack == 0:
        wrong = (actual != expected) & ~((actual != actual) & (expected != expected))
    else:
        sizes = np.abs(expected[np.isfinite(expected)], dtype=np.float64)
        scale = max(sizes.mean(), min(sizes.max(), 1), least_scale) if sizes.any() else 1
        allowed = slack + tolerance * scale
        wrong = ~np.isclose(actual, expected, tolerance, allowed, equal_nan=True)
    if wrong.any():
        place = tuple(map(int, np.argwhere(wrong)[0]))
        raise Mismatch(
            f"{what} is {actual[place]} at {list(place)}, but should be {expected[place]} "
            f"({wrong.sum()} of {wrong.size} elements differ)"
        )
