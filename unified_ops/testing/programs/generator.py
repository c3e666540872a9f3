"""Generate a random program from a seed."""

from __future__ import annotations

import contextlib
import itertools
import random
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unified_ops.core.plugins import registry
from unified_ops.testing.programs import oracle
from unified_ops.testing.programs.hazards import Analysis, Hazard, Invalid
from unified_ops.testing.programs.modes import Mode
from unified_ops.testing.programs.program import (
    LOOPS,
    RECOMPUTED,
    Arm,
    Block,
    Construct,
    Program,
    Step,
    Style,
    walk,
)
from unified_ops.testing.programs.vocabulary import Vocabulary, random_inputs

_BACKWARDS = {"none": 3, "first": 4, "repeated": 1.5, "second": 2}
_MOST_DRAWS = 40
_AIMS = (Hazard.OURS_TO_SAVED, Hazard.VIEW, Hazard.SAVED, Hazard.VIEW, Hazard.ARGUMENT)


def generate(seed: int, mode: Mode, vocabulary: Vocabulary, risk: float = 0.1) -> Program:
    """Generate a program that calls one of our ops and that the oracle can judge.

    `risk` is the chance that the program is allowed each hazard that is not safe in `mode`. Few
    programs then really contain one. So unless `risk` is 0, every eighth seed is redrawn until its
    program contains a chosen hazard. Raises `Invalid` if no draw succeeds.
    """
    rng = random.Random(f"{mode.name} {seed}")
    aims = {_AIMS[seed // 8 % len(_AIMS)]} if risk and seed % 8 == 7 else set()
    safe = {Hazard.REPEATED, *mode.safe}
    aims -= set(mode.never)
    problem = Invalid("no program calls the op")
    for _ in range(_MOST_DRAWS * (25 if aims else 1)):
        allowed = {each for each in Hazard if each in safe or rng.random() < risk}
        try:
            program = _Draw(rng, mode, vocabulary, allowed - set(mode.never) | aims).program()
            if program.ops and aims <= Analysis(program).hazards:
                oracle.expected(program)
                return program
        except Invalid as reason:
            problem = reason
    raise problem


class _Draw:
    def __init__(
        self, rng: random.Random, mode: Mode, vocabulary: Vocabulary, allowed: set[Hazard]
    ) -> None:
        self._rng, self._mode, self._allowed = rng, mode, allowed
        self._names = (f"v{index}" for index in itertools.count(1))
        backwards = [each for each in mode.backwards if each in vocabulary.backwards]
        self._start = Program(
            given=random_inputs(np.random.default_rng(rng.getrandbits(32))) + vocabulary.inputs,
            body=(),
            outputs=(),
            backward=rng.choices(backwards, [_BACKWARDS[each] for each in backwards])[0],
            variant=rng.choices(list(mode.variants), list(mode.variants.values()))[0],
        )
        self._forms = [
            each
            for each in vocabulary.forms
            if self._is_differentiable(f"{each.arguments} {each.ours}" if each.op else each.native)
            and (
                allowed - {Hazard.REPEATED}
                or not (each.writes and "a write in place" in mode.lacks)
            )
        ]
        # No hooks in a second order, where the number of hook calls depends on what each backward
        # saved.
        self._has_hooks = mode.hooks and self._start.backward in ("first", "repeated")

    def program(self) -> Program:
        program, length = self._start, self._rng.randint(3, 7)
        scope = Analysis(program).scope
        for _ in range(30 * length):
            with contextlib.suppress(Invalid):
                kinds = {name: each.kind for name, each in scope.items()}
                longer = replace(program, body=(*program.body, self._statement(kinds, depth=0)))
                analysis = Analysis(longer)
                if analysis.hazards <= self._allowed:
                    program, scope = longer, analysis.scope
            if len(program.body) == length:
                break
        # Most results that nothing reads are returned. The others stay unused.
        made = [name for name, each in scope.items() if each.memory.role == "local"]
        read = {name for each in walk(program.body) for name in _read_by(each)}
        outputs = [n for n in made if self._rng.random() < (0.15 if n in read else 0.75)]
        program = replace(program, outputs=tuple(outputs[-3:] or made[-1:]))
        if not program.outputs or not program.inputs("leaf", "constant"):
            raise Invalid("it takes or returns nothing")
        hooked = {s.results[0] for s in program.steps if s.hooked}
        if self._mode.compiler in ("ast", "graph") and hooked - read - set(program.outputs):
            raise Invalid("MindSpore drops whatever leads only to a hook, and a write with it")
        Analysis(program)
        return program

    def _statement(self, kinds: dict[str, str], depth: int) -> Step | Block:
        """Draw one statement, and add the variables that it defines to `kinds`."""
        constructs = [each for each in self._mode.constructs if self._suits(each, depth)]
        if constructs and self._rng.random() < (0.3, 0.05, 0)[depth]:
            return self._block(self._rng.choice(constructs), kinds, depth)
        return self._step(kinds)

    def _suits(self, construct: Construct, depth: int) -> bool:
        if construct in RECOMPUTED or construct == "saved hooks":
            backward = self._start.backward
            # These constructs free what they saved. Only torch's non-reentrant ones allow a second
            # backward.
            is_kept = self._mode.framework == "torch" and construct != "reentrant"
            if depth or backward == "none" or (backward == "repeated" and not is_kept):
                return False
        return self._is_differentiable(construct)

    def _is_differentiable(self, text: str) -> bool:
        faulty = self._mode.first_order_only if self._start.backward == "second" else ()
        return not any(word in text for word in faulty)

    def _step(self, kinds: dict[str, str]) -> Step:
        rng, present = self._rng, set(kinds.values())
        forms = [f for f in self._forms if all(map(present.intersection, f.takes.values()))]
        forms = [each for each in forms if each.op not in self._mode.refused]
        form = rng.choices(forms, [each.weight for each in forms])[0]
        operands = tuple(self._pick(kinds, wanted) for wanted in form.takes.values())
        results = tuple(next(self._names) for _ in form.gives)
        kinds.update(zip(results, form.gives.values(), strict=True))
        styles: list[Style] = ["module", "name"]
        if self._mode.framework == "mindspore" and form.op and registry.get(form.op).is_plain:
            styles.append("class")
        hooked = self._has_hooks and rng.random() < 0.08
        # If one of several results is unused, its hook gets None. A compiled hook fails on None.
        hooked &= len(results) == 1 or self._mode.compiler == "eager"
        return Step(form, operands, results, rng.choice(styles) if form.op else "native", hooked)

    def _block(self, construct: Construct, kinds: dict[str, str], depth: int) -> Block:
        has_operand = construct == "if" or construct in LOOPS
        operands = (self._pick(kinds, ["matrix"]),) if has_operand else ()
        result, arms = next(self._names), []
        for _ in range(2 if construct == "if" else 1):
            inner = {**kinds, result: "matrix"} if construct in LOOPS else dict(kinds)
            body = tuple(self._statement(inner, depth + 1) for _ in range(self._rng.randint(1, 3)))
            made = [name for each in body for name in each.results if inner[name] == "matrix"]
            if not made:
                raise Invalid("an arm gives a new matrix")
            arms.append(Arm(body, made[-1]))
        kinds[result] = "matrix"
        return Block(construct, operands, tuple(arms), result)

    def _pick(self, kinds: dict[str, str], wanted: Sequence[str]) -> str:
        """Pick a variable.

        Recent ones are the most likely, so that statements depend on each other.
        """
        names = [name for name, kind in kinds.items() if kind in wanted]
        given = {each.name: 2 if each.role == "leaf" else 1 for each in self._start.given}
        weights = [given.get(name, 2 + 10 / (len(names) - i)) for i, name in enumerate(names)]
        return self._rng.choices(names, weights)[0]


def _read_by(statement: Step | Block) -> list[str]:
    if isinstance(statement, Block):
        return list(statement.operands)
    return [
        statement.names[key] for key in statement.form.takes if key not in statement.form.writes
    ]
