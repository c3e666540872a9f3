"""Run the conformance kit on an op, in each framework."""

from __future__ import annotations

import functools
import importlib
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from unified_ops.core import plugins, registry
from unified_ops.core.definition import Definition
from unified_ops.core.errors import OpNotImplementedError, UnifiedOpsWarning
from unified_ops.core.op import Op, definition_of
from unified_ops.testing.conformance import crashes
from unified_ops.testing.conformance.outcome import Outcome


def check_op(
    op: Op | str,
    *,
    frameworks: Iterable[str] | None = None,
    device: str = "cpu",
    graphs: bool = True,
) -> None:
    """Run the conformance kit, and raise AssertionError with the smallest calls that fail.

    By default it runs in every installed framework that has `device`. One that `frameworks` names
    must have it. An op that is not registered yet is registered. An op that has neither a kernel
    for `device` nor a reference is skipped with a warning.
    """
    if reason := _check(op, frameworks=frameworks, device=device, graphs=graphs):
        warnings.warn(reason, UnifiedOpsWarning, stacklevel=2)


def conformance_test(ops: Iterable[Op | str], **options: Any) -> Callable[..., None]:
    """A pytest test with a case for each op: `test_ops = conformance_test([softplus])`."""
    import pytest

    def test(op: Op | str) -> None:
        if reason := _check(op, **options):
            pytest.skip(reason)

    return pytest.mark.parametrize("op", list(ops), ids=lambda op: getattr(op, "name", op))(test)


def _check(op: Op | str, **options: Any) -> str | None:
    """Raises if the op fails, and gives the reason if it was skipped."""
    definition = definition_of(op)
    outcomes = list(run_kit(definition, **options))
    failures = [f"[{each.framework}] {text}" for each in outcomes for text in each.failures]
    if failures:
        raise AssertionError("\n".join([f"{definition.name} does not conform:", *failures]))
    if outcomes and all(each.skipped for each in outcomes):
        return f"{definition.name} was skipped: {outcomes[0].skipped}"
    return None


def run_kit(
    op: Definition,
    *,
    frameworks: Iterable[str] | None = None,
    device: str = "cpu",
    graphs: bool = True,
) -> Iterator[Outcome]:
    """One outcome for each framework, until one finds that the op damages the process."""
    registry.register(op)
    importlib.import_module("unified_ops.numpy")  # The oracle's home.
    named = frameworks is not None
    names = [frameworks] if isinstance(frameworks, str) else list(frameworks or ())
    names = names or list(plugins.adapter_names())
    run = functools.partial(_run, op, device=device, graphs=graphs, required=named)
    found: list[Outcome] = []
    # NumPy goes first, asked for or not: it alone can be forked, so a crash there ends only a
    # child, and its guard bytes catch an overrun before that can corrupt a framework's heap.
    if device == "cpu" and op.kernels.get("cpu"):
        try:
            found += crashes.isolated(functools.partial(run, "numpy"))
        except crashes.Crash as crash:
            found.append(crash.as_outcome())
        if any(map(_does_damage, found)):
            yield from found
            return
        if "numpy" not in names:
            found.clear()
        yield from found
        names = [name for name in names if name != "numpy"]
    for name in sorted(names, key=lambda each: each != "numpy"):
        for outcome in run(name):
            found.append(outcome)
            yield outcome
            if _does_damage(outcome):
                return
    if not found:
        yield Outcome(op.name, "all", device, failures=[f"no installed framework has {device}"])


def _run(op: Definition, name: str, *, device: str, graphs: bool, required: bool) -> list[Outcome]:
    """The outcome, or none if the framework is missing and not `required`."""
    from unified_ops.testing.conformance.run import Run

    try:
        importlib.import_module(f"unified_ops.{name}")
        harness = plugins.load_adapter(name).harness(device)
    except (ModuleNotFoundError, OpNotImplementedError) as reason:
        failures = [f"cannot be checked: {reason}"]
        return [Outcome(op.name, name, device, failures=failures)] if required else []
    with crashes.watched():
        return [Run(op, name, harness, device, graphs).outcome()]


def _does_damage(outcome: Outcome) -> bool:
    return outcome.crashed or any("out of bounds" in text for text in outcome.failures)
