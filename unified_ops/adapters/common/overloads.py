"""Overloads: one name for several schemas. A call goes to the first that accepts its arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from unified_ops.core.definition.definition import Definition
from unified_ops.core.plugins.operators import fitting


class Overloads:
    def __init__(self, choosing: Callable[..., Callable[..., Any]]) -> None:
        self._choosing = choosing
        self._functions: dict[Definition, Callable[..., Any]] = {}

    def add(self, op: Definition, function: Callable[..., Any]) -> Callable[..., Any]:
        """Add an overload.

        Return the function for the shared name, with each overload as an attribute.
        """
        for replaced in [each for each in self._functions if each.name == op.name]:
            del self._functions[replaced]
        self._functions[op] = function
        ordered = sorted(self._functions.items(), key=lambda pair: bool(pair[0].schema.overload))

        def choose(*args: Any, **kwargs: Any) -> Any:
            return self._functions[fitting(self._functions, args, kwargs)](*args, **kwargs)

        shared = function
        if len(ordered) > 1:
            shared = self._choosing(choose, self._functions)
            shared.__name__ = shared.__qualname__ = op.schema.base_name
            shared.__doc__ = "\n\n".join(each.__doc__ or "" for _, each in ordered)
        if op.schema.overload or len(ordered) > 1:
            vars(shared).update({each.schema.overload or "default": f for each, f in ordered})
        return shared
