"""Track a program's memory, to tell whether it is well defined and where a framework may fail."""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass, replace

from unified_ops.testing.programs.program import (
    LOOPS,
    RECOMPUTED,
    Arm,
    Block,
    Body,
    Program,
    Step,
    free_names,
    walk,
)

_ENDS_IN_VIEW = re.compile(r"\.reshape\(\([\d, ]+\)\)$")


class Hazard(enum.Enum):
    """Something that is well defined, but that some framework's own ops refuse or get wrong."""

    VIEW = "a write to a view, or to a tensor that has one"
    ARGUMENT = "a write to an argument"
    STATE = "a write to a tensor that outlives the call"
    FLOW = "a native write, or one with a gradient, in control flow to a tensor from outside it"
    SAVED = "a native write to a tensor that a backward needs"
    OURS_TO_SAVED = "our write to a tensor that a backward needs"
    REPEATED = "a write to a result, or to an operand, of what is computed twice"


class Invalid(Exception):
    """The program is not well defined, or means something different in each framework."""


@dataclass(eq=False)
class _Memory:
    role: str = "local"
    has_gradient: bool = False
    saved: bool = False
    viewed: bool = False
    hooked: bool = False
    statement: object = None


@dataclass(frozen=True)
class Variable:
    kind: str
    memory: _Memory
    writable: bool = True


Scope = dict[str, Variable]


class Analysis:
    """Finds a program's `hazards`, or raises `Invalid`. `scope` holds the variables at its end."""

    def __init__(self, program: Program) -> None:
        self.hazards: set[Hazard] = set()
        self._backward = program.backward != "none"
        self._outside_flow: list[_Memory] = []
        self._statements: list[object] = []
        self._written: list[object] = []
        self._read_twice: list[_Memory] = []
        self.scope: Scope = {}
        for each in program.given:
            is_leaf = each.role == "leaf"
            memory = _Memory(each.role, has_gradient=is_leaf and self._backward)
            self.scope[each.name] = Variable(each.kind, memory, writable=not is_leaf)
        self._body(program.body, self.scope)
        if any(self._statements.count(each) > 1 for each in self._written):
            self.hazards.add(Hazard.REPEATED)
        outputs = [_find(self.scope, name) for name in program.outputs]
        if any(each.memory.role != "local" for each in outputs):
            raise Invalid("it returns an input")
        if outputs and self._backward and not any(each.memory.has_gradient for each in outputs):
            raise Invalid("its loss has no gradient")
        overwrites = self.hazards & {Hazard.SAVED, Hazard.OURS_TO_SAVED}
        if overwrites and program.constructs & {"saved hooks", *RECOMPUTED}:
            raise Invalid("no framework watches a tensor that is saved by a hook")

    def _body(self, body: Body, scope: Scope) -> None:
        for each in body:
            if isinstance(each, Step):
                self._step(each, scope)
            else:
                self._block(each, scope)

    def _step(self, step: Step, scope: Scope) -> None:
        form, names = step.form, step.names
        operands = {key: _find(scope, names[key]) for key in form.takes}
        if any(each.kind not in form.takes[key] for key, each in operands.items()):
            raise Invalid("an operand has another shape")
        has_gradient = any(each.memory.has_gradient for each in operands.values())
        statement = id(form), *(each.memory for each in operands.values())
        if statement in self._statements and not form.writes:
            self._read_twice += [each.memory for each in operands.values()]
        self._statements.append(statement)
        for key in form.writes:
            for other, each in operands.items():
                is_read_alike = names[other] == names[key] and other not in form.writes
                if other != key and each.memory is operands[key].memory and not is_read_alike:
                    raise Invalid("a write overlaps another operand")
            self._write(step, operands[key], has_gradient and key not in form.constants)
        for index, (key, kind) in enumerate(form.gives.items()):
            if form.alias and index == 0:
                source = next(iter(operands.values()))
                source.memory.viewed |= form.alias == "view"
                scope[names[key]] = replace(source, kind=kind)
            else:
                memory = _Memory(has_gradient=has_gradient and key not in form.constants)
                # A form that ends by reshaping the op's result gives a view.
                memory.viewed = bool(_ENDS_IN_VIEW.search(form.ours))
                scope[names[key]] = Variable(kind, replace(memory, statement=statement))
        for key in form.saves if has_gradient else ():
            scope[names[key]].memory.saved = True
        if step.hooked:
            if form.alias or not step.results or not scope[step.results[0]].memory.has_gradient:
                raise Invalid("a hook needs a new tensor with a gradient")
            scope[step.results[0]].memory.hooked = True

    def _write(self, step: Step, target: Variable, has_gradient: bool) -> None:
        memory = target.memory
        if not target.writable or memory.hooked or (has_gradient and memory.role != "local"):
            raise Invalid("the tensor may not be written")
        memory.has_gradient |= has_gradient
        self._written.append(memory.statement)
        if memory in self._read_twice:
            self.hazards.add(Hazard.REPEATED)
        if memory.viewed:
            self.hazards.add(Hazard.VIEW)
        if memory.role != "local":
            self.hazards.add(Hazard.STATE if memory.role == "state" else Hazard.ARGUMENT)
        if (step.style == "native" or memory.has_gradient) and memory in self._outside_flow:
            self.hazards.add(Hazard.FLOW)
        if memory.saved:
            self.hazards.add(Hazard.SAVED if step.style == "native" else Hazard.OURS_TO_SAVED)

    def _block(self, block: Block, scope: Scope) -> None:
        operands = [_find(scope, name) for name in block.operands]
        if any(each.kind != "matrix" for each in operands):
            raise Invalid("a block takes a matrix")
        inner, outside = dict(scope), self._outside_flow
        if block.construct in ("if", "while"):
            self._outside_flow = [each.memory for each in scope.values()]
        if block.construct in RECOMPUTED:
            taken = [_find(scope, name) for name in free_names(block.arms[0].body)]
            inner = {name: replace(each, writable=False) for name, each in scope.items()}
            if any(isinstance(each, Step) and each.hooked for each in walk(block.arms[0].body)):
                raise Invalid("the first run of what is recomputed may have no gradient to hook")
            for each in taken:
                each.memory.saved = True
        if block.construct in LOOPS:
            inner[block.result] = replace(operands[0], writable=False)
            inner[block.result] = Variable("matrix", self._arm(block.arms[0], inner), False)
        found = [self._arm(arm, inner) for arm in block.arms]
        self._outside_flow = outside
        memory = _Memory(
            has_gradient=all(each.has_gradient for each in found),
            saved=any(each.saved for each in found),
            viewed=any(each.viewed for each in found),
            hooked=any(each.hooked for each in found),
            statement=found[0].statement,
        )
        if any(each.has_gradient for each in found) != memory.has_gradient:
            raise Invalid("only one arm has a gradient")
        if block.construct == "while" and operands[0].memory.has_gradient != memory.has_gradient:
            raise Invalid("a graph's loop cannot gain a gradient, or lose one")
        if block.construct in RECOMPUTED and not memory.has_gradient:
            raise Invalid("there is nothing to recompute")
        scope[block.result] = Variable("matrix", memory, block.construct not in RECOMPUTED)

    def _arm(self, arm: Arm, outer: Scope) -> _Memory:
        scope = dict(outer)
        self._body(arm.body, scope)
        result = _find(scope, arm.result)
        if result.kind != "matrix" or any(each.memory is result.memory for each in outer.values()):
            raise Invalid("an arm gives a new matrix")
        return result.memory


def _find(scope: Scope, name: str) -> Variable:
    if name not in scope:
        raise Invalid(f"{name} is not defined")
    return scope[name]
