"""The padded variant of an op whose result sizes depend on the data. Its own sizes are fixed.

Each such result is allocated with its largest possible shape, and holds the real elements densely
at its start. One extra result lists the real dimensions of all those results, one after another.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from unified_ops.core.autodiff import gradient, tape
from unified_ops.core.definition.callback import Callback
from unified_ops.core.definition.definition import Definition
from unified_ops.core.lowering.variant import Variant
from unified_ops.core.schema.binding import Values, items_of, map_items
from unified_ops.core.schema.model import Return, Type
from unified_ops.core.shapes.dims import UNKNOWN, is_known
from unified_ops.core.shapes.spec import TensorSpec, bounded_axes, largest
from unified_ops.core.xp.reference import dtype_names

PADDED = "#padded"  # As in csrc/runtime/names.cpp.
_SHAPES = "_shapes"


def is_bounded(outputs: Values) -> bool:
    """Whether any of these output specs has a size that depends on the data."""
    return any(isinstance(y, TensorSpec) and bounded_axes(y) for y in _flat(outputs))


def trimmed(xp: Any, specs: Values, arrays: Values, shapes: Any) -> list[Any]:
    """Cut the padded variant's outputs to their real shapes. `specs` are the original op's."""
    start = 0

    def cut(spec: TensorSpec, array: Any) -> Any:
        nonlocal start
        if not (axes := bounded_axes(spec)):
            return array
        start += spec.ndim
        if array is None:
            return None
        shape = list(array.shape)
        for axis in axes:
            shape[axis] = xp._item(shapes[start - spec.ndim + axis])
        if axes == (0,):
            return array[: shape[0]]
        return xp.reshape(xp.reshape(array, (array.size,))[: math.prod(shape)], shape)

    def each(spec: Any, value: Any) -> Any:
        if isinstance(spec, list):
            return list(map(cut, spec, value or [None] * len(spec)))
        return None if spec is None else cut(spec, value)

    return [each(*pair) for pair in zip(specs, arrays, strict=True)]


class Padded(Variant):
    """The padded variant. It has no reference, because only a kernel needs padded results."""

    def __init__(self, op: Definition) -> None:
        super().__init__(
            op, op.schema.arguments, [*op.schema.returns, Return(_SHAPES, Type("Tensor"))]
        )
        self.key, self.elementwise = op.key + PADDED, False
        # The index of the `_shapes` result among the outputs.
        self.shapes_at = len(op.schema.returns)
        if gradient.has_gradient(op):
            named = op.backward.parameters if op.backward else self._cotangent_names()
            self.backward = Callback.taking((*op.argument_names, _SHAPES, *named), self._backward)

    def infer(self, values: Values, assume: Callable[[Any], bool] | None = None) -> tuple[Any, ...]:
        return self.from_base(self.base.infer(values, assume))

    def from_base(self, outputs: Values) -> tuple[Any, ...]:
        """The specs of the padded outputs, given those of the original op."""
        count = sum(spec.ndim for spec in _flat(outputs) if bounded_axes(spec))
        found = [map_items(each, largest) for each in outputs]
        found.insert(self.shapes_at, TensorSpec((count,), "int64"))
        return tuple(found)

    def _cotangent_names(self) -> list[str]:
        return [f"grad_{name}" for name in self.base.output_names]

    def _backward(self, xp: Any, /, **named: Any) -> tuple[Any, ...]:
        op, ours = self.base, dtype_names(xp)
        values = [
            map_items(named[a.python_name], ours.get)
            if a.type.base == "ScalarType"
            else named[a.python_name]
            for a in op.schema.arguments
        ]

        def spec_of(x: Any) -> TensorSpec:
            return TensorSpec([dim if is_known(dim) else UNKNOWN for dim in x.shape], ours[x.dtype])

        specs = op.infer(op.map_tensors(values, spec_of))
        for keys in (op.output_names, self._cotangent_names()):
            cut = trimmed(xp, specs, [named.get(key) for key in keys], named[_SHAPES])
            named.update({key: y for key, y in zip(keys, cut, strict=True) if key in named})
        if op.backward:
            return self.base_backward(xp, named)
        return _derived(op, xp, values, specs, [named[key] for key in self._cotangent_names()])


padded = functools.cache(Padded)


def _derived(
    op: Definition, xp: Any, values: Values, specs: Values, cotangents: Values
) -> tuple[Any, ...]:
    given = [
        items_of(g) or [None] * len(items_of(spec))
        for spec, g in zip(specs, cotangents, strict=True)
    ]
    tensors = [values[index] for index in op.tensor_arguments]
    arrays = [*_flat(tensors), *(g for each in given for g in each)]
    supply = iter(tape.reference_gradient(op, values)(xp, arrays))
    return tuple(map_items(value, lambda _: next(supply)) for value in tensors)


def _flat(values: Sequence[Any]) -> list[Any]:
    return [item for value in values for item in items_of(value)]
