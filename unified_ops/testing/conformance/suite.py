"""The kit's checks, in the order in which they run, and the calls that each is made on.

To add a check, write a function that checks one call, and give it an entry in `SUITE`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from unified_ops.core import lowering
from unified_ops.core.autodiff import gradient
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.samples import Case
from unified_ops.core.dtypes import DType
from unified_ops.core.plugins.harness import Harness
from unified_ops.testing.conformance import in_programs, randomness
from unified_ops.testing.conformance.cases import Cases, specs_of
from unified_ops.testing.conformance.checks import Checks, oracle_of
from unified_ops.testing.programs.sampled import why_unfit

# Sizes 0 and 1, and odd lengths below and above the widest vector step.
_EDGE_SIZES = (0, 1, 7, 33, 131)
_FEW_EDGE_SIZES = (0, 1, 33)


class Skipped(Exception):
    """A check does not apply, for the reason given."""


@dataclass(frozen=True)
class Subject:
    """One plain op in one framework. `dtypes` are those of its samples that the framework has."""

    op: Definition
    framework: str
    harness: Harness
    device: str
    graphs: bool
    cases: Cases
    dtypes: Sequence[DType]

    @functools.cached_property
    def checks(self) -> Checks:
        return Checks(self.op, self.harness, self.device)

    @property
    def why_no_graphs(self) -> str | None:
        if not self.harness.has_graphs:
            return f"{self.framework} has no graphs"
        return self.harness.declines(self.op, "graphs") if self.graphs else "graphs were turned off"

    @property
    def good(self) -> list[Case]:
        return [case for dtype in self.dtypes for case in self.cases.good(dtype)]


class Check(NamedTuple):
    """One check of the suite.

    - `calls` returns the cases to check, or raises `Skipped`.
    - `run` checks one case. It raises if the op fails, and returns a reason if it cannot judge the
      case.
    - `after` names earlier checks. If one of them failed, this check is skipped.
    - `shrinks` says to try smaller cases after a failure.
    - `computes` is False if the calls are not meant to reach a kernel or the reference.
    - `applies` takes the plain op. If it returns false, the check is not even listed.
    """

    title: str
    calls: Callable[[Subject], Sequence[Case]]
    run: Callable[[Subject, Case], str | None]
    after: tuple[str, ...] = ("values",)
    shrinks: bool = False
    computes: bool = True
    applies: Callable[[Definition], object] = lambda op: True


def _all_sizes(subject: Subject) -> list[Case]:
    cases, dtypes = subject.cases, subject.dtypes
    if subject.framework == "numpy":
        return subject.good + [c for dtype in dtypes for c in cases.at_sizes(dtype, _EDGE_SIZES)]
    return subject.good + cases.at_sizes(dtypes[0], _FEW_EDGE_SIZES)


def _values(subject: Subject, case: Case) -> None:
    checks = subject.checks
    (checks.bounds if subject.framework == "numpy" else checks.values)(case)


def _layout(name: str) -> Check:
    return Check(
        f"{name} inputs",
        lambda subject: subject.cases.good(subject.dtypes[0]),
        lambda subject, case: subject.checks.layout(case, name),
    )


def _bad(subject: Subject) -> list[Case]:
    bad = subject.cases.bad(subject.dtypes[0])
    if found := [case for case in bad if subject.device == "cpu" or not case.in_kernel]:
        return found
    raise Skipped("only a CPU kernel refuses its bad samples" if bad else "it has no bad sample")


def _smooth(subject: Subject, cases: Sequence[Case]) -> list[Case]:
    if not subject.harness.has_gradients:
        raise Skipped(f"{subject.framework} has no gradients")
    if reason := subject.harness.declines(subject.op, "gradients"):
        raise Skipped(reason)
    if not gradient.has_gradient(subject.op):
        raise Skipped("it has no gradient")
    if found := [case for case in cases if case.has_gradient]:
        return found
    raise Skipped("every sample is without a gradient")


def _for_second_order(subject: Subject) -> list[Case]:
    # Kernels take float32 most often, and half precision would hide a small term.
    dtypes = [each for each in ("float32", "float64") if each in subject.dtypes] or subject.dtypes
    cases = _smooth(subject, subject.cases.good(dtypes[0]))
    if subject.op.reference is None:
        raise Skipped("it has no reference, from which to work out a second order")
    if type(subject.harness).second_gradients is Harness.second_gradients:
        raise Skipped(f"{type(subject.harness).__name__} does not define second_gradients")
    return cases


def _in_graph(subject: Subject, cases: Sequence[Case]) -> Sequence[Case]:
    if reason := subject.why_no_graphs:
        raise Skipped(reason)
    return cases[:1]


def _for_programs(subject: Subject) -> list[Case]:
    op = subject.op
    if subject.framework not in in_programs.COMPILERS:
        raise Skipped(f"programs are not written for {subject.framework}")
    if op.reference is None:
        raise Skipped("it has no reference, from which to work out what a program gives")
    if op.declared is not op or op.effect:
        raise Skipped("programs hold only ops that take and give tensors, and do nothing else")
    if op.private:
        raise Skipped("it is private, so no program can call it")
    if "float32" not in subject.dtypes:
        raise Skipped("programs compute in float32, and it has no sample in that")
    cases = [each for each in subject.cases.good("float32") if subject.cases.is_valid(each)]
    if any(lowering.is_bounded(op.infer(specs_of(op, each))) for each in cases):
        raise Skipped("programs hold no tensor whose size depends on the data")
    reasons = [why_unfit(op, each) for each in cases]
    if fit := [case for case, reason in zip(cases, reasons, strict=True) if reason is None]:
        return [next((each for each in fit if each.has_gradient), fit[0])]
    raise Skipped(next(iter(reasons), "it has no sample in float32"))


def _in_programs(subject: Subject, case: Case) -> str | None:
    graphs = not subject.why_no_graphs
    return in_programs.check(subject.op, case, subject.framework, subject.device, graphs)


def _numbers(subject: Subject, case: Case) -> None:
    subject.checks.numbers(case)
    if not subject.why_no_graphs and case is subject.good[0]:
        subject.checks.numbers(case, graph=True)


def _random(title: str, check: Callable[..., None]) -> Check:
    def calls(subject: Subject) -> list[Case]:
        if type(subject.harness).seed is Harness.seed:
            raise Skipped(f"{type(subject.harness).__name__} does not define seed")
        if check is randomness.distribution and subject.op.reference is None:
            raise Skipped("it has no reference, whose distribution to compare with")
        return subject.cases.good(subject.dtypes[0])

    def run(subject: Subject, case: Case) -> None:
        check(subject.op, subject.harness, subject.device, case, oracle_of(subject.op, case))

    return Check(title, calls, run, applies=lambda op: op.declared.generators)


SUITE = (
    Check("values", _all_sizes, _values, after=(), shrinks=True),
    *map(_layout, ("transposed", "sliced", "offset", "broadcast")),
    Check("errors", _bad, lambda subject, case: subject.checks.refusal(case), computes=False),
    Check(
        "gradients",
        lambda subject: _smooth(subject, _all_sizes(subject)),
        lambda subject, case: subject.checks.gradients(case),
        shrinks=True,
    ),
    Check(
        "second order",
        _for_second_order,
        lambda subject, case: subject.checks.second_order(case),
        after=("values", "gradients"),
    ),
    Check(
        "graph mode",
        lambda subject: _in_graph(subject, subject.good),
        lambda subject, case: subject.checks.values(case, graph=True),
    ),
    Check(
        "gradients in graph mode",
        lambda subject: _in_graph(subject, _smooth(subject, _all_sizes(subject))),
        lambda subject, case: subject.checks.gradients(case, graph=True),
        after=("values", "gradients"),
    ),
    Check(
        "numbers",
        lambda subject: subject.good,
        _numbers,
        applies=lambda op: any(each.holds_number for each in op.outputs),
    ),
    _random("repeatability", randomness.repeatability),
    _random("distribution", randomness.distribution),
    Check(
        "effect",
        lambda subject: _in_graph(subject, subject.good),
        lambda subject, case: subject.checks.effect(case),
        computes=False,
        applies=lambda op: op.effect,
    ),
    Check("programs", _for_programs, _in_programs, after=("values", "gradients", "second order")),
)
