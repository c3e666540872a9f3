"""What an author calls during inference to refuse a call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from unified_ops.core.errors import counterpart
from unified_ops.core.shapes.dims import Undecided, Unknown, as_shape, is_known, is_one

# An adapter sets this while it traces. The function takes one of the framework's symbolic
# conditions and assumes that it is true, if it can.
assumption: ContextVar[Callable[[Any], bool] | None] = ContextVar("assumption", default=None)


def check(condition: object, message: str, *, error: type[Exception] = ValueError) -> None:
    """Refuse a call unless a condition holds. Use it in inference.

    Args:
        condition: What must be true. A condition on a size that a graph does not know yet passes
            for now, and is checked again when the graph runs.
        message: It should name the argument and its value. The op's name is put in front of it.
        error: The built-in exception to raise. The error is also a `UnifiedOpsError`.

    Raises:
        ValueError: Or `error`, if the condition is false.

    Example:
        >>> x = uo.TensorSpec((2, 3), "float32")
        >>> try:
        ...     uo.check(x.ndim == 1, f"'x' is {x}, but must be a vector")
        ... except ValueError as error:
        ...     print(error)
        'x' is float32[2, 3], but must be a vector
    """
    if condition is True or isinstance(condition, Undecided):
        return
    assume = assumption.get()
    if not (assume(condition) if assume and condition is not False else condition):
        raise counterpart(error)(message)


def broadcast_shapes(*unnamed: Sequence[int], **named: Sequence[int]) -> tuple[int, ...]:
    """Find the shape that several shapes broadcast to, by NumPy's rules.

    Args:
        *unnamed: Shapes.
        **named: Shapes by the name of their argument. An error then gives those names.

    Returns:
        The common shape.

    Raises:
        ValueError: If the shapes do not broadcast together.

    Example:
        >>> uo.broadcast_shapes(x=(4, 1), y=(3,))
        (4, 3)
    """
    shapes = [*unnamed, *named.values()]
    labels = [str(tuple(shape)) for shape in unnamed]
    labels += [f"'{name}' of shape {tuple(shape)}" for name, shape in named.items()]
    message = f"{' and '.join(labels)} do not broadcast together"
    result: list[Any] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, dim in enumerate(shape, len(result) - len(shape)):
            result[axis] = _broadcast(result[axis], dim, message)
    return as_shape(result)


def _broadcast(first: Any, second: Any, message: str) -> Any:
    if is_one(first):
        return second
    if is_one(second) or first is second:
        return first
    if isinstance(first, Unknown) and isinstance(second, Unknown):
        return Unknown()
    check(first == second, message)
    return second if is_known(second) else first
