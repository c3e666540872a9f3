"""Stand-ins for attributes that may change from one call of a plan to the next.

Passed straight to ACLNN, such an attribute is read from each call. Any other use of it gives its
present value, and records that the plan now depends on that value. Neither class derives from a
built-in type, because the interpreter would then read the value without telling us.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any


class Live:
    """A placeholder for the argument at `index`. Reading its value adds its name to `used`."""

    def __init__(self, value: Any, index: int, name: str, c_type: str, used: set[str]) -> None:
        self.index_in_call, self.c_type = index, c_type
        self._value, self._name, self._used = value, name, used

    def read(self) -> Any:
        self._used.add(self._name)
        return self._value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.read(), name)


class LiveNumber(Live):
    """A number, such as a SymInt or a Scalar."""


class LiveList(Live, Sequence[Any]):
    """A list of numbers. Reading its length is free, because every plan's key includes it."""

    def __len__(self) -> int:
        return len(self._value)

    def __getitem__(self, item: Any) -> Any:
        return self.read()[item]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.read())


def plain(value: object) -> object:
    """Return the current value of a `Live` placeholder, or any other value unchanged."""
    return value.read() if isinstance(value, Live) else value


def _forward(cls: type, name: str, function: Callable[..., object], *, swap: bool = False) -> None:
    def method(*operands: object) -> object:
        return function(*map(plain, operands[::-1] if swap else operands))

    setattr(cls, f"__{name}__", method)


def _forward_operators() -> None:
    function: Callable[..., object]
    for function in (repr, str, format, hash):
        _forward(Live, function.__name__, function)
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        _forward(Live, name, getattr(operator, name))
    unary: tuple[Callable[..., object], ...] = (bool, int, float, round, abs, math.floor, math.ceil)
    for function in (*unary, math.trunc, operator.index, operator.neg, operator.pos):
        _forward(LiveNumber, function.__name__, function)
    _forward(LiveNumber, "invert", operator.invert)
    arithmetic = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
    for name in (*arithmetic, "and", "or", "xor", "lshift", "rshift", "divmod"):
        binary = getattr(operator, f"__{name}__", divmod)
        _forward(Live, name, binary)
        _forward(Live, f"r{name}", binary, swap=True)


_forward_operators()
