"""Run the conformance kit on an op, in each framework."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from unified_ops.core.definition.decorators import Op
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError, UnifiedOpsWarning
from unified_ops.core.plugins import extensions, registry
from unified_ops.core.plugins.harness import Harness
from unified_ops.core.plugins.registry import definition_of
from unified_ops.testing.conformance import crashes
from unified_ops.testing.conformance.outcome import Outcome


def check_op(
    op: Op | str,
    *,
    frameworks: Iterable[str] | None = None,
    device: str = "cpu",
    graphs: bool = True,
) -> None:
    """Run the conformance kit on an op. The kit starts from the op's samples.

    An op that is not registered yet gets registered. An op that has neither a reference nor a
    kernel for `device` is skipped with a warning.

    Args:
        op: What `uo.op` returned, or the name of a registered op.
        frameworks: Their names. Each must have `device`. By default, every installed framework that
            has it.
        device: Such as `"cpu"`, `"npu"` or `"cuda"`.
        graphs: Whether to check compiled graphs too.

    Raises:
        AssertionError: If a check fails. The message shows the smallest calls that fail.

    Example:
        >>> uo.testing.check_op("silu", frameworks=["numpy"])
    """
    if reason := _check(op, frameworks=frameworks, device=device, graphs=graphs):
        warnings.warn(reason, UnifiedOpsWarning, stacklevel=2)


def conformance_test(ops: Iterable[Op | str], **options: Any) -> Callable[..., None]:
    """Make a pytest test that runs the conformance kit, with one case for each op.

    Args:
        ops: Ops, or the names of registered ops.
        **options: The options of `check_op`.

    Returns:
        The test. Assign it to a name that starts with `test_`, so that pytest finds it.

    Example:
        >>> test_ops = uo.testing.conformance_test(["silu", "gelu"], frameworks=["numpy"])
    """
    import pytest

    def test(op: Op | str) -> None:
        if reason := _check(op, **options):
            pytest.skip(reason)

    return pytest.mark.parametrize("op", list(ops), ids=lambda op: getattr(op, "name", op))(test)


def _check(op: Op | str, **options: Any) -> str | None:
    """Raise an error if the op fails. Return the reason if it was skipped."""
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
    """Yield an outcome for each framework. Stop if the op crashes or writes out of bounds."""
    registry.register(op)
    named = frameworks is not None
    names = [frameworks] if isinstance(frameworks, str) else list(frameworks or ())
    found = False
    for name in in_order(names or extensions.adapter_names(), device):
        is_wanted = name in names or not names
        if not is_wanted and not is_screened(op, device):
            continue
        try:
            harness = harness_of(name, device)
        except (ModuleNotFoundError, OpNotImplementedError) as reason:
            if named:
                found = True
                yield unchecked(op.name, name, device, reason)
            continue
        outcome = run_in(op, name, harness, device, graphs)
        if is_wanted or does_damage(outcome):
            found = True
            yield outcome
        if does_damage(outcome):
            return
    if not found:
        yield nowhere(op.name, device)


def in_order(frameworks: Iterable[str], device: str) -> list[str]:
    """Order the frameworks. On the CPU, NumPy goes first even if it was not asked for."""
    names = dict.fromkeys([*(["numpy"] if device == "cpu" else []), *frameworks])
    return sorted(names, key=lambda name: name != "numpy")


def is_screened(op: Definition, device: str) -> bool:
    """Whether the op must pass in NumPy without a crash or an overrun before it runs elsewhere.

    Only NumPy can run in a forked child, where a crash ends just the child. Its guard bytes also
    catch an overrun before that can corrupt a framework's heap.
    """
    return device == "cpu" and bool(op.kernels.get("cpu"))


def harness_of(framework: str, device: str) -> Harness:
    """Imports the framework. Raises OpNotImplementedError if it lacks the device."""
    importlib.import_module("unified_ops.numpy")  # The oracle needs the NumPy adapter.
    importlib.import_module(f"unified_ops.{framework}")
    return extensions.load_adapter(framework).harness(device)


def run_in(op: Definition, framework: str, harness: Harness, device: str, graphs: bool) -> Outcome:
    from unified_ops.testing.conformance.run import Run

    def work() -> list[Outcome]:
        with crashes.watched():
            return [Run(op, framework, harness, device, graphs).outcome()]

    try:
        forks = framework == "numpy" and is_screened(op, device)
        (outcome,) = crashes.isolated(work) if forks else work()
    except crashes.Crash as crash:
        return crash.as_outcome()
    return outcome


def unchecked(op: str, framework: str, device: str, reason: object) -> Outcome:
    return Outcome(op, framework, device, failures=[f"cannot be checked: {reason}"])


def nowhere(op: str, device: str) -> Outcome:
    return Outcome(op, "all", device, failures=[f"no installed framework has {device}"])


def does_damage(outcome: Outcome) -> bool:
    return outcome.crashed or any("out of bounds" in text for text in outcome.failures)
