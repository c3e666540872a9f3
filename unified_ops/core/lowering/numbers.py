"""A variant of an op that takes some numbers as tensors, so they can vary between graph runs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from unified_ops.core.definition.callback import Callback
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpTypeError
from unified_ops.core.lowering.variant import Variant
from unified_ops.core.schema.binding import Values
from unified_ops.core.schema.model import Argument, Type
from unified_ops.core.shapes.dims import is_known
from unified_ops.core.shapes.spec import TensorSpec

_WHOLE = ("int32", "int64")


def check_numbers(op: Definition, argument: Argument, spec: TensorSpec) -> None:
    """Raise an error if a tensor of this spec cannot be passed for this number argument."""
    kind = argument.type
    dtypes = (*_WHOLE, "float32", "float64") if kind.base == "float" else _WHOLE
    is_one = not any(is_known(dim) and dim != 1 for dim in spec.shape)
    if spec.dtype not in dtypes or not (spec.ndim == 1 if kind.is_list else is_one):
        form = "a vector" if kind.is_list else "a tensor with one element"
        raise OpTypeError(
            f"{op.name}: '{argument.name}' must be {kind}, or {form} of {' or '.join(dtypes)}, "
            f"got a tensor of {spec}"
        )


def with_runtime_numbers(op: Definition, indices: Iterable[int]) -> Definition:
    """A variant of `op` with host tensors for the numbers at `indices`. Its key is unchanged."""
    chosen = tuple(sorted(indices))
    return _runtime_numbers(op, chosen) if chosen else op


class RuntimeNumbers(Variant):
    """The variant's reference and backward get arrays in place of those numbers."""

    def __init__(self, op: Definition, indices: tuple[int, ...]) -> None:
        arguments = list(op.schema.arguments)
        for index in indices:
            if arguments[index].python_name in op.inference.parameters:
                raise OpTypeError(
                    f"{op.name}: '{arguments[index].name}' is a tensor, but must be a constant in "
                    "a graph, since the op's inference uses it"
                )
            arguments[index] = replace(arguments[index], type=Type("Tensor"))
        super().__init__(op, arguments, op.schema.returns, indices)
        self.indices, self.elementwise = indices, False
        if op.reference:
            self.reference = Callback.taking(op.reference.parameters, self._reference)
        if op.backward:
            self.backward = Callback.taking(op.backward.parameters, self._backward)

    def base_values(self, values: Sequence[Any]) -> list[Any]:
        found = list(values)
        for index in self.indices:
            argument, spec = self.base.schema.arguments[index], values[index]
            check_numbers(self, argument, spec)
            found[index] = 1.0 if argument.type.base == "float" else 1
            if argument.type.is_list:
                found[index] = (1,) * (spec.shape[0] if is_known(spec.shape[0]) else 1)
        return found

    def infer(self, values: Values, assume: Callable[[Any], bool] | None = None) -> tuple[Any, ...]:
        return self.base.infer(self.base_values(values), assume)

    def _reference(self, xp: Any, /, **named: Any) -> Any:
        assert self.base.reference is not None
        return self.base.reference(self._with_scalars(xp, named), xp)

    def _backward(self, xp: Any, /, **named: Any) -> tuple[Any, ...]:
        return self.base_backward(xp, self._with_scalars(xp, named))

    def _with_scalars(self, xp: Any, named: dict[str, Any]) -> dict[str, Any]:
        for each in (self.base.schema.arguments[index] for index in self.indices):
            if each.python_name in named and not each.type.is_list:
                named[each.python_name] = xp.reshape(named[each.python_name], ())
        return named


_runtime_numbers = functools.cache(RuntimeNumbers)
