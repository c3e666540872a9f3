"""Choose which calls each framework is checked on, and report the smallest that fails."""

from __future__ import annotations

import functools
import importlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from unified_ops.core import gradient, plugins, registry
from unified_ops.core.definition import Definition
from unified_ops.core.errors import OpNotImplementedError, UnifiedOpsWarning
from unified_ops.core.harness import Harness
from unified_ops.core.op import Op, definition_of

if TYPE_CHECKING:
    from unified_ops.core.samples import Case

# Empty, one, and odd lengths on both sides of the widest vector step.
_EDGE_SIZES = (0, 1, 7, 33, 131)
_FEW_EDGE_SIZES = (0, 1, 33)


@dataclass
class Outcome:
    """What the kit found for one op in one framework."""

    op: str
    framework: str
    device: str
    calls: int = 0
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def check_op(
    op: Op | str,
    *,
    frameworks: Iterable[str] | None = None,
    device: str = "cpu",
    graphs: bool = True,
) -> None:
    """Run the conformance kit, and raise AssertionError with the smallest calls that fail.

    By default it runs in every installed framework that has `device`. One that `frameworks` names
    must have it. An op that is not registered yet is registered.
    """
    outcomes = run_kit(definition_of(op), frameworks=frameworks, device=device, graphs=graphs)
    failures = [f"[{each.framework}] {text}" for each in outcomes for text in each.failures]
    if failures:
        raise AssertionError("\n".join([f"{definition_of(op).name} does not conform:", *failures]))


def conformance_test(ops: Iterable[Op | str], **options: Any) -> Callable[..., None]:
    """A pytest test with a case for each op: `test_ops = conformance_test([softplus])`."""
    import pytest

    def test(op: Op | str) -> None:
        check_op(op, **options)

    return pytest.mark.parametrize("op", list(ops), ids=lambda op: getattr(op, "name", op))(test)


def run_kit(
    op: Definition, *, frameworks: Iterable[str] | None, device: str, graphs: bool
) -> Iterator[Outcome]:
    registry.register(op)
    importlib.import_module("unified_ops.numpy")  # The oracle's home.
    names = [frameworks] if isinstance(frameworks, str) else frameworks
    ran = False
    # NumPy goes first: its guard bytes catch an overrun before that can corrupt another's heap.
    for name in sorted(names or plugins.adapter_names(), key=lambda each: each != "numpy"):
        try:
            importlib.import_module(f"unified_ops.{name}")
            harness = plugins.load_adapter(name).harness(device)
        except (ModuleNotFoundError, OpNotImplementedError) as reason:
            if names is not None:
                yield Outcome(op.name, name, device, failures=[f"cannot be checked: {reason}"])
            continue
        ran, outcome = True, _Run(op, name, harness, device, graphs).outcome()
        yield outcome
        if any("out of bounds" in text for text in outcome.failures):
            return
    if not ran and names is None:
        yield Outcome(op.name, "all", device, failures=[f"no installed framework has {device}"])


class _Run:
    def __init__(
        self, op: Definition, name: str, harness: Harness, device: str, graphs: bool
    ) -> None:
        from unified_ops.testing.conformance.cases import Cases
        from unified_ops.testing.conformance.checks import Checks

        self._op, self._harness = op, harness
        self._graphs = graphs and harness.has_graphs
        self._outcome = Outcome(op.name, name, device)
        self._cases, self._checks = _shared(Cases, op), Checks(op, harness, device)

    def outcome(self) -> Outcome:
        op, outcome = self._op, self._outcome
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UnifiedOpsWarning)
            dtypes = [each for each in self._cases.dtypes() if self._harness.has_dtype(each)]
            if dtypes:
                self._check_all(dtypes)
        outcome.notes += [
            str(each.message) for each in caught if each.category is UnifiedOpsWarning
        ]
        if op.reference is None:
            outcome.notes.append("it has no reference, so its values were not checked")
        if not outcome.calls and not outcome.failures:
            outcome.failures.append("no call could be checked. Give the op samples that it takes")
        return outcome

    def _check_all(self, dtypes: Sequence[Any]) -> None:
        cases, checks, first = self._cases, self._checks, dtypes[0]
        good = [case for dtype in dtypes for case in cases.good(dtype)]
        resized = cases.at_sizes(first, _FEW_EDGE_SIZES)
        if self._outcome.framework == "numpy":
            edges = [case for dtype in dtypes for case in cases.at_sizes(dtype, _EDGE_SIZES)]
            passed = self._check("values", checks.bounds, good + edges, shrink=True)
        else:
            passed = self._check("values", checks.values, good + resized, shrink=True)
        if not passed:
            return  # Every other check would fail for the same reason.
        for layout in ("transposed", "sliced", "offset", "broadcast"):
            check = functools.partial(checks.layout, name=layout)
            self._check(f"{layout} inputs", check, cases.good(first))
        on_cpu = self._outcome.device == "cpu"
        self._check(
            "errors", checks.refusal, [c for c in cases.bad(first) if on_cpu or not c.in_kernel]
        )
        differentiable = self._harness.has_gradients and gradient.has_gradient(self._op)
        smooth = [case for case in good + resized if case.has_gradient and differentiable]
        passed = self._check("gradients", checks.gradients, smooth, shrink=True)
        if self._graphs:
            self._check("graph mode", functools.partial(checks.values, graph=True), good[:1])
        if self._graphs and passed:
            check = functools.partial(checks.gradients, graph=True)
            self._check("gradients in graph mode", check, smooth[:1])

    def _check(
        self, title: str, check: Callable[[Case], None], cases: Sequence[Case], shrink: bool = False
    ) -> bool:
        from unified_ops.testing.conformance.cases import describe, size_of

        size = functools.partial(size_of, self._op)
        for case in sorted(cases, key=size):
            if (problem := self._problem(check, case)) is None:
                continue
            dtypes = self._cases.dtypes() if shrink else []
            smaller = [c for dtype in dtypes for c in self._cases.at_sizes(dtype, range(1, 34))]
            for candidate in sorted((c for c in smaller if size(c) < size(case)), key=size):
                if candidate.has_gradient and (found := self._problem(check, candidate)):
                    case, problem = candidate, found
                    break
            self._outcome.failures.append(f"{title}: {problem}\n    for {describe(self._op, case)}")
            return False
        return True

    def _problem(self, check: Callable[[Case], None], case: Case) -> str | None:
        try:
            check(case)
        except OpNotImplementedError as error:
            # An op with no reference need not take every dtype, on every device.
            if self._op.reference is None and "no kernel on" in str(error):
                return None
            return f"{type(error).__name__}: {error}"
        except Exception as error:
            lines = str(error).strip().splitlines()
            # Some frameworks give the cause first, and some last.
            text = "\n".join(lines if len(lines) <= 16 else [*lines[:8], "...", *lines[-8:]])
            return text if isinstance(error, AssertionError) else f"{type(error).__name__}: {text}"
        self._outcome.calls += 1
        return None


@functools.lru_cache(maxsize=4)
def _shared(kind: Any, op: Definition) -> Any:
    """Frameworks share an op's cases, and with them what the oracle has worked out."""
    return kind(op)
