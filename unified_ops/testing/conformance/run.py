"""Run the suite on one op in one framework, and count which calls a kernel served."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Iterable, Sequence

from unified_ops.adapters.common.call_values import flatten
from unified_ops.core import lowering
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.kernel import Kernel
from unified_ops.core.definition.samples import Case
from unified_ops.core.errors import OpNotImplementedError, UnifiedOpsWarning
from unified_ops.core.plugins import extensions
from unified_ops.core.plugins.adapter import Adapter
from unified_ops.core.plugins.harness import Harness
from unified_ops.core.shapes.spec import largest
from unified_ops.kernels.runtime import choice, planner
from unified_ops.testing.conformance import crashes
from unified_ops.testing.conformance.cases import Cases, describe, size_of, specs_of
from unified_ops.testing.conformance.outcome import Outcome, Result
from unified_ops.testing.conformance.suite import SUITE, Check, Skipped, Subject

_KERNELS = "kernels"
_MOST_REASONS = 3
# All frameworks share an op's cases, so the oracle computes each case's answers only once.
_cases_of = functools.lru_cache(maxsize=4)(Cases)


def why_not_taken(op: Definition, framework: str, cases: Cases) -> str | None:
    """Why an adapter from another package cannot run the op, or None if it can.

    Such an adapter supports only plain ops with no host tensors and no data-dependent sizes.
    """
    if type(extensions.load_adapter(framework))._install_front is not Adapter._install_front:
        return None
    good = [case for dtype in cases.dtypes()[:1] for case in cases.good(dtype)]
    inferred = (op.infer(specs_of(op, case)) for case in good if cases.is_valid(case))
    if op.declared is op and not op.host and not any(map(lowering.is_bounded, inferred)):
        return None
    return f"the adapter for {framework} does not take ops of its form"


class Run:
    def __init__(
        self, op: Definition, name: str, harness: Harness, device: str, graphs: bool
    ) -> None:
        op = lowering.plain(op)
        cases = _cases_of(op)
        dtypes = [each for each in cases.dtypes() if harness.has_dtype(each)]
        self._op, self._cases, self._device = op, cases, device
        self._subject = Subject(op, name, harness, device, graphs, cases, dtypes)
        self._suite = [check for check in SUITE if check.applies(op)]
        titles = [*(check.title for check in self._suite), _KERNELS]
        self._outcome = Outcome(op.name, name, device, list(map(Result, titles)))
        self._declared = [
            each for each in choice.kernels_on(op, device) if each.framework in (None, name)
        ]
        self._ran: set[Kernel] = set()

    def outcome(self) -> Outcome:
        outcome = self._outcome
        outcome.skipped = why_not_taken(self._op, self._subject.framework, self._cases)
        if self._op.reference is None and self._op.kernels and not self._declared:
            outcome.skipped = f"it has no reference, and {self._elsewhere()}"
        if outcome.skipped:
            for result in outcome.checks:
                result.reason = outcome.skipped
            return outcome
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UnifiedOpsWarning)
            for check in self._suite:
                try:
                    self._check(check)
                except Skipped as reason:
                    outcome.result(check.title).reason = str(reason)
        crashes.announce(None)
        outcome.notes += [
            str(each.message) for each in caught if each.category is UnifiedOpsWarning
        ]
        if self._op.reference is None:
            outcome.notes.append("it has no reference, so its values were not checked")
            if (values := outcome.result("values")).status == "passed":
                values.status = "skipped"
                values.reason = "it has no reference, so only shapes and dtypes were checked"
        try:
            self._check_kernels()
        except Skipped as reason:
            outcome.result(_KERNELS).reason = str(reason)
        if not outcome.calls and not outcome.failures:
            outcome.failures.append("no call could be checked. Give the op samples that it takes")
        return outcome

    def _check(self, check: Check) -> None:
        self._require(check.after)
        size = functools.partial(size_of, self._op)
        result, unjudged = self._outcome.result(check.title), Skipped("no sample suits it")
        for case in sorted(check.calls(self._subject), key=size):
            try:
                problem = self._problem(check, case)
            except Skipped as reason:
                unjudged = reason
                continue
            if problem is not None:
                case, problem = self._shrunk(check, case, problem)
                self._outcome.fail(check.title, f"{problem}\n    for {describe(self._op, case)}")
                return
        if not result.calls:
            raise unjudged
        result.status, result.reason = "passed", None

    def _require(self, titles: Iterable[str]) -> None:
        if not self._subject.dtypes:
            raise Skipped(f"it has no sample in a dtype that {self._subject.framework} has")
        for title in titles:
            if self._outcome.result(title).status == "failed":
                raise Skipped(f"the check of {title} failed")

    def _shrunk(self, check: Check, case: Case, problem: str) -> tuple[Case, str]:
        size = functools.partial(size_of, self._op)
        dtypes = self._subject.dtypes if check.shrinks else []
        resized = [c for dtype in dtypes for c in self._cases.at_sizes(dtype, range(1, 34))]
        for smaller in sorted((c for c in resized if size(c) < size(case)), key=size):
            try:
                if smaller.has_gradient and (found := self._problem(check, smaller)):
                    return smaller, found
            except Skipped:
                continue
        return case, problem

    def _problem(self, check: Check, case: Case) -> str | None:
        op, result = self._op, self._outcome.result(check.title)
        crashes.announce(crashes.Place(self._outcome, check.title, describe(op, case)))
        try:
            with planner.observed(op.declared, self._device) as kernels:
                unjudged = check.run(self._subject, case)
        except OpNotImplementedError as error:
            # An op with no reference need not take every dtype, on every device.
            if op.reference is None and "no kernel on" in str(error):
                raise Skipped("no kernel takes its samples, and it has no reference") from None
            return f"{type(error).__name__}: {error}"
        except Exception as error:
            lines = str(error).strip().splitlines()
            # Some frameworks give the cause first, and some last.
            text = "\n".join(lines if len(lines) <= 16 else [*lines[:8], "...", *lines[-8:]])
            return text if isinstance(error, AssertionError) else f"{type(error).__name__}: {text}"
        if unjudged:
            raise Skipped(unjudged)
        result.calls += 1
        if check.computes:
            result.kernel_calls += bool(kernels)
            result.reference_calls += not kernels
            if self._has_data(case):  # A kernel may take an empty call and launch nothing.
                self._ran.update(kernels)
        return None

    def _check_kernels(self) -> None:
        """Check that a kernel ran. Otherwise the suite only compared the reference with itself."""
        outcome, subject = self._outcome, self._subject
        if not self._declared:
            raise Skipped(self._elsewhere())
        self._require(["values"])
        idle = [self._why_idle(kernel) for kernel in self._declared if kernel not in self._ran]
        if self._ran:
            result = outcome.result(_KERNELS)
            result.status, result.reason = "passed", None
            outcome.notes += [f"a kernel never ran. {text}" for text in idle]
            return
        for dtype in self._cases.dtypes():
            lacking = () if dtype in subject.dtypes else self._cases.good(dtype)
            if any(None in self._answers(kernel, lacking) for kernel in self._declared):
                raise Skipped(f"its kernels need {dtype}, which {subject.framework} lacks")
        outcome.fail(_KERNELS, "\n    ".join([f"no kernel ran on {self._device}", *idle]))

    def _why_idle(self, kernel: Kernel) -> str:
        answers = self._answers(kernel, self._subject.good)
        if not answers:
            return f"{kernel} was given no sample that has data"
        if None in answers:
            return f"{kernel} takes a sample, but {'another' if self._ran else 'none'} ran for it"
        return f"{kernel} declined: {'; '.join(map(str, answers[:_MOST_REASONS]))}"

    def _answers(self, kernel: Kernel, cases: Sequence[Case]) -> list[str | None]:
        """The kernel's distinct reasons for declining these cases.

        None among them means it takes one.
        """
        op = self._op
        usable = (case for case in cases if self._has_data(case))
        found = (
            choice.why_declined(op, kernel, specs_of(op, case), self._device) for case in usable
        )
        return list(dict.fromkeys(found))

    def _has_data(self, case: Case) -> bool:
        if not self._cases.is_valid(case):
            return False
        specs = flatten(self._op.infer(specs_of(self._op, case)))
        return any(math.prod(largest(spec).shape) for spec in specs)

    def _elsewhere(self) -> str:
        """Say that the op has no kernel on this device, and name the devices that have one."""
        devices = [
            (backend.device_types or (backend.name,))[0]
            for backend in extensions.backends()
            if self._op.kernels.get(backend.name)
        ]
        hints = " or ".join(f"--device {each}" for each in dict.fromkeys(devices))
        return f"no kernel is declared for {self._device}" + (f". Try {hints}" if hints else "")
