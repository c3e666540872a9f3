"""The errors of this package. Each is also the built-in exception that fits it."""

from __future__ import annotations

import reprlib


class UnifiedOpsError(Exception):
    """The base class of the errors that unified_ops raises.

    Each error is also the built-in exception that fits it, such as `ValueError` or `TypeError`.

    Example:
        >>> try:
        ...     uo.numpy.softmax(np.float32([1, 2]), dim=3)
        ... except uo.UnifiedOpsError as error:
        ...     print(isinstance(error, IndexError), error)
        True softmax: 'dim' is 3, but must be from -1 to 0 for a shape of (2,).
    """


class SchemaError(UnifiedOpsError, ValueError):
    """A schema is malformed, or uses something that is not supported. It is a `ValueError`.

    Example:
        >>> try:
        ...     uo.parse_schema("acme::first(Tensor(a) x) -> Tensor(a)")
        ... except uo.SchemaError:
        ...     print("An op cannot return a view.")
        An op cannot return a view.
    """


class BuildError(UnifiedOpsError, RuntimeError):
    """A library could not be compiled or loaded. It is a `RuntimeError`.

    If the compiler failed, the message includes its output.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("broken.cpp").write_text("int x = ;")
        >>> try:
        ...     uo.OpBuilder("broken", "broken.cpp").build()
        ... except uo.BuildError as error:
        ...     print("broken.cpp:1" in str(error))
        True
    """


class PluginError(UnifiedOpsError, RuntimeError):
    """A plugin package failed to load, or clashes with another."""


class UnknownOpError(UnifiedOpsError, KeyError, ValueError):
    """No op has the name that was asked for."""

    __str__ = Exception.__str__  # KeyError would print the message's repr.


class OpValueError(UnifiedOpsError, ValueError):
    pass


class OpTypeError(UnifiedOpsError, TypeError):
    pass


class OpIndexError(UnifiedOpsError, IndexError):
    pass


class OpRuntimeError(UnifiedOpsError, RuntimeError):
    pass


class OpNotImplementedError(UnifiedOpsError, NotImplementedError):
    pass


class OpMemoryError(UnifiedOpsError, MemoryError):
    pass


class UnifiedOpsWarning(UserWarning):
    """Something works, but not in the way that was asked for."""


# In the order of UoStatus, from 1.
STATUS_ERRORS: tuple[type[UnifiedOpsError], ...] = (
    OpRuntimeError,
    OpValueError,
    OpTypeError,
    OpIndexError,
    OpNotImplementedError,
    OpMemoryError,
)


def counterpart(kind: type[BaseException]) -> type[UnifiedOpsError]:
    """Our error class that derives from the built-in exception `kind`, or else OpValueError."""
    for ours in reversed(STATUS_ERRORS):
        if issubclass(kind, ours.__bases__[1]):
            return ours
    return OpValueError


def wrong_type(op_name: str, argument: str, expected: str, value: object) -> OpTypeError:
    """The error for an argument that is not of its schema type."""
    return OpTypeError(f"{op_name}: '{argument}' must be {expected}, got {describe(value)}")


def describe(value: object) -> str:
    """A short description of any value, for an error message."""
    kind = type(value)
    if value is None:
        return "None"
    if kind.__module__ == "builtins":
        return f"{kind.__name__} {reprlib.repr(value)}"
    return f"a {kind.__module__.partition('.')[0]}.{kind.__name__}"
