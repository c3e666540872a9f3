"""The source of one path through a traced function, and symbols for its run-time numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from unified_ops.adapters.common.functions import as_tuple
from unified_ops.core.shapes.dims import NeedsKnownDimension, Undecided, Unknown


class Fork(BaseException):
    """Stops a trace at a new branch. An author's `except Exception` does not catch it."""


class Name(str):
    """A variable of the generated function."""


class Script:
    """The lines of one path after its last branch. `choices` is the way taken at each branch."""

    def __init__(self, choices: Sequence[bool], namespace: dict[str, Any]) -> None:
        self.lines: list[str] = []
        self._choices, self._namespace = choices, namespace
        self._taken: dict[Name, bool] = {}
        self._assigned = 0
        self._numbers: dict[tuple[Any, ...], Number] = {}
        self._shared: dict[str, Name] = {}

    def assign(self, template: str, *values: Any) -> Name:
        source = template.format(*map(self.source, values))
        self._assigned += 1
        self.lines.append(f"v{self._assigned} = {source}")
        return Name(f"v{self._assigned}")

    def shared(self, template: str, *values: Any) -> Name:
        """Like `assign`, but computed only once. Use it for a value that no write can change."""
        source = template.format(*map(self.source, values))
        if source not in self._shared:
            self._shared[source] = self.assign("{}", Name(source))
        return self._shared[source]

    def source(self, value: Any) -> str:
        if isinstance(value, Number):
            return self.shared(value.template, *value.operands)
        if isinstance(value, Name):
            return value
        if isinstance(value, tuple | list):
            return as_tuple(map(self.source, value))
        return repr(value) if type(value) in (bool, int) else self.closed_over(value)

    def closed_over(self, value: Any) -> Name:
        """A name for any object. Two paths give equal names to the objects before they part."""
        path = "".join("ft"[choice] for choice in self._taken.values())
        self._assigned += 1
        name = Name(f"_uo_{path}{self._assigned}")
        self._namespace.setdefault(name, value)
        return name

    def number(self, cls: type[Number], template: str, *operands: Any) -> Any:
        """One object for each expression, so that `is` tells which dimensions are surely equal."""
        key = (template, *((id(x),) if isinstance(x, Number) else x for x in operands))
        return self._numbers.setdefault(key, cls(self, template, operands))

    def decide(self, condition: Number) -> bool:
        name = Name(self.source(condition))
        if name not in self._taken:
            if len(self._taken) == len(self._choices):
                raise Fork(name)
            self._taken[name] = self._choices[len(self._taken)]
            self.lines.clear()
        return self._taken[name]


def _arithmetic(sign: str, unit: int | None = None) -> tuple[Any, Any]:
    """Make an operator and its reflection. `unit` is a right operand that changes nothing."""

    def apply(self: Number, other: Any, reflected: bool = False) -> Any:
        if isinstance(other, float | Real) or (isinstance(other, Number) and sign in ("/", "**")):
            return Real(sign, *((other, self) if reflected else (self, other)))
        if not isinstance(other, int | Number):
            return Unknown() if isinstance(other, Unknown) else NotImplemented
        if sign == "/" or (sign == "**" and (reflected or other < 0)):
            return Real(sign, *((other, self) if reflected else (self, other)))
        if sign == "**":
            return self * self ** (other - 1) if other else 1
        if type(other) is int and other == unit and (sign in "+*" or not reflected):
            return _as_int(self)
        if type(other) is int and other == 0 and sign == "*":
            return 0
        operands = _as_int(self), _as_int(other)
        return self.script.number(Number, f"{{}} {sign} {{}}", *operands[:: -1 if reflected else 1])

    return apply, lambda self, other: apply(self, other, True)


def _comparison(sign: str) -> Any:
    def compare(self: Number, other: Any) -> Any:
        if other is self:
            return "=" in sign and sign != "!="
        if isinstance(other, float | Real):
            _needs_value(self)
        if not isinstance(other, int | Number):
            return Undecided() if isinstance(other, Unknown) else NotImplemented
        return self.script.number(Condition, f"{{}} {sign} {{}}", _as_int(self), _as_int(other))

    return compare


def _as_int(number: Any) -> Any:
    if isinstance(number, Condition):
        return number.script.number(Number, "{} + 0", number)
    return int(number) if isinstance(number, bool) else number


def _needs_value(*_: Any) -> NoReturn:
    raise NeedsKnownDimension(
        "a Python number is needed, but a MindSpore graph knows this value only when it runs, as "
        "it does a dynamic dimension. Use operators on it, as in n ** 0.5, or functions of xp"
    )


class Number(Unknown):
    """An int known only at run time, such as a dynamic dimension. Unused ones get no line."""

    def __init__(self, script: Script, template: str, operands: Sequence[Any]) -> None:
        self.script, self.template, self.operands = script, template, operands
        # The dimensions that were broadcast to give this one.
        self.sources = frozenset([id(self)])

    __add__, __radd__ = _arithmetic("+", 0)
    __sub__, __rsub__ = _arithmetic("-", 0)
    __mul__, __rmul__ = _arithmetic("*", 1)
    __floordiv__, __rfloordiv__ = _arithmetic("//", 1)
    __mod__, __rmod__ = _arithmetic("%")
    __truediv__, __rtruediv__ = _arithmetic("/")
    __pow__, __rpow__ = _arithmetic("**")
    __lt__, __le__, __eq__ = map(_comparison, ("<", "<=", "=="))
    __gt__, __ge__, __ne__ = map(_comparison, (">", ">=", "!="))
    __index__ = __int__ = __float__ = _needs_value
    __lshift__ = __rshift__ = __and__ = __rand__ = _needs_value
    __hash__ = object.__hash__

    def __neg__(self, *_: object) -> Any:
        return 0 - self

    def __round__(self, *_: object) -> Any:
        return self

    __ceil__ = __floor__ = __trunc__ = __pos__ = __round__

    def __abs__(self, *_: object) -> Any:
        return self * (1 - 2 * (self < 0))

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __bool__(self) -> bool:
        return bool(self != 0)


class Condition(Number, Undecided):
    """A bool. A branch on it becomes a branch of the graph."""

    def __bool__(self) -> bool:
        try:  # Inference explores its own branches.
            return Undecided.__bool__(self)
        except NeedsKnownDimension:
            return self.script.decide(self)

    def __and__(self, other: Any) -> Any:  # type: ignore[override]
        return self * other != 0 if isinstance(other, bool | Condition) else NotImplemented

    def __or__(self, other: Any) -> Any:
        return self + other != 0 if isinstance(other, bool | Condition) else NotImplemented

    def __invert__(self) -> Any:
        return self == 0

    __rand__, __ror__ = __and__, __or__  # type: ignore[assignment]


def _real(sign: str) -> tuple[Any, Any]:
    def apply(first: Any, second: Any) -> Any:
        are_numbers = all(isinstance(x, int | float | Number | Real) for x in (first, second))
        return Real(sign, first, second) if are_numbers else NotImplemented

    return apply, lambda self, other: apply(other, self)


class Real:
    """A run-time float. It is computed in tensors, because MindSpore's floats have 32 bits."""

    def __init__(self, sign: str, first: Any, second: Any) -> None:
        self.sign, self.first, self.second = sign, first, second

    __add__, __radd__ = _real("+")
    __sub__, __rsub__ = _real("-")
    __mul__, __rmul__ = _real("*")
    __truediv__, __rtruediv__ = _real("/")
    __pow__, __rpow__ = _real("**")
    __index__ = __int__ = __float__ = __bool__ = _needs_value
    __lt__ = __le__ = __eq__ = __gt__ = __ge__ = __ne__ = _needs_value

    def __neg__(self) -> Real:
        return self * -1


class Element(Real):
    """The one element of an array of floats or bools. A graph can branch on it, and return it."""

    def __init__(self, tensor: Name, scalar: Number, truth: Condition) -> None:
        self.tensor, self.scalar, self._truth = tensor, scalar, truth

    def __bool__(self) -> bool:  # type: ignore[override]
        return bool(self._truth)
