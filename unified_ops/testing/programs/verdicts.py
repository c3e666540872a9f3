"""Run a program, and say how it compares with what it should give."""

from __future__ import annotations

import enum
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from unified_ops.testing.programs import oracle, scripts
from unified_ops.testing.programs.hazards import Analysis, Hazard
from unified_ops.testing.programs.modes import Mode
from unified_ops.testing.programs.program import Program
from unified_ops.testing.programs.running import Died, Outcome, Raised


class Kind(enum.Enum):
    AGREES = "agrees"
    REFUSED = "refused"
    NATIVE = "native ops fail alike"
    WRONG = "wrong value"
    ERROR = "error"
    CRASH = "crash"


FAILURES = (Kind.WRONG, Kind.ERROR, Kind.CRASH)
NEEDLESS = "though the framework can run it"
_OVERWRITTEN = "modified by an inplace operation"


@dataclass(frozen=True)
class Verdict:
    """Programs that fail in the same way have the same `cause`.

    `detail` is specific to one program.
    """

    kind: Kind
    cause: str = ""
    detail: str = ""


@dataclass(frozen=True)
class Judge:
    mode: Mode
    run: Callable[[str], Outcome]
    modules: Sequence[str] = ()
    device: str = "cpu"

    def script(self, program: Program) -> str:
        return scripts.script(program, self.mode, self.modules, self.device)

    def alone(self, program: Program) -> Verdict:
        """Judge the program without checking whether native ops fail too."""
        return _compare(program, self.mode, self.run(self.script(program)))

    def __call__(self, program: Program) -> Verdict:
        ours = self.run(self.script(program))
        verdict = _compare(program, self.mode, ours)
        if verdict.kind not in FAILURES:
            return verdict
        theirs = self.run(self.script(program.twin())) if program.ops else ours
        native = _compare(program, self.mode, theirs)
        if verdict.kind is native.kind is Kind.WRONG:
            is_known = not Analysis(program).hazards.isdisjoint(self.mode.faults)
            is_alike = is_known or _is_excused(program, ours, theirs)
        else:
            is_alike = (native.kind, native.cause) == (verdict.kind, verdict.cause)
        if is_alike or self._is_a_loops_fault(program, verdict):
            return Verdict(Kind.NATIVE, f"{verdict.kind.value}: {verdict.cause}", verdict.detail)
        note = f"In native ops: {native.kind.value} {native.cause}".strip()
        return replace(verdict, detail=f"{verdict.detail}\n{note}")

    def _is_a_loops_fault(self, program: Program, verdict: Verdict) -> bool:
        errors = self.mode.loop_errors if "while" in program.constructs else ()
        if not any(each in verdict.cause for each in errors):
            return False
        # Such a crash depends on what earlier programs left in memory, so it does not happen again.
        return verdict.kind is not Kind.CRASH or self.alone(program).kind is not Kind.CRASH


def _compare(program: Program, mode: Mode, outcome: Outcome) -> Verdict:
    if isinstance(outcome, Died):
        return Verdict(Kind.CRASH, outcome.cause, outcome.log)
    if isinstance(outcome, Raised):
        names = "|".join(map(re.escape, program.ops))
        for message in outcome.messages if names else ():
            if found := re.search(rf"(?<![\w.:])({names}): (.+)", message):
                cause = _gist(found[2].removesuffix(")"))
                if not (
                    Analysis(program).hazards - {Hazard.REPEATED}
                    or any(word in cause for word in mode.lacks)
                ):
                    cause += f", {NEEDLESS}"
                return Verdict(Kind.REFUSED, cause, f"{found[0]}\n{outcome.trace}")
        overwrites = Analysis(program).hazards & {Hazard.SAVED, Hazard.OURS_TO_SAVED}
        if overwrites and _OVERWRITTEN in outcome.messages[0]:
            return Verdict(Kind.REFUSED, "a native op's saved tensor was written", outcome.trace)
        return Verdict(Kind.ERROR, f"{outcome.kind}: {_gist(outcome.messages[0])}", outcome.trace)
    for call, right in enumerate(oracle.expected(program)):
        for label in oracle.labels(program):
            if problem := oracle.difference(outcome[call][label], right[label]):
                orders = {"grad": "a gradient", "second": "a second order"}
                cause = orders.get(label.partition("_")[0], "a value")
                return Verdict(Kind.WRONG, cause, f"In call {call + 1}, {label} {problem}")
    return Verdict(Kind.AGREES)


def _is_excused(program: Program, ours: Outcome, theirs: Outcome) -> bool:
    """Whether each of our wrong arrays equals the array that native ops give."""
    assert isinstance(ours, list) and isinstance(theirs, list)
    # A framework's own write may corrupt a gradient, but ours must keep the old value or refuse.
    is_strict = Hazard.OURS_TO_SAVED in Analysis(program).hazards
    for found, native, right in zip(ours, theirs, oracle.expected(program), strict=True):
        wrong = [label for label in right if oracle.difference(found[label], right[label])]
        if is_strict and wrong and all(each.startswith(("grad_", "second_")) for each in wrong):
            return False
        for label in wrong:
            pair = found[label], native[label]
            if oracle.difference(*pair) or oracle.difference(*reversed(pair)):
                return False
    return True


def _gist(message: str) -> str:
    """The first informative clause of a message, without the names and numbers of one program."""
    lines = [line.strip() for line in message.splitlines() if re.search("[a-z]", line)]
    if lines and re.match("In (transformed|user) code", lines[0]):  # Paddle gives the cause last.
        lines = [line for line in lines if re.match(r"\w*(Error|Exception)", line)][-1:] or lines
    # torch.compile gives the cause on the next line.
    if len(lines) > 1 and lines[0].endswith(" raised:"):
        lines = lines[1:]
    text = re.sub(r"0x\w+|\d+", "N", re.sub(r"'\w+'", "'_'", lines[0] if lines else ""))
    return re.split(r": \[|\. |, @", text)[0][:160]
