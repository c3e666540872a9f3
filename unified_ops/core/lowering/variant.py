"""The base class of ops that wrap another op with a changed schema."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.inference import one_for_each
from unified_ops.core.definition.signature import Output
from unified_ops.core.schema.model import Argument, Return


class Variant(Definition):
    """A variant has the name and the kernels of `base`. Shared arguments keep their indices."""

    def __init__(
        self,
        base: Definition,
        arguments: Sequence[Argument],
        returns: Sequence[Return],
        host: Iterable[int] = (),
    ) -> None:
        schema = dataclasses.replace(
            base.schema, arguments=tuple(arguments), returns=tuple(returns)
        )
        super().__init__(
            schema,
            lambda: None,
            nondifferentiable=[each.name for each in base.outputs if not each.differentiable],
            elementwise=base.elementwise,
            private=base.private,
            effect=base.effect,
            host=[arguments[index].name for index in (*base.host, *host)],
        )
        self.generators = tuple(index for index in self.generators if index in base.generators)
        self.base, self.key, self.declared = base, base.key, base.declared
        self.autocast = base.autocast
        self.inference, self.doc, self.directory = base.inference, base.doc, base.directory
        self.kernels, self.package, self.siblings = base.kernels, base.package, base.siblings
        numbers = {each.name for each in base.declared.outputs if not each.type.is_tensor}
        self.outputs = tuple(y._replace(holds_number=y.name in numbers) for y in self.outputs)
        self.results = tuple(each for each in self.outputs if each.argument is None)

    def base_values(self, values: Sequence[Any]) -> list[Any]:
        """Convert the specs and attributes of this variant's call to those for `base`."""
        return list(values)

    def base_backward(self, xp: Any, named: Mapping[str, Any]) -> tuple[Any, ...]:
        """Run the backward of `base`. A tensor argument that only this variant has gets None."""
        base = self.base
        assert base.backward is not None
        arguments = base.schema.arguments
        inputs = [
            Output(arguments[i].name, arguments[i].type, i, True) for i in base.tensor_arguments
        ]
        gradients = one_for_each(base.backward(named, xp), inputs, "the backward")
        found = dict(zip(base.tensor_arguments, gradients, strict=True))
        return tuple(found.get(index) for index in self.tensor_arguments)


def declared_values(op: Definition, values: Sequence[Any]) -> tuple[Any, ...]:
    """Convert the specs and attributes of a call of a variant to those of the declared op."""
    while isinstance(op, Variant):
        values = op.base_values(values)
        op = op.base
    return tuple(values)
