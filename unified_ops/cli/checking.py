"""`check`: the conformance kit."""

from __future__ import annotations

import dataclasses
import functools
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from unified_ops.cli import doctor, output, selection
from unified_ops.core import plugins
from unified_ops.core.definition import Definition
from unified_ops.testing.conformance import crashes
from unified_ops.testing.conformance.kit import run_kit
from unified_ops.testing.conformance.outcome import Outcome, Result

_DEVICE_REPORT = Path("unified-ops-report.json")


def check(
    names: selection.OpNames = None,
    frameworks: selection.Frameworks = None,
    device: Annotated[str, typer.Option(help="Such as cpu, npu or cuda.")] = "cpu",
    simulate: Annotated[
        bool, typer.Option("--simulate", help="Take the simulator for the npu device.")
    ] = False,
    graphs: Annotated[bool, typer.Option(help="Check graph mode too.")] = True,
    report: Annotated[
        Path | None,
        typer.Option(help=f"Write the results here. Off the CPU, {_DEVICE_REPORT} by default."),
    ] = None,
    as_json: output.AsJson = False,
) -> None:
    """Run the conformance kit: on the ops of plugins if there are any, or on the built-in ones."""
    if simulate and device != "npu":
        raise typer.BadParameter("--simulate goes with --device npu")
    report = report or (None if device == "cpu" else _DEVICE_REPORT)
    with output.stdout_reserved():
        ops = selection.ops_under_work(names)
        job = _Job(ops, frameworks or None, device, simulate, graphs, describes=bool(report))
        outcomes, environment = job.run()
        problems = [] if names else [str(each) for each in plugins.problems()]
        found: dict[str, Any] = {
            "passed": not problems and not any(each.failures for each in outcomes),
            "device": device,
            "simulated": simulate,
            "problems": problems,
            "outcomes": list(map(_as_json, outcomes)),
        }
        if report:
            report.write_text(json.dumps({**found, **environment}, indent=2) + "\n")
            output.progress(f"The report is in {report}")
    output.print_json(found) if as_json else _print(outcomes, problems, simulate)
    raise typer.Exit(int(not found["passed"]))


@dataclasses.dataclass
class _Job:
    ops: Sequence[Definition]
    frameworks: Sequence[str] | None
    device: str
    simulate: bool
    graphs: bool
    describes: bool

    def run(self) -> tuple[list[Outcome], dict[str, Any]]:
        """The outcomes and the environment. After a crash, a new child takes the next op."""
        # A framework's threads would be missing in a child.
        can_fork = sys.modules.keys().isdisjoint(set(plugins.adapter_names()) - {"numpy"})
        outcomes: list[Outcome] = []
        environment: dict[str, Any] = {}
        start = 0
        while True:
            work = functools.partial(self._work, start)
            try:
                for item in crashes.isolated(work) if can_fork else work():
                    outcomes.append(item) if isinstance(item, Outcome) else environment.update(item)
                return outcomes, environment
            except crashes.Crash as crash:
                outcomes.append(crash.as_outcome())
                start = [op.name for op in self.ops].index(outcomes[-1].op) + 1

    def _work(self, start: int) -> Iterator[Outcome | Mapping[str, Any]]:
        from unified_ops.testing.simulator import SimulatorError, simulate_ascend

        simulator = simulate_ascend() if self.simulate else None
        for number, op in enumerate(self.ops[start:], start + 1):
            output.progress(f"[{number}/{len(self.ops)}] {op.name}")
            for outcome in run_kit(
                op, frameworks=self.frameworks, device=self.device, graphs=self.graphs
            ):
                try:
                    if simulator:
                        simulator.verify()
                except SimulatorError as error:
                    outcome.failures.append(str(error))
                yield outcome
        if self.describes:
            yield doctor.environment()


def _as_json(outcome: Outcome) -> dict[str, Any]:
    totals = ("status", "calls", "kernel_calls", "reference_calls")
    return dataclasses.asdict(outcome) | {key: getattr(outcome, key) for key in totals}


def _print(outcomes: Sequence[Outcome], problems: Sequence[str], simulated: bool) -> None:
    def counted(each: Outcome | Result) -> dict[str, Any]:
        return {
            "calls": each.calls,
            "kernel": each.kernel_calls,
            "reference": each.reference_calls,
            "result": "FAILED" if each.status == "failed" else each.status,
        }

    output.print_table(
        [
            {"op": each.op, "framework": each.framework, "check": result.check}
            | counted(result)
            | {"skipped_because": result.reason if result.status == "skipped" else ""}
            for each in outcomes
            for result in ([] if each.skipped else each.checks)
        ]
    )
    output.print_table(
        [
            {"op": each.op, "framework": each.framework}
            | {"device": each.device + " (simulated)" * simulated}
            | counted(each)
            for each in outcomes
        ]
    )
    for text in dict.fromkeys(f"{each.op}: {each.skipped}" for each in outcomes if each.skipped):
        print(f"skipped: {text}")
    for text in dict.fromkeys(f"{each.op}: {note}" for each in outcomes for note in each.notes):
        print(f"note: {text}")
    for text in [
        *problems,
        *(f"{o.op} in {o.framework}: {f}" for o in outcomes for f in o.failures),
    ]:
        print(f"FAILED: {text}")
