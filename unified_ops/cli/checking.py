"""`check`: the conformance kit."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from unified_ops.cli import doctor, output, selection
from unified_ops.core import plugins
from unified_ops.testing.conformance.kit import Outcome, run_kit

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
        outcomes = _run(names, frameworks, device, simulate, graphs)
        problems = [] if names else [str(each) for each in plugins.problems()]
        found: dict[str, Any] = {
            "passed": not problems and not any(each.failures for each in outcomes),
            "device": device,
            "simulated": simulate,
            "problems": problems,
            "outcomes": list(map(dataclasses.asdict, outcomes)),
        }
        if report:
            report.write_text(json.dumps({**found, **doctor.environment()}, indent=2) + "\n")
            output.progress(f"The report is in {report}")
    output.print_json(found) if as_json else _print(outcomes, problems, simulate)
    raise typer.Exit(int(not found["passed"]))


def _run(
    names: Sequence[str] | None,
    frameworks: Sequence[str] | None,
    device: str,
    simulate: bool,
    graphs: bool,
) -> list[Outcome]:
    from unified_ops.testing.simulator import SimulatorError, simulate_ascend

    simulator = simulate_ascend() if simulate else None
    ops, outcomes = selection.ops_under_work(names), []
    for number, op in enumerate(ops, 1):
        output.progress(f"[{number}/{len(ops)}] {op.name}")
        for outcome in run_kit(op, frameworks=frameworks or None, device=device, graphs=graphs):
            outcomes.append(outcome)
            try:
                if simulator:
                    simulator.verify()
            except SimulatorError as error:
                outcome.failures.append(str(error))
    return outcomes


def _print(outcomes: Sequence[Outcome], problems: Sequence[str], simulated: bool) -> None:
    rows = [
        {
            "op": each.op,
            "framework": each.framework,
            "device": each.device + " (simulated)" * simulated,
            "calls": each.calls,
            "result": "FAILED" if each.failures else "passed",
        }
        for each in outcomes
    ]
    output.print_table(rows)
    for text in dict.fromkeys(f"{each.op}: {note}" for each in outcomes for note in each.notes):
        print(f"note: {text}")
    for text in [
        *problems,
        *(f"{o.op} in {o.framework}: {f}" for o in outcomes for f in o.failures),
    ]:
        print(f"FAILED: {text}")
