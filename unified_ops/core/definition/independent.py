"""The ways in which a call can be cut into independent parts, for sharding and batching."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from unified_ops.core.definition.callback import naming
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpValueError
from unified_ops.core.schema.binding import Values, items_of
from unified_ops.core.schema.model import python_name
from unified_ops.core.shapes.dims import is_one
from unified_ops.core.shapes.spec import TensorSpec

SUM = "sum"


class Cut(NamedTuple):
    """One way to split a call: the dimension to split in each argument and each output.

    If each of these dimensions is split into the same number of parts, each part is a valid call.
    An argument with None is absent, or is passed whole to every part. An output with `SUM` is the
    sum of the parts' outputs. An output with None is the same in every part.
    """

    arguments: tuple[int | None, ...]
    outputs: tuple[int | str | None, ...]


def cuts(op: Definition, values: Values) -> list[Cut]:
    """Every way to split this call. `values` holds specs in place of tensors."""
    if op.independent is None and not op.elementwise:
        return []
    outputs = op.infer(values)
    if op.independent is None:
        return _elementwise(op, values, outputs)
    with naming(op.name):
        declared = op.independent(op.by_name(values, outputs))
        return [_resolve(op, cut, values, outputs) for cut in declared]


def _elementwise(op: Definition, values: Values, outputs: Values) -> list[Cut]:
    """One cut for each dimension of the result. An input broadcast along it is not split."""
    written = [spec for output in outputs for spec in items_of(output)]
    if not written or any(op.schema.arguments[i].type.is_list for i in op.tensor_arguments):
        return []
    shape = written[0].shape

    def dimension(spec: TensorSpec | None, axis: int) -> int | None:
        if spec is None:
            return None
        own = axis - len(shape) + spec.ndim
        return None if own < 0 or (is_one(spec.shape[own]) and not is_one(shape[axis])) else own

    return [
        Cut(
            tuple(
                dimension(value, axis) if index in op.tensor_arguments else None
                for index, value in enumerate(values)
            ),
            tuple(None if output is None else axis for output in outputs),
        )
        for axis in range(len(shape))
    ]


def _resolve(op: Definition, cut: Mapping[str, object], values: Values, outputs: Values) -> Cut:
    names = [op.schema.arguments[index].python_name for index in op.tensor_arguments]
    names += [python_name(output.name) for output in op.outputs]
    if not isinstance(cut, Mapping) or not set(cut) <= set(names):
        raise OpValueError(f"an independent cut maps {names} to dimensions, got {cut!r}")
    arguments = tuple(
        _dimension(each.name, cut.get(each.python_name), value) if each.type.is_tensor else None
        for each, value in zip(op.schema.arguments, values, strict=True)
    )
    dims: list[int | str | None] = []
    for output, spec in zip(op.outputs, outputs, strict=True):
        dim = cut.get(python_name(output.name))
        if output.argument is not None:
            dim = arguments[output.argument]
        is_said = output.argument is None and python_name(output.name) in cut
        if dim is None and items_of(spec) and not is_said:
            raise OpValueError(f"the independent cut {cut} says nothing about '{output.name}'")
        dims.append(SUM if dim == SUM and spec is not None else _dimension(output.name, dim, spec))
    return Cut(arguments, tuple(dims))


def _dimension(name: str, dim: object, value: object) -> int | None:
    specs = items_of(value)
    if dim is None or not specs:
        return None
    if not isinstance(dim, int) or not all(-spec.ndim <= dim < spec.ndim for spec in specs):
        raise OpValueError(f"'{name}' is {specs[0]}, so it has no independent dimension {dim!r}")
    return dim % specs[0].ndim
