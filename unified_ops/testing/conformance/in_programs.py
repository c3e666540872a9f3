"""Check an op inside small programs: beside writes, branches, hooks and further backwards."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.samples import Case
from unified_ops.testing.conformance.comparison import Mismatch
from unified_ops.testing.programs.generator import generate
from unified_ops.testing.programs.hazards import Invalid
from unified_ops.testing.programs.modes import MODES, Mode
from unified_ops.testing.programs.rendering import Renderer
from unified_ops.testing.programs.running import run_here
from unified_ops.testing.programs.sampled import control, vocabulary_of
from unified_ops.testing.programs.shrinking import shrink
from unified_ops.testing.programs.verdicts import FAILURES, Judge, Kind
from unified_ops.testing.programs.vocabulary import Vocabulary

_EAGER_PROGRAMS = 4
# The compiler of each framework, for one more program.
COMPILERS = {"torch": "compile", "mindspore": "ast", "paddle": "graph"}


def check(op: Definition, case: Case, framework: str, device: str, graphs: bool) -> str | None:
    """Run the op in generated programs, and raise with the smallest one that fails.

    Returns the reason if no program could be judged.
    """
    vocabulary = vocabulary_of(op, case)
    modes = [_eager(framework)] * _EAGER_PROGRAMS + [_compiled(framework)] * graphs
    reasons = [_check_one(vocabulary, mode, seed, device) for seed, mode in enumerate(modes)]
    return reasons[0] if all(reasons) else None


def _check_one(vocabulary: Vocabulary, mode: Mode, seed: int, device: str) -> str | None:
    try:
        program = generate(seed, mode, vocabulary, risk=0)
    except Invalid as reason:
        return f"no program could be made of its sample: {reason}"
    judge = Judge(mode, run_here, device=device).alone
    verdict = judge(program)
    if verdict.kind not in FAILURES:
        return verdict.detail.splitlines()[0] if verdict.kind is Kind.REFUSED else None
    with contextlib.suppress(Invalid):
        if (native := judge(control(program))).kind in FAILURES:
            return f"{mode.framework}'s own ops fail in its place: {native.cause}"
    program, verdict = shrink(program, verdict, judge, most_runs=40)
    what = verdict.detail if verdict.kind is Kind.WRONG else verdict.cause
    source = Renderer(program, mode).text.replace("\n\n\n", "\n")
    raise Mismatch(f"{what}, in {mode.name} (backward: {program.backward})\n{source}")


# These modes avoid more of the frameworks' own bugs than the full modes do, because a crash here
# would end the caller's process.
def _eager(framework: str) -> Mode:
    mode = MODES[f"{framework}-eager"]
    return replace(mode, backwards=("none", "first")) if framework == "mindspore" else mode


def _compiled(framework: str) -> Mode:
    return replace(
        MODES[f"{framework}-{COMPILERS[framework]}"],
        backwards=("none", "first"),
        constructs=("for", "function"),
        hooks=False,
        variants={"": 1},
    )
