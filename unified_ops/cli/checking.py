"""The `check` command, which runs the conformance kit in a separate process for each framework."""

from __future__ import annotations

import contextlib
import functools
import tempfile
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from unified_ops.cli import doctor, output, processes, selection
from unified_ops.cli.report import Report
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.plugins import extensions, registry
from unified_ops.testing.conformance import crashes, kit
from unified_ops.testing.conformance.outcome import Outcome
from unified_ops.testing.simulator import Simulator, SimulatorError, devices, simulate_ascend

_DEVICE_REPORT = Path("unified-ops-report.json")


def check(
    names: selection.OpNames = None,
    frameworks: selection.Frameworks = None,
    device: Annotated[str, typer.Option(help="The device to run on: cpu, npu, cuda, ...")] = "cpu",
    simulate: Annotated[
        bool, typer.Option("--simulate", help="Use the simulator as the npu device.")
    ] = False,
    real: Annotated[
        bool,
        typer.Option(
            "--real", help="Run the real torch_npu and MindSpore's Ascend backend on the simulator."
        ),
    ] = False,
    graphs: Annotated[bool, typer.Option(help="Check graph mode too.")] = True,
    report: Annotated[
        Path | None,
        typer.Option(
            help=f"Write the results to this JSON file. "
            f"The default is {_DEVICE_REPORT}, or no file on the CPU."
        ),
    ] = None,
    timeout: processes.Timeout = processes.TIMEOUT,
    as_json: output.AsJson = False,
) -> None:
    """Check ops with the conformance kit.

    If you name no op, it checks the ops of the installed plugins. If there are no plugins, it
    checks the built-in ops.
    """
    if simulate and device != "npu":
        raise typer.BadParameter("--simulate needs --device npu")
    if real and not simulate:
        raise typer.BadParameter("--real needs --simulate")
    found = Report(report or (None if device == "cpu" else _DEVICE_REPORT), device, simulate)
    with output.stdout_reserved():
        _Job(names or [], frameworks or [], device, simulate, real, graphs, timeout, found).run()
    if found.path:
        output.progress(f"The report is in {found.path}")
    output.print_json(found.as_json()) if as_json else found.print()
    raise typer.Exit(int(not found.passed))


class _Survey(NamedTuple):
    ops: list[str]
    screened: list[str]
    adapters: list[str]
    problems: list[str]


class _Started(NamedTuple):
    """The first message from a framework's process. `refusal` says why it cannot be checked."""

    facts: dict[str, str]
    refusal: str | None = None
    is_fault: bool = False


@dataclass
class _Job:
    names: Sequence[str]
    frameworks: Sequence[str]
    device: str
    simulate: bool
    real: bool
    graphs: bool
    timeout: int
    report: Report

    def run(self) -> None:
        report = self.report
        # Check the names before writing a report, so that a typo does not overwrite an earlier
        # report.
        try:
            survey = processes.result_of(self._survey, self.timeout)
        except crashes.Crash as crash:
            report.problems.append(f"the plugins: {crash}")
            return report.finish()
        report.ops, report.problems = survey.ops, survey.problems
        if report.path:
            self._describe_machine()
        ops, wanted = survey.ops, self.frameworks or survey.adapters
        for name in kit.in_order(wanted, self.device):
            damaged = []
            for outcome in self._outcomes(name, ops if name in wanted else survey.screened):
                if name == "numpy" and kit.does_damage(outcome):
                    damaged.append(outcome.op)
                if name in wanted or outcome.op in damaged:
                    report.add(outcome)
            ops = [op for op in ops if op not in damaged]
        for op in set(ops) - {each.op for each in report.outcomes}:
            report.add(kit.nowhere(op, self.device))
        report.finish()

    def _describe_machine(self) -> None:
        self.report.begin("looking at the machine")
        try:
            self.report.machine = processes.result_of(doctor.machine, self.timeout)
            (self.report.ascend,) = self._in_child(lambda _: iter([doctor.ascend()]), real=False)
        except Exception as error:
            self.report.problems.append(f"looking at the machine: {processes.explain(error)}")

    def _outcomes(self, framework: str, ops: Sequence[str]) -> Iterator[Outcome]:
        """The outcome of each op. If one crashes the process, a new process does the rest."""
        left = list(ops)
        while left:
            self.report.begin(f"starting {framework}")
            work = functools.partial(self._work, framework, tuple(left))
            with contextlib.closing(self._in_child(work, self.real)) as messages:
                started = self._start(framework, messages)
                if started.refusal is not None:
                    for op in left if started.is_fault or self.frameworks else ():
                        yield kit.unchecked(op, framework, self.device, started.refusal)
                    return
                while left:
                    op = left.pop(0)
                    self.report.begin(f"[{len(ops) - len(left)}/{len(ops)}] {op} in {framework}")
                    try:
                        outcome = next(messages)
                    except Exception as error:
                        yield self._failure(op, framework, error)
                        break
                    yield outcome

    def _start(self, framework: str, messages: Iterator[Any]) -> _Started:
        try:
            started: _Started = next(messages)
        except Exception as error:
            reason = processes.explain(error)
            started = _Started({"broken": reason}, reason, is_fault=True)
        facts = self.report.frameworks[framework] = started.facts
        if started.refusal is not None:
            facts["not checked"] = started.refusal
            output.progress(f"{framework} is not checked: {started.refusal}")
        elif self.device == "npu":
            is_replaced = self.simulate and framework in devices.FRAMEWORKS
            is_kept = self.real and framework in devices._WITH_REAL_STACK
            self.report.stacks[framework] = "stand-in" if is_replaced and not is_kept else "real"
        return started

    def _failure(self, op: str, framework: str, error: Exception) -> Outcome:
        crashed = isinstance(error, crashes.Crash)
        if isinstance(error, crashes.Crash) and error.place and error.place.outcome.op == op:
            return error.as_outcome()
        text = "\n".join([processes.explain(error), *getattr(error, "__notes__", ())])
        return Outcome(op, framework, self.device, failures=[text], crashed=crashed)

    def _in_child(
        self, work: Callable[[Simulator | None], Iterator[Any]], real: bool
    ) -> Generator[Any, None, None]:
        """Yield what `work` yields in a new process. With --simulate, that starts a simulator."""

        def start(folder: str) -> Iterator[Any]:
            if not self.simulate:
                return work(None)
            usual, tempfile.tempdir = tempfile.tempdir, folder
            simulator = simulate_ascend(real=real)
            tempfile.tempdir = usual
            return work(simulator)

        # The child puts the simulator's files here, because it runs no exit handler to delete them.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            yield from crashes.isolated(functools.partial(start, folder), self.timeout)

    # The methods below run in a child process.

    def _survey(self) -> _Survey:
        ops = selection.ops_under_work(self.names)
        return _Survey(
            [op.name for op in ops],
            [op.name for op in ops if kit.is_screened(op, self.device)],
            extensions.adapter_names(),
            [] if self.names else [str(each) for each in extensions.problems()],
        )

    def _work(
        self, framework: str, ops: Sequence[str], simulator: Simulator | None
    ) -> Iterator[_Started | Outcome]:
        is_built_in = framework in devices.FRAMEWORKS
        try:
            harness = kit.harness_of(framework, self.device)
        except ModuleNotFoundError as error:
            if is_built_in and error.name != framework:
                raise
            yield _Started({"version": "not installed"}, str(error))
            return
        except OpNotImplementedError as error:
            # The simulator must provide a device for each built-in framework, so that is a fault.
            yield _Started(doctor.framework(framework), str(error), is_built_in and self.simulate)
            return
        yield _Started(doctor.framework(framework))
        for name in ops:
            outcome = kit.run_in(registry.get(name), framework, harness, self.device, self.graphs)
            try:
                if simulator:
                    simulator.verify()
            except SimulatorError as error:
                outcome.failures.append(str(error))
            yield outcome
