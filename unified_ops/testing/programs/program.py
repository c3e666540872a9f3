"""A program as data, from which `rendering` writes source for any framework."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

Backward = Literal["none", "first", "repeated", "second"]
# How one of our ops is called. With "native", the framework's own ops take its place.
Style = Literal["module", "name", "class", "native"]
Construct = Literal["if", "for", "while", "function", "recompute", "reentrant", "saved hooks"]
LOOPS = ("for", "while")
RECOMPUTED = ("recompute", "reentrant")
FUNCTIONS = ("function", *RECOMPUTED)


@dataclass(frozen=True, eq=False)
class Form:
    """A statement with placeholders. `takes` and `gives` map the placeholders to kinds of tensor.

    `native` is the statement's source, written with the functions of `modes.Dialect`. Names that
    start with an underscore are its temporaries. If the form uses our op `op`, then `ours` is the
    same statement written with that op, and `call` in it means the op called with `arguments`.

    A backward needs the tensors in `saves`. Those in `constants` get no gradient from this
    statement. If `alias` is set, the first result is the first operand, or a view of it.
    """

    native: str
    takes: Mapping[str, tuple[str, ...]]
    gives: Mapping[str, str]
    op: str | None = None
    ours: str = ""
    arguments: Mapping[str, str] = field(default_factory=dict)
    saves: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    constants: tuple[str, ...] = ()
    alias: Literal["same", "view"] | None = None
    weight: float = 1

    @property
    def has_formula(self) -> bool:
        """False if `native` calls the op's reference, which only the oracle can run."""
        return "reference(" not in self.native


@dataclass(frozen=True, eq=False)
class Input:
    """A tensor from outside, with its data for each call.

    A "leaf" is an argument with a gradient, and a "constant" is an argument without one. A "state"
    is not an argument. It is made once, from the first data, and keeps what each call writes.
    """

    name: str
    kind: str
    role: Literal["leaf", "constant", "state"]
    data: tuple[np.ndarray, ...]


@dataclass(frozen=True)
class Step:
    """One use of a form. With `hooked`, a tensor hook doubles the gradient of the first result."""

    form: Form
    operands: tuple[str, ...]
    results: tuple[str, ...]
    style: Style = "native"
    hooked: bool = False

    @property
    def names(self) -> dict[str, str]:
        """The variable for each of the form's placeholders."""
        placeholders = [*self.form.takes, *self.form.gives]
        return dict(zip(placeholders, self.operands + self.results, strict=True))


@dataclass(frozen=True)
class Arm:
    body: tuple[Step | Block, ...]
    result: str


@dataclass(frozen=True)
class Block:
    """A control-flow construct, or a call of a nested function.

    An "if" has two arms and tests its operand. A loop runs twice and carries `result`, which starts
    as its operand. The other constructs have one arm and no operand.
    """

    construct: Construct
    operands: tuple[str, ...]
    arms: tuple[Arm, ...]
    result: str

    @property
    def results(self) -> tuple[str, ...]:
        return (self.result,)


Body = tuple[Step | Block, ...]


@dataclass(frozen=True)
class Program:
    """A function that returns a loss and `outputs`. `variant` is a key of its mode's `variants`."""

    given: tuple[Input, ...]
    body: Body
    outputs: tuple[str, ...]
    backward: Backward = "none"
    variant: str = ""
    calls: int = 2

    def inputs(self, *roles: str) -> list[Input]:
        """The inputs in `given` that the program uses, and that have one of these roles."""
        used = {*free_names(self.body), *self.outputs}
        return [each for each in self.given if each.name in used and each.role in roles]

    @property
    def steps(self) -> list[Step]:
        return [each for each in walk(self.body) if isinstance(each, Step)]

    @property
    def constructs(self) -> set[str]:
        return {each.construct for each in walk(self.body) if isinstance(each, Block)}

    @property
    def ops(self) -> set[str]:
        return {each.form.op for each in self.steps if each.form.op and each.style != "native"}

    def twin(self) -> Program:
        """The same program in native ops."""
        return self.with_steps(lambda step: replace(step, style="native"))

    def with_steps(self, change: Callable[[Step], Step]) -> Program:
        return replace(self, body=_changed(self.body, change))


def walk(body: Sequence[Step | Block]) -> Iterator[Step | Block]:
    for each in body:
        yield each
        for arm in each.arms if isinstance(each, Block) else ():
            yield from walk(arm.body)


def free_names(body: Sequence[Step | Block]) -> list[str]:
    """The variables that `body` reads or writes, but does not define."""
    defined = {name for each in walk(body) for name in each.results}
    used = (name for each in walk(body) for name in each.operands)
    return [name for name in dict.fromkeys(used) if name not in defined]


def _changed(body: Body, change: Callable[[Step], Step]) -> Body:
    return tuple(
        change(each)
        if isinstance(each, Step)
        else replace(each, arms=tuple(Arm(_changed(a.body, change), a.result) for a in each.arms))
        for each in body
    )
