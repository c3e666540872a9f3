"""Match a call's arguments to a schema, and check the types of its attributes."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from unified_ops.core.dtypes import DTYPES
from unified_ops.core.errors import OpTypeError, OpValueError, wrong_type
from unified_ops.core.limits import MAX_INT64
from unified_ops.core.schema.model import USUAL, Argument, Schema

# One value for each argument of a call, or for each output: tensors, lists of them, and attributes.
Values = Sequence[Any]


def bind(schema: Schema, args: Values, kwargs: Mapping[str, object]) -> tuple[Any, ...]:
    """One value for each of the schema's arguments, defaults included."""
    positional = [each.name for each in schema.arguments if not each.keyword_only]
    if len(args) > len(positional):
        raise OpTypeError(
            f"{schema.name}: takes at most {len(positional)} positional arguments "
            f"({', '.join(positional)}), got {len(args)}"
        )
    values = dict(enumerate(args))
    for keyword, value in kwargs.items():
        index = _index_of(schema, keyword)
        if index in values:
            raise OpTypeError(f"{schema.name}: got two values for '{keyword}'")
        values[index] = value
    for index, argument in enumerate(schema.arguments):
        if index not in values and not argument.has_default:
            raise OpTypeError(f"{schema.name}: the argument '{argument.name}' is missing")
    return tuple(values.get(index, each.default) for index, each in enumerate(schema.arguments))


def _index_of(schema: Schema, keyword: str) -> int:
    for index, argument in enumerate(schema.arguments):
        if keyword in (argument.name, argument.python_name):
            return index
    names = ", ".join(each.name for each in schema.arguments)
    raise OpTypeError(f"{schema.name}: has no argument '{keyword}'. It takes: {names}")


def map_items(value: object, function: Callable[[Any], Any]) -> Any:
    """Apply `function` to one value, an optional one or a list, keeping its form."""
    if isinstance(value, list | tuple):
        return [None if item is None else function(item) for item in value]
    return None if value is None else function(value)


def items_of(value: object) -> list[Any]:
    """List the items of a value, an optional value or a list, leaving out None."""
    items = value if isinstance(value, list | tuple) else [value]
    return [item for item in items if item is not None]


def normalize(
    op_name: str, argument: Argument, value: object, symbols: tuple[type, ...] = ()
) -> Any:
    """Check `value` and convert it to its schema type. Instances of `symbols` count as numbers.

    Whether a tensor is one of the right framework is left to the adapter.
    """
    kind = argument.type
    if value is None and kind.optional:
        return None
    if not kind.is_list:
        return _item(op_name, argument, value, symbols)
    if not isinstance(value, list | tuple):
        if kind.length and not kind.is_tensor:
            return (_item(op_name, argument, value, symbols),) * kind.length
        raise wrong_type(op_name, argument.name, str(kind), value)
    items = [_item(op_name, argument, item, symbols) for item in value]
    return items if kind.is_tensor else tuple(items)


def _item(op_name: str, argument: Argument, value: object, symbols: tuple[type, ...]) -> Any:
    kind = argument.type
    if isinstance(value, symbols) or (value is None and kind.optional_items):
        return value
    if kind.base in ("Generator", "Device"):  # Each framework has its own class for these.
        return value
    if kind.base in USUAL:
        if str(value).removeprefix("torch.") != USUAL[kind.base]:
            raise OpValueError(
                f"{op_name}: '{argument.name}' is {value}, but can only be {USUAL[kind.base]}"
            )
        return USUAL[kind.base]
    item = _convert(kind.base, value)
    if item is None:
        expected = "a dtype" if kind.base == "ScalarType" else str(kind)
        raise wrong_type(op_name, argument.name, expected, value)
    if isinstance(item, int) and not -MAX_INT64 - 1 <= item <= MAX_INT64:
        raise OpValueError(f"{op_name}: '{argument.name}' is {item}, which overflows 64 bits")
    return item


def _convert(base: str, value: object) -> Any:
    """`value` as the Python type for `base`, or None if it is not one."""
    if base == "Tensor":
        return None if isinstance(value, list | tuple) else value
    if base in ("str", "ScalarType"):
        if not isinstance(value, str):
            return None
        return str(value) if base == "str" else DTYPES.get(value)
    if isinstance(value, (bool, getattr(sys.modules.get("numpy"), "bool_", bool))):
        return bool(value) if base in ("bool", "Scalar") else None
    if isinstance(value, numbers.Integral) and base in ("int", "SymInt", "Scalar"):
        return int(value)
    if isinstance(value, numbers.Real) and base in ("float", "Scalar"):
        return float(value)
    return None
