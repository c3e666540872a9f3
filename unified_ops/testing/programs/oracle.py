"""A program's expected results, from its native twin: the same program without our ops.

The twin runs in float64 NumPy, and its gradients come from finite differences. It shares no code
with any framework, kernel or backward.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from unified_ops.adapters.common import call_values
from unified_ops.adapters.numpy.xp import xp
from unified_ops.core.plugins import registry
from unified_ops.core.schema.binding import map_items
from unified_ops.core.xp.reference import evaluate
from unified_ops.testing.programs.hazards import Invalid
from unified_ops.testing.programs.modes import NUMPY
from unified_ops.testing.programs.program import Program
from unified_ops.testing.programs.rendering import Renderer
from unified_ops.testing.programs.vocabulary import FIXED

Arrays = dict[str, np.ndarray]

# Relative to an array's largest element, or to 1 if that is larger. A wrong order of ops or a lost
# effect causes a far larger error.
TOLERANCE = 1e-3
_LARGEST = 200
_STEP, _SECOND_STEP = 1e-5, 1e-4
# For a larger input, the gradient is computed for only this many elements.
_MOST_DIFFERENCES = 16


def leaves(program: Program) -> list[str]:
    return [] if program.backward == "none" else [each.name for each in program.inputs("leaf")]


def labels(program: Program) -> list[str]:
    """What is compared after each call.

    `second_x` is the gradient of the loss plus each `grad_x` times the cosine of x's data.
    """
    orders = ("grad", "second") if program.backward == "second" else ("grad",)
    inputs = [each.name for each in program.inputs("leaf", "constant", "state")]
    gradients = [f"{order}_{name}" for order in orders for name in leaves(program)]
    return [*program.outputs, "loss", *inputs, *gradients]


def difference(found: np.ndarray, right: np.ndarray, tolerance: float = TOLERANCE) -> str | None:
    """Describe the first mismatch, or return None.

    NaN in `right` matches any value. A 0-d zero in `found` means that there is no gradient.
    """
    if found.shape != right.shape and (found.shape or found):
        return f"has the shape {found.shape}, but should have {right.shape}"
    found, right = np.broadcast_to(found, right.shape).astype(float), right.astype(float)
    allowed = tolerance * np.nanmax(np.abs(right), initial=1)
    wrong = ~(np.abs(found - right) <= allowed) & ~np.isnan(right)
    if not wrong.any():
        return None
    place = tuple(map(int, np.argwhere(wrong)[0])) if right.ndim else ()
    return f"is {found[place]:.6g} at {list(place)}, but should be {right[place]:.6g}"


@functools.lru_cache(maxsize=8)
def expected(program: Program) -> list[Arrays]:
    """The expected arrays by label, for each call. Raises `Invalid` if rounding affects one."""
    twin, found = _Twin(program), []
    state = {each.name: each.data[0] for each in program.inputs("state")}
    with np.errstate(all="ignore"):
        for call in range(program.calls):
            given = {each.name: each.data[call] for each in program.inputs("leaf", "constant")}
            found.append(twin.observe({**given, **state}))
            state = {name: found[-1][name] for name in state}
    return found


class _Twin:
    """Runs the native twin in NumPy.

    A tensor that passes no gradient goes through `held`, which keeps its first value while the
    finite differences vary the inputs.
    """

    def __init__(self, program: Program) -> None:
        self._program, self._leaves = program, leaves(program)
        self._arguments = [each.name for each in program.inputs("leaf", "constant")]
        self._held: list[np.ndarray] = []
        self._count = 0
        self._scope: dict[str, Any] = {**FIXED, "np": np, "inf": np.inf, "nan": np.nan}
        self._scope.update(held=self._hold, reference=self._reference)
        exec(Renderer(program.twin(), NUMPY).text, self._scope)

    def observe(self, given: Arrays) -> Arrays:
        self._held = []
        rounded = self._run(given, np.float32)
        self._held = []
        found = self._run(given)
        for label, value in found.items():
            if not np.isfinite(value).all() or difference(rounded[label], value, TOLERANCE / 20):
                raise Invalid(f"{label} is not finite, or depends on rounding")
        exact = _converted(given, np.float64)
        first = self._gradients(exact)
        factor = 2 if self._program.backward == "repeated" else 1
        derived = {f"grad_{name}": factor * each for name, each in first.items()}
        if self._program.backward == "second":
            derived.update(self._second_order(exact, first))
        if any((np.abs(each) > _LARGEST).any() for each in derived.values()):
            raise Invalid("a gradient is too steep")
        return {**found, **derived}

    def _run(self, given: Mapping[str, np.ndarray], dtype: type = np.float64) -> Arrays:
        tensors, self._count = _converted(given, dtype), 0
        self._scope.update(tensors)
        results = self._scope["program"](*(tensors[name] for name in self._arguments))
        names = ["loss", *self._program.outputs]
        return {**dict(zip(names, map(np.asarray, results), strict=True)), **tensors}

    def _gradients(self, given: Arrays) -> Arrays:
        centre, found = self._run(given)["loss"], {}
        for name in self._leaves:
            array, found[name] = given[name], np.full(given[name].shape, np.nan)
            count = min(array.size, _MOST_DIFFERENCES)
            for position in np.linspace(0, array.size - 1, count).round().astype(int):
                value, slopes = array.flat[position], []
                for step in (_STEP, -_STEP):
                    array.flat[position] = value + step
                    slopes.append((self._run(given)["loss"] - centre) / step)
                array.flat[position] = value
                if not abs(slopes[0] - slopes[1]) <= TOLERANCE:
                    raise Invalid("the loss has a kink, or bends too sharply")
                found[name].flat[position] = sum(slopes) / 2
        return found

    def _second_order(self, given: Arrays, first: Arrays) -> Arrays:
        up, down = (
            self._gradients(
                {**given, **{n: np.asarray(given[n] + step * np.cos(given[n])) for n in first}}
            )
            for step in (_SECOND_STEP, -_SECOND_STEP)
        )
        if any((np.abs(up[n] + down[n] - 2 * first[n]) > 1e-5).any() for n in first):
            raise Invalid("the gradient has a kink")
        return {f"second_{n}": first[n] + (up[n] - down[n]) / (2 * _SECOND_STEP) for n in first}

    def _hold(self, value: np.ndarray) -> np.ndarray:
        if self._count == len(self._held):
            self._held.append(np.array(value))
        self._count += 1
        if self._held[self._count - 1].shape != value.shape:
            raise Invalid("a branch depends on rounding")
        return self._held[self._count - 1].copy()

    def _reference(self, name: str, /, **arguments: Any) -> list[np.ndarray]:
        """The twin of an op with no formula in the vocabulary. Returns its new result tensors."""
        op = registry.get(name)
        values = op.normalize(op.bind((), arguments))
        try:
            outputs = evaluate(op, xp, op.map_tensors(values, np.array))
        except Exception as error:
            raise Invalid(f"the reference raises {error}") from error
        outputs = [
            map_items(value, np.array if each.differentiable else self._hold)
            for each, value in zip(op.outputs, outputs, strict=True)
        ]
        for target, value in call_values.writes(op, values, outputs):
            target[...] = value
        return call_values.flatten(call_values.results_among(op, outputs))


def _converted(arrays: Mapping[str, np.ndarray], dtype: type) -> Arrays:
    return {k: v.astype(dtype if v.dtype.kind == "f" else v.dtype) for k, v in arrays.items()}
