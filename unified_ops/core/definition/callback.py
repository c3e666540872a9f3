"""Call an author's function with only the values that it names."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from unified_ops.core.errors import OpTypeError, UnifiedOpsError, describe


class Callback:
    """A function whose parameters are looked up by name.

    `offered` lists the parameter names that the function may use. A name that is listed twice is
    ambiguous, and using it is an error. `leading` names the first parameters, which are always
    passed by position.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        role: str,
        offered: Sequence[str],
        leading: Sequence[str] = (),
    ) -> None:
        if not callable(function):
            raise OpTypeError(f"{role} must be a function, got {describe(function)}")
        self.function = function
        declared = list(inspect.signature(function).parameters.values())
        for position, name in enumerate(leading):
            if position == len(declared) or declared[position].name in set(offered) - {name}:
                raise OpTypeError(f"{role} must take '{name}' as its first parameter")
        names: list[str] = []
        for parameter in declared[len(leading) :]:
            if parameter.kind is parameter.VAR_KEYWORD:
                names += [name for name in offered if offered.count(name) == 1]
            elif parameter.name in offered or parameter.default is parameter.empty:
                names.append(_checked(parameter, role, offered))
        self.parameters = tuple(dict.fromkeys(names))

    @classmethod
    def taking(cls, names: Iterable[str], function: Callable[..., Any]) -> Callback:
        """Wrap an internal function that takes `**named`, so that it gets exactly these names."""
        made = cls.__new__(cls)
        made.function, made.parameters = function, tuple(dict.fromkeys(names))
        return made

    def __call__(self, named: Mapping[str, Any], *leading: Any) -> Any:
        return self.function(*leading, **{name: named[name] for name in self.parameters})


def _checked(parameter: inspect.Parameter, role: str, offered: Sequence[str]) -> str:
    name = parameter.name
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
        raise OpTypeError(f"{role} gets its values by name, so '{parameter}' must take a keyword")
    if name not in offered:
        raise OpTypeError(f"{role} asks for '{name}', but can only have: {', '.join(offered)}")
    if offered.count(name) > 1:
        raise OpTypeError(f"{role} asks for '{name}', which names two things. Rename one of them")
    return name


class naming:
    """A context manager that starts the message of any `UnifiedOpsError` with the op's name."""

    __slots__ = ("_op_name",)

    def __init__(self, op_name: str) -> None:
        self._op_name = op_name

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, UnifiedOpsError) and not str(error).startswith(f"{self._op_name}: "):
            error.args = (f"{self._op_name}: {error}",)
