"""What the kit found, in the form that `unified-ops check --json` prints."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

Status = Literal["passed", "failed", "skipped"]


@dataclass
class Result:
    """One check. `reason` says why it failed or was skipped.

    `calls` counts the calls that passed. That includes bad samples that were rejected, which count
    in neither `kernel_calls` nor `reference_calls`.
    """

    check: str
    status: Status = "skipped"
    reason: str | None = "the kit stopped before it"
    calls: int = 0
    kernel_calls: int = 0
    reference_calls: int = 0


@dataclass
class Outcome:
    """What the kit found for one op in one framework. `skipped` says why nothing was checked."""

    op: str
    framework: str
    device: str
    checks: list[Result] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: str | None = None
    crashed: bool = False

    @property
    def status(self) -> Status:
        return "failed" if self.failures else "skipped" if self.skipped else "passed"

    @property
    def calls(self) -> int:
        return sum(each.calls for each in self.checks)

    @property
    def kernel_calls(self) -> int:
        return sum(each.kernel_calls for each in self.checks)

    @property
    def reference_calls(self) -> int:
        return sum(each.reference_calls for each in self.checks)

    def result(self, check: str) -> Result:
        return next(each for each in self.checks if each.check == check)

    def fail(self, check: str, reason: str) -> None:
        result = self.result(check)
        result.status, result.reason = "failed", reason
        self.failures.append(f"{check}: {reason}")
