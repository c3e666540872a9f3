"""Let inference run on dimensions that a graph compiler does not know yet.

Comparing an unknown dimension gives an `Undecided` truth value, which `check` accepts. If an
author's function branches on one, `explore` runs the function once for each possible path.
"""

from __future__ import annotations

import functools
import numbers
import operator
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, NoReturn, TypeVar, cast

from unified_ops.core.errors import (
    OpNotImplementedError,
    OpTypeError,
    OpValueError,
    UnifiedOpsError,
    describe,
)

T = TypeVar("T")

_MAX_PATHS = 512
_MAX_BRANCHES = 64


class NeedsKnownDimension(OpNotImplementedError):
    """Inference cannot continue without a dimension's value. The call may still be valid."""


class _Path:
    """The choices made so far at undecided branches. A new branch is first taken as true."""

    def __init__(self, choices: list[bool]) -> None:
        self.choices = choices
        self.position = 0

    def choose(self) -> bool:
        if self.position == _MAX_BRANCHES:
            raise NeedsKnownDimension("inference loops on a dimension that is not known yet")
        if self.position == len(self.choices):
            self.choices.append(True)
        self.position += 1
        return self.choices[self.position - 1]

    def successor(self) -> _Path | None:
        choices = self.choices[: self.position]
        while choices and not choices[-1]:
            choices.pop()
        return _Path([*choices[:-1], False]) if choices else None


_path: ContextVar[_Path] = ContextVar("path")


class Undecided:
    """A truth value that depends on an unknown dimension."""

    def __bool__(self) -> bool:
        path = _path.get(None)
        if path is None:
            raise NeedsKnownDimension("the comparison depends on a dimension that is not known yet")
        return path.choose()

    def __and__(self, other: object) -> Any:
        return False if other is False else self

    def __or__(self, other: object) -> Any:
        return True if other is True else self

    def __invert__(self) -> Undecided:
        return self

    __rand__ = __and__
    __ror__ = __or__

    def __repr__(self) -> str:
        return "undecided"


class Unknown:
    """A dimension with no value yet. Arithmetic on it gives another one."""

    def _arithmetic(self, *_: object) -> Unknown:
        return Unknown()

    def _order(self, other: object) -> Any:
        return Undecided()

    def __eq__(self, other: object) -> Any:
        return True if other is self else Undecided()

    def __ne__(self, other: object) -> Any:
        return False if other is self else Undecided()

    def __bool__(self) -> bool:
        return bool(Undecided())

    def __divmod__(self, other: object) -> tuple[Unknown, Unknown]:
        return Unknown(), Unknown()

    def __index__(self) -> NoReturn:
        raise NeedsKnownDimension("inference needs the value of a dimension that is not known yet")

    def __format__(self, _: str) -> str:
        return "?"

    def __repr__(self) -> str:
        return "?"

    __hash__ = object.__hash__
    __lt__ = __le__ = __gt__ = __ge__ = _order
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __abs__ = _arithmetic
    __floordiv__ = __rfloordiv__ = __truediv__ = __rtruediv__ = __mod__ = __rmod__ = _arithmetic
    __pow__ = __rpow__ = __lshift__ = __rshift__ = __and__ = __rand__ = _arithmetic
    __ceil__ = __floor__ = __round__ = __trunc__ = _arithmetic


class AtMost(Unknown):
    """A dimension of a result that depends on the data. `bound` may itself not be known yet."""

    def __init__(self, bound: Any) -> None:
        self.bound = Unknown() if bound is UNKNOWN else bound

    def __format__(self, _: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return f"at most {self.bound}"


def at_most(bound: int) -> int:
    """Mark a result's dimension whose size depends on the data. Use it in inference.

    Args:
        bound: The largest size that it can have. A kernel gets memory for that many.

    Returns:
        A dimension for the shape of a `TensorSpec`.

    Example:
        >>> @uo.op("acme::positives(Tensor x) -> Tensor")
        ... def positives(x):
        ...     return uo.TensorSpec((uo.at_most(x.numel),), x.dtype)
        >>> @positives.reference
        ... def _(xp, x):
        ...     return xp.take(x, xp.nonzero(x > 0)[0])
        >>> _ = uo.register(positives)
        >>> uo.numpy.acme.positives(np.float32([3, -1, 2]))
        array([3., 2.], dtype=float32)
    """
    if isinstance(bound, numbers.Integral):
        bound = int(bound)
        if bound < 0:
            raise OpValueError(f"uo.at_most takes a size, got {bound}")
    elif isinstance(bound, AtMost) or not hasattr(bound, "__index__"):
        raise OpTypeError(f"uo.at_most takes a size, got {describe(bound)}")
    return cast(int, AtMost(bound))


# TensorSpec replaces each use of this with a new `Unknown`, so that two unknown dimensions do not
# compare equal.
UNKNOWN = cast(int, Unknown())


def is_known(dim: object) -> bool:
    """Whether `dim` is a plain number, and neither unknown nor a framework's symbol."""
    return type(dim) is int


def is_one(dim: object) -> bool:
    """Whether `dim` is known to be 1. Tracers make such a dimension a constant, not a symbol."""
    return type(dim) is int and dim == 1


class Shape(tuple[Any, ...]):
    """A shape with unknown or symbolic dimensions. == and != give undecided or symbolic results."""

    __slots__ = ()
    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, tuple) or len(self) != len(other):
            return False
        return functools.reduce(operator.and_, map(operator.eq, self, other), True)

    def __ne__(self, other: object) -> Any:
        if not isinstance(other, tuple) or len(self) != len(other):
            return True
        return functools.reduce(operator.or_, map(operator.ne, self, other), False)

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return as_shape(item) if isinstance(index, slice) else item

    def __add__(self, other: Any) -> tuple[Any, ...]:
        return as_shape((*self, *other))

    def __radd__(self, other: Any) -> tuple[Any, ...]:
        return as_shape((*other, *self))


def as_shape(dims: Iterable[Any]) -> tuple[Any, ...]:
    """A plain tuple if every dimension is known, and otherwise a `Shape`."""
    dims = tuple(dims)
    if all(map(is_known, dims)):
        return dims
    return Shape(Unknown() if dim is UNKNOWN else dim for dim in dims)


def explore(function: Callable[[], T]) -> list[T]:
    """Run `function` on every path through its undecided branches, and return the results.

    A path that raises a `UnifiedOpsError` is left out. If every path does, the first error is
    raised.
    """
    results: list[T] = []
    refusals: list[UnifiedOpsError] = []
    path: _Path | None = _Path([])
    while path is not None:
        if len(results) + len(refusals) == _MAX_PATHS:
            raise NeedsKnownDimension("inference branches too often on dimensions not known yet")
        token = _path.set(path)
        try:
            results.append(function())
        except NeedsKnownDimension:
            raise
        except UnifiedOpsError as refusal:
            refusals.append(refusal)
        finally:
            _path.reset(token)
        path = path.successor()
    if not results:
        raise refusals[0]
    return results
