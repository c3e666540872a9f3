"""An op that is another op under a changed schema."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.inference import one_for_each
from unified_ops.core.definition.signature import Output
from unified_ops.core.schema.model import Argument, Return


class Variant(Definition):
    """It has the name and the kernels of `base`, whose arguments keep their places."""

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
        """The values with which inference is asked, for a call of this variant with these specs."""
        return list(values)

    def base_backward(self, xp: Any, named: Mapping[str, Any]) -> tuple[Any, ...]:
        """What the backward of `base` gives, with None for each tensor that only this op has."""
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
    """The specs and attributes of the declared op, for those of a call of any of its variants."""
    while isinstance(op, Variant):
        values = op.base_values(values)
        op = op.base
    return tuple(values)
