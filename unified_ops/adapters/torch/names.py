"""The names and schemas that an op has in torch. Exported programs store them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.signature import Output
from unified_ops.core.plugins.hooks import PROJECT
from unified_ops.core.schema.binding import items_of
from unified_ops.core.schema.model import Argument, Return, Schema, Type


def schemas(op: Definition, dtype_numbers: Mapping[str, int]) -> tuple[Schema, Schema, Schema]:
    """The op that users call, the one that has the kernel, and the one that has the gradient.

    They are the same unless the op mutates. Then the second returns no alias, and the third writes
    nothing and returns the new values.
    """
    arguments = [_argument(each, dtype_numbers) for each in op.schema.arguments]
    if not all(math.isfinite(x) for a in arguments for x in items_of(a.default) if _is_real(x)):
        # torch cannot parse such a default, so only the facade supplies any.
        arguments = [dataclasses.replace(each, default_text=None) for each in arguments]
    namespace = op.schema.namespace or PROJECT
    public = dataclasses.replace(op.schema, namespace=namespace, arguments=tuple(arguments))
    if not op.mutated:
        return public, public, public
    pure = tuple(dataclasses.replace(each, type=_pure(each.type)) for each in arguments)
    name, overload = op.schema.base_name, op.schema.overload
    return (
        public,
        Schema(namespace, f"_{name}_write", overload, public.arguments, _returns(op.results)),
        Schema(namespace, f"_{name}_values", overload, pure, _returns(op.outputs)),
    )


def overload_of(schema: Schema) -> Any:
    """The `OpOverload` of a schema that has been defined."""
    packet = getattr(getattr(torch.ops, schema.namespace or PROJECT), schema.base_name)
    return getattr(packet, schema.overload or "default")


def dispatcher_name(op: Definition) -> tuple[str, str]:
    return f"{op.schema.namespace or PROJECT}::{op.schema.base_name}", op.schema.overload


def _is_real(value: Any) -> bool:
    return isinstance(value, float)


def _argument(argument: Argument, dtype_numbers: Mapping[str, int]) -> Argument:
    if argument.type.base != "ScalarType" or argument.default is None:
        return argument
    numbers = [dtype_numbers[each] for each in items_of(argument.default)]
    text = str(numbers if argument.type.is_list else numbers[0])
    return dataclasses.replace(argument, default_text=text)


def _pure(kind: Type) -> Type:
    return dataclasses.replace(kind, mutated=False, alias=None)


def _returns(outputs: Iterable[Output]) -> tuple[Return, ...]:
    return tuple(Return(each.name, _pure(each.type), named=False) for each in outputs)
