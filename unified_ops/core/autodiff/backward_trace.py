"""Write down a backward that only calls other ops, so that a bridge can run it with no Python.

A program works on registers: the op's arguments, its outputs, their cotangents, the program's
constants, and then what each step returns.
"""

from __future__ import annotations

import dis
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from unified_ops.core.autodiff import gradient
from unified_ops.core.definition.definition import Definition
from unified_ops.core.plugins import registry
from unified_ops.core.schema.model import Type


class BackwardTrace(NamedTuple):
    """`gradients` has a register for each of `op.tensor_arguments`, or None if it is not wanted."""

    constants: list[tuple[Definition, int, Any]]  # Each is that argument of that op.
    steps: list[tuple[Definition | None, list[int]]]  # A step with no op is `zeros_like`.
    gradients: list[int | None]
    conditions: list[tuple[int, int]]  # It serves a call only if each argument equals its number.


def trace_backward(op: Definition, absent: int, tracked: int) -> BackwardTrace | None:
    """For calls whose `absent` arguments are None, and whose `tracked` ones want a gradient.

    Bit i of a mask stands for argument i. Gives None if the backward does more than call ops.
    """
    if op.backward is None or not _is_plain(op) or any(y.type.optional for y in op.outputs):
        return None
    types = [each.type for each in op.schema.arguments] + [each.type for each in op.outputs] * 2
    given = [_Register(kind) for kind in types]
    count, recorder = len(op.schema.arguments), _Recorder()
    for index, kind in enumerate(types[:count]):
        if kind.base in ("int", "float", "Scalar") and not kind.is_list:
            given[index] = _Number(kind, index, recorder.conditions)
    values = [None if absent >> index & 1 else given[index] for index in range(count)]
    wanted = [bool(tracked >> index & 1) for index in op.tensor_arguments]
    outputs, cotangents = given[count : -len(op.outputs)], given[-len(op.outputs) :]
    try:
        found = gradient.call_backward(op, recorder, values, outputs, cotangents, wanted)
        if not _is_blind(op.backward.function, recorder.names):
            return None
    except Exception:
        return None
    order = [*given, *recorder.constants, *recorder.results]
    numbers = {id(each): number for number, each in enumerate(order)}
    pairs = list(zip(found, wanted, strict=True))
    if not all(type(each) is _Register and each._type.is_tensor for each, wants in pairs if wants):
        return None
    return BackwardTrace(
        [each._origin for each in recorder.constants],
        [(step, [numbers[id(each)] for each in taken]) for step, taken in recorder.steps],
        [numbers[id(each)] if wants else None for each, wants in pairs],
        recorder.conditions,
    )


def _is_blind(function: Any, attributes: set[str]) -> bool:
    """Whether the function has no way to tell a register from a value without the register knowing.

    Such ways are a global such as isinstance, nested code, a pattern, `except`, and `is` with
    anything but None.
    """
    code = function.__code__
    if code.co_freevars or function.__defaults__ or function.__kwdefaults__:
        return False
    return attributes.issuperset(code.co_names) and not any(
        step.opname.startswith(("MATCH_", "MAKE_FUNCTION", "POP_EXCEPT"))
        or (step.opname == "IS_OP" and (last.opname, last.argval) != ("LOAD_CONST", None))
        for last, step in itertools.pairwise(dis.get_instructions(code))
    )


def _is_plain(op: Definition) -> bool:
    types = [*(each.type for each in op.schema.arguments), *(each.type for each in op.outputs)]
    return not op.mutated and not any(
        each.base == "ScalarType" or (each.is_tensor and each.is_list) for each in types
    )


class _Register:
    """A value that can only be passed on."""

    __slots__ = ("_origin", "_type")

    def __init__(self, kind: Type, origin: Any = None) -> None:
        self._type, self._origin = kind, origin

    def _refuse(self, *others: Any) -> Any:
        raise TypeError("the backward looks at a value")

    __bool__ = __eq__ = __hash__ = __repr__ = _refuse


class _Number(_Register):
    """One that may also be compared with a small int, which it then claims to equal."""

    __slots__ = ("_conditions", "_index")

    def __init__(self, kind: Type, index: int, conditions: list[tuple[int, int]]) -> None:
        super().__init__(kind)
        self._index, self._conditions = index, conditions

    def __eq__(self, other: object) -> bool:
        if type(other) is not int or abs(other) >= 2**31:
            raise TypeError("the backward looks at a value")
        self._conditions.append((self._index, other))
        return True

    __hash__ = _Register.__hash__


class _Recorder:
    """An `xp` that has `ops` and `zeros_like` alone."""

    def __init__(self) -> None:
        self.names = {"ops", "zeros_like"}
        self.conditions: list[tuple[int, int]] = []
        self.constants: list[_Register] = []
        self.results: list[_Register] = []
        self.steps: list[tuple[Definition | None, list[_Register]]] = []
        self.ops = _Operators(self, "")

    def zeros_like(self, x: _Register, /) -> _Register:
        if not x._type.is_tensor:
            raise TypeError("only a tensor has zeros like it")
        self.steps.append((None, [x]))
        self.results.append(_Register(x._type))
        return self.results[-1]

    def call(self, op: Definition, values: Sequence[Any]) -> Any:
        if not _is_plain(op) or any(each.type.optional for each in op.outputs):
            raise TypeError("a program cannot hold this op")
        values = op.normalize(
            [
                [each] if isinstance(each, _Register) and argument.type.is_list else each
                for argument, each in zip(op.schema.arguments, values, strict=True)
            ],
            (_Register,),
        )
        self.steps.append((op, [self._register(op, *each) for each in enumerate(values)]))
        made = [_Register(each.type) for each in op.outputs]
        self.results += made
        return made[0] if len(made) == 1 else tuple(made)

    def _register(self, op: Definition, index: int, value: Any) -> _Register:
        kind = op.schema.arguments[index].type
        items = value if type(value) is tuple else (value,)
        if not any(isinstance(each, _Register) for each in items):
            if kind.is_tensor and value is not None:
                raise TypeError("a constant is no tensor")
            self.constants.append(_Register(kind, (op, index, value)))
            return self.constants[-1]
        if len(items) > 1 or (items[0]._type.base, items[0]._type.is_list) != (
            kind.base,
            kind.is_list,
        ):
            raise TypeError("the value would need converting")
        return items[0]


class _Operators:
    """`xp.ops`, or a name under it."""

    def __init__(self, recorder: _Recorder, name: str) -> None:
        self._recorder, self._name = recorder, name

    def __getattr__(self, name: str) -> _Operators:
        self._recorder.names.add(name)
        return _Operators(self._recorder, f"{self._name}::{name}" if self._name else name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        op = registry.get(self._name)
        return self._recorder.call(op, op.bind(args, kwargs))
