"""Find the op that a call of `xp.ops.<name>` refers to."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from unified_ops.core.definition.callback import naming
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpTypeError
from unified_ops.core.plugins import registry
from unified_ops.core.schema.binding import Values, items_of
from unified_ops.core.schema.model import PLACEMENTS, python_name
from unified_ops.core.xp import random

Call = Callable[[Definition, Sequence[Any], Mapping[str, Any]], Any]


class Operators:
    """`xp.ops`, or a name under it. Calling it looks up the op and passes the call to `call`."""

    def __init__(self, call: Call, path: tuple[str, ...] = ()) -> None:
        self.__call, self.__path = call, path

    def __getattr__(self, name: str) -> Operators:
        return Operators(self.__call, (*self.__path, name))

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        ops = _at_path(self.__path)
        op = ops[0] if len(ops) == 1 else fitting(ops, args, kwargs)
        if op.delegates:
            given = op.bind(args, kwargs)
            _check_generators(op, given)
            op, values = op.delegated(given)
            return self.__call(op, (), dict(zip(op.argument_names, values, strict=True)))
        return self.__call(op, args, kwargs)


def _check_generators(op: Definition, values: Values) -> None:
    """A call that draws nothing drops its generator, so nothing else would check it."""
    with naming(op.name):
        for argument, value in zip(op.schema.arguments, values, strict=True):
            if argument.type.base == "Generator" and value is not None:
                random.checked(value)


def function_in(operators: Any, op: Definition) -> Callable[..., Any]:
    """The function for `op` in another `xp.ops`."""
    return functools.reduce(getattr, path_of(op), operators)


def path_of(op: Definition) -> list[str]:
    """The attribute names that lead from `xp.ops` to `op`, such as `["acme", "pad"]`."""
    path = op.schema.namespace, python_name(op.schema.base_name), op.schema.overload
    return list(filter(None, path))


def fitting(ops: Iterable[Definition], args: Values, kwargs: Mapping[str, object]) -> Definition:
    """Choose the first overload that accepts the arguments. The unnamed overload is tried first.

    If none accepts them, try again, allowing a tensor for a number and a number for a tensor. If
    that fails too, and the arguments bind to only one overload, return that overload. It will
    report which argument has the wrong type.
    """
    ordered = sorted(ops, key=lambda op: bool(op.schema.overload))
    calls = {}
    for op in ordered:
        with contextlib.suppress(OpTypeError):
            calls[op] = op.bind(args, kwargs)
    for is_loose in (False, True):
        for op, values in calls.items():
            if _fits(op, values, is_loose):
                return op
    if len(calls) == 1:
        return next(iter(calls))
    schemas = "".join(f"\n  {op.schema}" for op in ordered)
    raise OpTypeError(
        f"{ordered[0].name.partition('.')[0]}: no overload fits the arguments:{schemas}"
    )


def _at_path(path: tuple[str, ...]) -> list[Definition]:
    """The ops at a path: a namespace (none for a built-in op), a name and an optional overload."""
    namespace, name, *overload = (None, *path) if registry.overloads(None, path[0]) else (*path, "")
    chosen = overload[0] if overload else ""
    ops = registry.overloads(namespace, str(name))
    ops = [op for op in ops if chosen in ("", op.schema.overload or "default")]
    return ops or [registry.get("::".join(path))]


def _fits(op: Definition, values: Values, is_loose: bool) -> bool:
    for argument, value in zip(op.schema.arguments, values, strict=True):
        kind = argument.type
        if value is None:
            fits = kind.optional
        else:
            fits = isinstance(value, list | tuple) == kind.is_list or bool(kind.length)
            fits = fits and all(_is_a(kind.base, item) for item in items_of(value))
        if is_loose and not fits and kind.is_tensor:
            fits = op.elementwise and isinstance(value, int | float)
        elif is_loose and not fits:
            fits = kind.may_be_a_tensor and hasattr(value, "shape")
        if not fits:
            return False
    return True


def _is_a(base: str, item: object) -> bool:
    """Whether `item` may be of the schema type `base`, judged only by its Python type.

    The chosen overload checks a framework's own dtypes and symbols later.
    """
    if base in ("Generator", *PLACEMENTS):
        return base == "Device" or not hasattr(item, "shape")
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
