"""The `bench` command, which times an op's kernel against its reference in the same framework."""

from __future__ import annotations

import functools
import importlib
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import typer

from unified_ops.adapters.common import call_values, facade
from unified_ops.cli import output, selection
from unified_ops.core import dtypes, lowering
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.inference import describe_call
from unified_ops.core.definition.samples import cases_of
from unified_ops.core.errors import OpNotImplementedError, OpValueError
from unified_ops.core.plugins.harness import Harness
from unified_ops.testing.conformance import layouts
from unified_ops.testing.conformance.cases import Cases, plain_case

_ROUNDS, _BATCH_SECONDS = 5, 0.05


def bench(
    names: selection.OpNames = None,
    frameworks: selection.Frameworks = None,
    device: Annotated[str, typer.Option(help="The device to run on: cpu, npu, cuda, ...")] = "cpu",
    dtype: Annotated[str, typer.Option(help="The dtype of the inputs.")] = "float32",
    sizes: Annotated[
        list[str] | None,
        typer.Option("--size", help="Set a size of the samples, as in rows=512. May be repeated."),
    ] = None,
    as_json: output.AsJson = False,
) -> None:
    """Time each op on its first sample, and compare it with its reference.

    The reference runs as the framework's own ops. Times are in microseconds.
    """
    # Imported late, because importing it loads the plugins.
    from unified_ops.testing.conformance.run import why_not_taken

    chosen = dict(map(_size, sizes or ["rows=256", "width=1024"]))
    ops, rows = selection.ops_under_work(names), []
    with output.stdout_reserved():
        for framework, adapter in selection.adapters(frameworks):
            importlib.import_module(f"unified_ops.{framework}")
            try:
                harness = adapter.harness(device)
            except OpNotImplementedError:
                if frameworks:
                    raise
                continue
            for op in ops if harness.has_dtype(dtypes.dtype(dtype)) else ():
                if why_not_taken(plain := lowering.plain(op), framework, Cases(plain)):
                    continue
                output.progress(f"{op.name} in {framework}")
                rows.append(_measure(op, framework, harness, dtype, chosen))
    if not rows:
        raise OpValueError(
            f"nothing to time: no installed framework runs these ops in {dtype} on {device}"
        )
    output.print_rows(rows, as_json)


def _size(text: str) -> tuple[str, int]:
    name, _, size = text.partition("=")
    if not (name and size.isdecimal()):
        raise typer.BadParameter(f"--size takes NAME=NUMBER, got {text!r}")
    return name, int(size)


def _measure(
    op: Definition, framework: str, harness: Harness, dtype: str, sizes: Mapping[str, int]
) -> dict[str, Any]:
    case = next((each for each in cases_of(op, dtype, sizes) if each.culprit is None), None)
    if case is None:
        raise OpValueError(f"{op.name}: has no sample to time. Add one with @op.samples")
    # For a random op, the kernel and the reference get the same fixed seed.
    op = lowering.plain(op)
    case = plain_case(op, case)
    specs = op.map_tensors(case.values, lambda sample: sample.spec)
    given = layouts.tensors(harness, op, case.values)
    call = functools.partial(call_values.call_with, facade.function_of(framework, op), op, given)
    calls: list[Callable[[], Any]] = [lambda: call_values.as_outputs(op, given, call())]
    if op.reference is not None:
        calls.append(functools.partial(harness.reference, op, given, op.infer(specs)))
    ours, reference = [*_race(calls, harness), None][:2]
    return {
        "op": op.name,
        "framework": framework,
        "call": describe_call(op, specs),
        "microseconds": ours,
        "reference": reference,
        "speedup": reference and ours and reference / ours,
    }


def _race(calls: Sequence[Callable[[], Any]], harness: Harness) -> list[float]:
    """The best time of each call, in microseconds. They take turns, so noise affects all alike."""

    def batch(call: Callable[[], Any], count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            outputs = call()
        # Reading a result waits for any work that is still queued.
        harness.array(call_values.flatten(outputs)[-1])
        return (time.perf_counter() - start) / count

    counts = [max(1, int(_BATCH_SECONDS / min(batch(each, 1), batch(each, 1)))) for each in calls]
    rounds = [list(map(batch, calls, counts)) for _ in range(_ROUNDS)]
    return [min(times) * 1e6 for times in zip(*rounds, strict=True)]
