"""Collect the results of `check`, and write them as JSON, to a file, or as tables."""

from __future__ import annotations

import dataclasses
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unified_ops.cli import output
from unified_ops.testing.conformance.outcome import Outcome, Result


@dataclass
class Report:
    """The results so far. `under_way` names the current step, and is None after the last one."""

    path: Path | None
    device: str
    simulated: bool
    under_way: str | None = "starting"
    ops: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    stacks: dict[str, str] = field(default_factory=dict)
    machine: dict[str, str] = field(default_factory=dict)
    ascend: dict[str, str] = field(default_factory=dict)
    frameworks: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return not (self.under_way or self.problems or any(o.failures for o in self.outcomes))

    def add(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        self.outcomes.sort(key=lambda each: self.ops.index(each.op))

    def begin(self, step: str) -> None:
        self.under_way = step
        self._save()
        output.progress(step)

    def finish(self) -> None:
        self.under_way = None
        self._save()

    def as_json(self) -> dict[str, Any]:
        totals = ("status", "calls", "kernel_calls", "reference_calls")
        return {
            "passed": self.passed,
            "complete": self.under_way is None,
            "under_way": self.under_way,
            "device": self.device,
            "simulated": self.simulated,
            "stacks": self.stacks,
            "problems": self.problems,
            "outcomes": [
                dataclasses.asdict(each) | {key: getattr(each, key) for key in totals}
                for each in self.outcomes
            ],
        }

    def print(self) -> None:
        outcomes = self.outcomes
        output.print_table(
            [
                {"op": each.op, "framework": each.framework, "check": result.check}
                | _counted(result)
                | {"skipped_because": result.reason if result.status == "skipped" else ""}
                for each in outcomes
                for result in ([] if each.skipped else each.checks)
            ]
        )
        output.print_table(
            [
                {"op": each.op, "framework": each.framework}
                | {"device": each.device + " (simulated)" * self.simulated}
                | ({"stack": self.stacks.get(each.framework)} if self.simulated else {})
                | _counted(each)
                for each in outcomes
            ]
        )
        lines = [f"skipped: {each.op}: {each.skipped}" for each in outcomes if each.skipped]
        lines += [f"note: {each.op}: {note}" for each in outcomes for note in each.notes]
        lines += [f"FAILED: {problem}" for problem in self.problems]
        # Print each reason once. A framework that cannot start fails every op for the same reason.
        failed: dict[str, list[str]] = {}
        for each in outcomes:
            for text in each.failures:
                failed.setdefault(f"{each.framework}: {text}", []).append(each.op)
        lines += [f"FAILED: {', '.join(ops)} in {text}" for text, ops in failed.items()]
        for line in dict.fromkeys(lines):
            print(line)

    def _save(self) -> None:
        if self.path is None:
            return
        facts = {"machine": self.machine, "ascend": self.ascend, "frameworks": self.frameworks}
        text = json.dumps(self.as_json() | facts, indent=2) + "\n"
        if self.path.is_file() or not self.path.exists():
            _replace(self.path.resolve(), text)
        # For a folder, fail now and not at the end.
        elif self.under_way is None or self.path.is_dir():
            self.path.write_text(text)  # A pipe or a device gets only the final report.


def _replace(path: Path, text: str) -> None:
    """Replace a file atomically. It holds the old text or the new, even after a power cut."""
    draft = path.with_name(f"{path.name}.{os.getpid()}.part")
    try:
        with draft.open("w") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _counted(each: Outcome | Result) -> dict[str, Any]:
    return {
        "calls": each.calls,
        "kernel": each.kernel_calls,
        "reference": each.reference_calls,
        "result": "FAILED" if each.status == "failed" else each.status,
    }
