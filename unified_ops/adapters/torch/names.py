"""The names and schemas that an op has in torch. Exported programs store them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Sequence

import torch

from unified_ops.adapters.torch import internals
from unified_ops.adapters.torch.internals import Overload
from unified_ops.adapters.torch.tensors import TENSORS
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.signature import Output
from unified_ops.core.plugins.hooks import PROJECT
from unified_ops.core.schema.binding import items_of
from unified_ops.core.schema.model import Argument, Return, Schema, Type

# A torch op exists as long as its library does. Each op has its own library, so that it can be
# replaced without affecting the others.
_libraries: dict[str, tuple[torch.library.Library, list[Overload]]] = {}
_OWN = torch.library.Library(PROJECT, "FRAGMENT")
# The op that each front stands for.
FRONTS: dict[Overload, Definition] = {}
# Inductor keeps an op with this tag out of its CUDA graphs.
NOT_CAPTURED = (torch.Tag.cudagraph_unsafe,) if hasattr(torch.Tag, "cudagraph_unsafe") else ()


def library_of(op: Definition) -> torch.library.Library:
    """The library that holds an op and its variants."""
    if op.name not in _libraries:
        _libraries[op.name] = torch.library.Library(op.schema.namespace or PROJECT, "FRAGMENT"), []
    return _libraries[op.name][0]


def remove(op: Definition) -> None:
    """Free the names of an op and of its variants."""
    if op.name in _libraries:
        internals.remove_library(*_libraries.pop(op.name))


def own_library() -> torch.library.Library:
    return _OWN


def define(op: Definition) -> list[Overload]:
    """Define three overloads: the one that users call, the kernel's, and the one with the gradient.

    They are the same overload unless the op writes in place. In that case the second returns no
    alias of an argument, and the third returns the new values instead of writing them. If a front
    has taken the op's name, the front calls the first.
    """
    schemas = _schemas(op)
    # Keep these out of captured graphs. A replay would reuse the old contents of a host tensor, and
    # would not repeat an effect on the host.
    tags = NOT_CAPTURED if op.host or op.effect else ()
    if op.effect:  # Without this tag, a tracer would run it on constants.
        tags += (torch.Tag.nondeterministic_seeded,)
    overloads = {each: _defined(op, each, tags) for each in dict.fromkeys(schemas)}
    return [overloads[each] for each in schemas]


def define_front(op: Definition) -> Overload:
    """Define a torch op with the declared schema, for an op that is not plain or has an effect."""
    is_impure = op.effect or op.generators
    overload = _defined(op, _public(op), (torch.Tag.nondeterministic_seeded,) if is_impure else ())
    FRONTS[overload] = op
    return overload


def define_own(schema: str, tags: Sequence[torch.Tag]) -> Overload:
    """One of the adapter's own ops."""
    name = own_library().define(schema, tags=(torch.Tag.pt2_compliant_tag, *tags))
    return getattr(getattr(torch.ops, PROJECT), name).default


def _defined(op: Definition, schema: Schema, tags: Sequence[torch.Tag]) -> Overload:
    namespace, text = schema.namespace or PROJECT, str(schema).partition("::")[2]
    library_of(op).define(text, tags=(torch.Tag.pt2_compliant_tag, *tags))
    packet = getattr(getattr(torch.ops, namespace), schema.base_name)
    overload = getattr(packet, schema.overload or "default")
    _libraries[op.name][1].append(overload)
    return overload


def _public(op: Definition) -> Schema:
    arguments = [_argument(each) for each in op.schema.arguments]
    defaults = [x for each in arguments for x in items_of(each.default)]
    if not all(math.isfinite(x) for x in defaults if isinstance(x, float)):
        # torch cannot parse an infinite default. So drop all defaults, and let the facade supply
        # them.
        arguments = [dataclasses.replace(each, default_text=None) for each in arguments]
    namespace = op.schema.namespace or PROJECT
    return dataclasses.replace(op.schema, namespace=namespace, arguments=tuple(arguments))


def _schemas(op: Definition) -> tuple[Schema, Schema, Schema]:
    public = _public(op)
    namespace, overload = public.namespace, public.overload
    name = public.base_name + "_padded" * (op.key != op.name)
    if op.declared is not op or op.effect:
        public = dataclasses.replace(public, base_name=f"_{name}_plain")
    if not op.mutated:
        return public, public, public
    pure = tuple(dataclasses.replace(each, type=_pure(each.type)) for each in public.arguments)
    return (
        public,
        Schema(namespace, f"_{name}_write", overload, public.arguments, _returns(op.results)),
        Schema(namespace, f"_{name}_values", overload, pure, _returns(op.outputs)),
    )


def _argument(argument: Argument) -> Argument:
    """`argument`, with any dtype in its default spelled as torch spells it."""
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
