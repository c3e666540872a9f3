"""The names and schemas that an op has in torch. Exported programs store them."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterable

import torch

from unified_ops.adapters.torch.internals import Overload
from unified_ops.adapters.torch.tensors import TENSORS
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.signature import Output
from unified_ops.core.plugins.hooks import PROJECT
from unified_ops.core.schema.binding import items_of
from unified_ops.core.schema.model import Argument, Return, Schema, Type

# An op lives for as long as its library does.
_library = functools.cache(lambda namespace: torch.library.Library(namespace, "FRAGMENT"))


def library_of(op: Definition) -> torch.library.Library:
    return _library(op.schema.namespace or PROJECT)


def define(op: Definition) -> list[Overload]:
    """The op that users call, the one that has the kernel, and the one that has the gradient.

    They are the same unless the op mutates. Then the second returns no alias, and the third writes
    nothing and returns the new values.
    """
    schemas, namespace = _schemas(op), getattr(torch.ops, op.schema.namespace or PROJECT)
    for schema in dict.fromkeys(schemas):
        library_of(op).define(str(schema).partition("::")[2], tags=(torch.Tag.pt2_compliant_tag,))
    return [getattr(getattr(namespace, s.base_name), s.overload or "default") for s in schemas]


def _schemas(op: Definition) -> tuple[Schema, Schema, Schema]:
    arguments = [_argument(each) for each in op.schema.arguments]
    defaults = [x for each in arguments for x in items_of(each.default)]
    if not all(math.isfinite(x) for x in defaults if isinstance(x, float)):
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


def _argument(argument: Argument) -> Argument:
    """With any dtype in its default under torch's name."""
    if argument.type.base != "ScalarType" or argument.default is None:
        return argument
    dtypes = (str(TENSORS.native_dtypes[each]) for each in items_of(argument.default))
    text = ", ".join(dtypes).replace("torch.", "")
    return dataclasses.replace(
        argument, default_text=f"[{text}]" if argument.type.is_list else text
    )


def _pure(kind: Type) -> Type:
    return dataclasses.replace(kind, mutated=False, alias=None)


def _returns(outputs: Iterable[Output]) -> tuple[Return, ...]:
    return tuple(Return(each.name, _pure(each.type), named=False) for each in outputs)
