"""One name for several schemas: a call goes to the first that its arguments fit."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from unified_ops.core.arguments import tensors_in
from unified_ops.core.definition import Definition
from unified_ops.core.errors import OpTypeError


class Overloads:
    def __init__(self) -> None:
        self._functions: dict[Definition, Callable[..., Any]] = {}

    def add(self, op: Definition, function: Callable[..., Any]) -> Callable[..., Any]:
        """What the shared name now stands for. Each overload is an attribute of it."""
        self._functions[op] = function
        ordered = sorted(self._functions.items(), key=lambda pair: bool(pair[0].schema.overload))

        def choose(*args: Any, **kwargs: Any) -> Any:
            for each, candidate in ordered:
                if _fits(each, args, kwargs):
                    return candidate(*args, **kwargs)
            schemas = "".join(f"\n  {each.schema}" for each, _ in ordered)
            raise OpTypeError(f"{op.name.partition('.')[0]}: the arguments fit none of:{schemas}")

        choose.__name__ = choose.__qualname__ = op.schema.base_name
        choose.__doc__ = "\n\n".join(each.__doc__ or "" for _, each in ordered)
        shared = function if len(ordered) == 1 else choose
        if op.schema.overload or len(ordered) > 1:
            vars(shared).update({each.schema.overload or "default": f for each, f in ordered})
        return shared


def _fits(op: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    try:
        values = op.bind(args, kwargs)
    except OpTypeError:
        return False
    for argument, value in zip(op.schema.arguments, values, strict=True):
        kind = argument.type
        if value is None:
            fits = kind.optional
        else:
            fits = isinstance(value, list | tuple) == kind.is_list or bool(kind.length)
            fits = fits and all(_is_a(kind.base, item) for item in tensors_in(value))
        if not fits:
            return False
    return True


def _is_a(base: str, item: Any) -> bool:
    """By Python's types alone: a framework's own dtypes and symbols are left to the overload."""
    for kind, bases in (
        (bool, ("bool", "Scalar")),
        (int, ("int", "SymInt", "float", "Scalar")),
        (float, ("float", "Scalar")),
        (str, ("str", "ScalarType")),
    ):
        if isinstance(item, kind):
            return base in bases
    is_number = type(item).__module__ == "numpy" and type(item).__name__ != "ndarray"
    return (base == "Tensor") == (hasattr(item, "device") or hasattr(item, "shape")) or is_number
