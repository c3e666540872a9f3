"""Make a failing program as small as it can be while it fails in the same way."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from unified_ops.testing.programs import oracle
from unified_ops.testing.programs.hazards import Analysis, Invalid
from unified_ops.testing.programs.program import LOOPS, Arm, Block, Body, Program, Step
from unified_ops.testing.programs.verdicts import Verdict

# A simpler body, and the replacement name for each variable that it no longer defines.
_Change = tuple[Body, Mapping[str, str]]


def shrink(
    program: Program, verdict: Verdict, judge: Callable[[Program], Verdict], most_runs: int = 80
) -> tuple[Program, Verdict]:
    hazards, tried, position = Analysis(program).hazards, {program}, 0
    while len(tried) <= most_runs:
        # After a success, continue from the same position, since the earlier changes have just
        # failed.
        candidates = list(enumerate(_simpler(program)))
        for index, candidate in candidates[position:] + candidates[:position]:
            try:
                if candidate in tried or not Analysis(candidate).hazards <= hazards:
                    continue
                oracle.expected(candidate)
            except Invalid:
                continue
            tried.add(candidate)
            found = judge(candidate)
            if (found.kind, found.cause) == (verdict.kind, verdict.cause):
                program, verdict, position = candidate, found, index
                break
            if len(tried) > most_runs:
                break
        else:
            break
    return program, verdict


def _simpler(program: Program) -> Iterator[Program]:
    if program.calls > 1:
        yield replace(program, calls=1)
    if program.backward != "none":
        yield replace(program, backward="none")
    if program.backward in ("repeated", "second"):
        yield replace(program, backward="first")
    for dropped in program.outputs if len(program.outputs) > 1 else ():
        yield replace(program, outputs=tuple(each for each in program.outputs if each != dropped))
    for body, names in _changes(program.body):
        outputs = tuple(dict.fromkeys(names.get(each, each) for each in program.outputs))
        smaller = replace(program, body=_renamed(body, names), outputs=outputs)
        if smaller.inputs("leaf", "constant"):
            yield smaller


def _changes(body: Body) -> Iterator[_Change]:
    for index, statement in reversed(list(enumerate(body))):
        for middle, names in _replacements(statement):
            yield (*body[:index], *middle, *body[index + 1 :]), names


def _replacements(statement: Step | Block) -> Iterator[_Change]:
    yield (), {}
    for stand_in in dict.fromkeys((*statement.operands, "x")) if statement.results else ():
        yield (), dict.fromkeys(statement.results, stand_in)
    if isinstance(statement, Step):
        if statement.hooked:
            yield (replace(statement, hooked=False),), {}
        if statement.style != "native" and statement.form.has_formula:
            yield (replace(statement, style="native"),), {}
        if statement.style in ("name", "class"):
            yield (replace(statement, style="module"),), {}
        return
    arms, result = statement.arms, statement.result
    start = {result: statement.operands[0]} if statement.construct in LOOPS else {}
    for arm in arms:
        yield _renamed(arm.body, start), {result: arm.result}
    for index, arm in enumerate(arms):
        for body, names in _changes(arm.body):
            changed = (*arms[:index], Arm(body, arm.result), *arms[index + 1 :])
            yield (replace(statement, arms=changed),), names


def _renamed(body: Body, names: Mapping[str, str]) -> Body:
    """`body` with each use of a variable renamed."""
    found: list[Step | Block] = []
    for each in body:
        each = replace(each, operands=tuple(names.get(name, name) for name in each.operands))
        if isinstance(each, Block):
            arms = (Arm(_renamed(a.body, names), names.get(a.result, a.result)) for a in each.arms)
            each = replace(each, arms=tuple(arms))
        found.append(each)
    return tuple(found)
