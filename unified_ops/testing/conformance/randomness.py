"""Check that a random op repeats for the same seed, and has its reference's distribution."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from unified_ops.adapters.common.call_values import flatten
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.samples import Case, SampleTensor, rounded
from unified_ops.core.plugins.harness import Harness
from unified_ops.core.schema.binding import map_items
from unified_ops.testing.conformance import layouts
from unified_ops.testing.conformance.cases import as_declared
from unified_ops.testing.conformance.comparison import Mismatch, compare, tolerance_of
from unified_ops.testing.conformance.oracle import Oracle

_DRAWS = 200
_CALLS_IN_A_ROW = 8
# A correct op is off by this many standard errors in fewer than one in a million comparisons.
_MOST_ERRORS = 5.5
_STEP = 2.0**-6

# For each tensor among a call's outputs, its name and its data.
_Arrays = list[tuple[str, np.ndarray]]


def repeatability(
    op: Definition, harness: Harness, device: str, case: Case, oracle: Oracle
) -> None:
    """A seed gives the same calls again. Later calls, and other seeds, give new numbers."""

    def calls(seed: int) -> list[bytes]:
        harness.seed(seed)
        return [_bytes(_call(op, harness, device, case)) for _ in range(_CALLS_IN_A_ROW)]

    first = calls(1)
    if calls(1) != first:
        raise Mismatch("the same seed gave other results the second time")
    if op.reference is None:
        return
    exact = {_bytes(_of_reference(op, oracle, seed)) for seed in range(_CALLS_IN_A_ROW)}
    if len(exact) == _CALLS_IN_A_ROW and len(set(first)) == 1:
        raise Mismatch("each call after one seed gave the same results. It ignores the offset")
    if len(exact) == _CALLS_IN_A_ROW and calls(2) == first:
        raise Mismatch("two seeds gave the same results")


def distribution(op: Definition, harness: Harness, device: str, case: Case, oracle: Oracle) -> None:
    """Compare statistics of each floating-point result, or of all results if none is a float."""
    harness.seed(1)
    expected = [_of_reference(op, oracle, seed) for seed in range(_DRAWS)]
    # If the sample's results do not depend on the draw, a few calls are enough.
    count = _DRAWS if len(set(map(_bytes, expected))) > 1 else _CALLS_IN_A_ROW
    actual = [_call(op, harness, device, case) for _ in range(count)]
    dtypes = [spec.dtype for spec in flatten(_of_tensors(op, oracle.specs))]
    for place, dtype in enumerate(dtypes):
        if any(each.is_floating for each in dtypes) and not dtype.is_floating:
            continue
        ours, exact = ([draw[place][1] for draw in each] for each in (actual, expected))
        signs = _signs(exact)
        for title, first, second in zip(
            ("sum", "sum of squares", "spread of the sum"),
            *(_statistics(each, signs) for each in (ours, exact)),
            strict=True,
        ):
            error = np.sqrt((first.var() + second.var()) / _DRAWS)
            rounding = tolerance_of([dtype]) * (np.abs(second).mean() + 1e-3)
            if not abs(first.mean() - second.mean()) <= _MOST_ERRORS * error + rounding:
                raise Mismatch(
                    f"over {count} draws, the {title} of '{actual[0][place][0]}' is "
                    f"{first.mean():.4g} on average, but the reference's is {second.mean():.4g}"
                )


def slope(op: Definition, harness: Harness, case: Case, oracle: Oracle, graph: bool) -> str | None:
    """Compare the gradients with a finite difference of the device's results, for a fixed draw."""
    if any(each.dtype.is_half for each in flatten(case.values[i] for i in oracle.varied)):
        return "half precision is too coarse for differences on the device"
    cotangents = [map_items(g, lambda x: layouts.dense(harness, x)) for g in oracle.cotangents]
    values = layouts.tensors(harness, op, case.values)
    gradients = flatten(harness.gradients(op, values, oracle.varied, cotangents, graph=graph))
    pairs = zip(gradients, flatten(oracle.directions), strict=True)
    terms = [harness.array(gradient) * direction.array for gradient, direction in pairs]

    def loss(step: float) -> float:
        moved, directions = list(case.values), iter(flatten(oracle.directions))

        def shifted(x: SampleTensor) -> SampleTensor:
            return replace(x, array=rounded(x.array + step * next(directions).array, x.dtype))

        for index in oracle.varied:
            moved[index] = map_items(moved[index], shifted)
        outputs = harness.call(op, layouts.tensors(harness, op, moved))
        weighted = flatten(y for y, g in zip(outputs, cotangents, strict=True) if g is not None)
        products = zip(weighted, flatten(oracle.cotangents), strict=True)
        return sum(float((harness.array(y) * g.array).sum(dtype=np.float64)) for y, g in products)

    compare(
        "the gradient along a random direction",
        np.asarray(sum(each.sum(dtype=np.float64) for each in terms)),
        np.asarray((loss(_STEP) - loss(-_STEP)) / (2 * _STEP)),
        0.01,
        least_scale=1,
    )
    return None


def _of_tensors(op: Definition, outputs: Sequence[Any]) -> list[Any]:
    return [y for each, y in zip(op.declared.outputs, outputs, strict=False) if each.type.is_tensor]


def _named(op: Definition, outputs: Sequence[Any]) -> list[tuple[str, Any]]:
    names = _of_tensors(op, op.declared.output_names)
    pairs = zip(names, _of_tensors(op, outputs), strict=True)
    return [(name, y) for name, value in pairs for y in flatten([value])]


def _call(op: Definition, harness: Harness, device: str, case: Case) -> _Arrays:
    values = as_declared(op, layouts.tensors(harness, op, case.values), device)
    return [(name, harness.array(y)) for name, y in _named(op, harness.call(op.declared, values))]


def _of_reference(op: Definition, oracle: Oracle, seed: int) -> _Arrays:
    return _named(op, oracle.drawn_with(seed))


def _bytes(arrays: _Arrays) -> bytes:
    return b"".join(array.tobytes() for _, array in arrays)


def _signs(draws: Sequence[np.ndarray]) -> Any:
    """The sign of each element's mean. Multiplying by it stops elements cancelling in a sum."""
    if len({each.shape for each in draws}) > 1:
        return 1
    return np.where(np.mean(draws, axis=0) < 0, -1, 1)


def _statistics(draws: Sequence[np.ndarray], signs: Any) -> list[np.ndarray]:
    """Three statistics, each with one value for each draw.

    They are the sum, the sum of squares and the spread of the sum. The spread grows if the elements
    are not independent.
    """
    finite = [np.nan_to_num(each.astype(np.float64), posinf=0, neginf=0) for each in draws]
    sums = np.array([(each * signs).sum() for each in finite])
    return [sums, np.array([(each * each).sum() for each in finite]), np.abs(sums - sums.mean())]
