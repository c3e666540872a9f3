"""Run an op's backward in any framework's `xp`, and match each gradient to its input."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from unified_ops.core.definition.callback import naming
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.inference import one_for_each
from unified_ops.core.definition.signature import Output
from unified_ops.core.errors import OpNotImplementedError, OpRuntimeError, describe
from unified_ops.core.schema.binding import Values, items_of
from unified_ops.core.shapes.dims import Unknown, is_known, is_one
from unified_ops.core.xp.array import Array
from unified_ops.core.xp.functions import Namespace
from unified_ops.core.xp.reference import with_native_dtypes
from unified_ops.core.xp.scope import scoped


class Needs(NamedTuple):
    """The indices of the values that a backward takes as parameters. Only these must be saved."""

    arguments: tuple[int, ...]
    outputs: tuple[int, ...]
    cotangents: tuple[int, ...]


@functools.cache
def needs(op: Definition) -> Needs:
    """The values that the op's backward takes, or those needed to differentiate its reference."""
    differentiable = tuple(i for i, output in enumerate(op.outputs) if output.differentiable)
    if op.backward is None:
        return Needs(tuple(range(len(op.argument_names))), (), differentiable)
    named = set(op.backward.parameters)
    others = named.difference(op.argument_names)
    return Needs(
        tuple(i for i, name in enumerate(op.argument_names) if name in named),
        tuple(i for i, name in enumerate(op.output_names) if name in others),
        tuple(i for i in differentiable if f"grad_{op.output_names[i]}" in others),
    )


def has_gradient(op: Definition) -> bool:
    is_defined = op.backward is not None or op.reference is not None
    return is_defined and any(output.differentiable for output in op.outputs)


def call_backward(
    op: Definition,
    xp: Any,
    values: Values,
    outputs: Values,
    cotangents: Values,
    wanted: Sequence[object],
) -> list[Any]:
    """Call the backward. Return its result for each of `op.tensor_arguments`, unconverted.

    Entries that `needs(op)` does not list may be None. `wanted` has a truth value for each of
    `op.tensor_arguments`.
    """
    if op.backward is None:
        raise missing_gradient(op)
    sources, inputs, converts = _call_recipe(op)
    tables = [with_native_dtypes(op, xp, values) if converts else values, outputs, cotangents]
    named = {}
    for key, table, index in sources:
        if table is None:
            named[key] = tuple(each.name for each in itertools.compress(inputs, wanted))
        else:
            named[key] = tables[table][index]
    with naming(op.name):
        returned = op.backward.function(scoped(xp, op), **named)
        return one_for_each(returned, inputs, "the backward")


def run_backward(
    op: Definition,
    xp: Any,
    values: Values,
    outputs: Values,
    cotangents: Values,
    specs: Values,
    missing: Callable[[Any, Any], Any] | None = None,
) -> list[Any]:
    """Run an op's backward with a framework's array functions.

    Args:
        op: The op's definition.
        xp: The framework's array namespace.
        values: The call's arguments in the schema's order.
        outputs: The call's value for each of `op.outputs`.
        cotangents: The gradient of each of those values.
        specs: For each of `op.tensor_arguments`, an object with its `shape` and its framework
            `dtype`, or a list of those. None if its gradient is not wanted.
        missing: If the backward returns None for a gradient that is wanted, `missing(xp, spec)` is
            used in its place. Without `missing`, that is an error.

    Returns:
        The gradient for each of `op.tensor_arguments`, in that argument's shape and dtype.
    """
    gradients = call_backward(op, xp, values, outputs, cotangents, [*map(_is_wanted, specs)])
    with naming(op.name):
        triples = zip(_call_recipe(op)[1], gradients, specs, strict=True)
        return [_fit(xp, each.name, gradient, spec, missing) for each, gradient, spec in triples]


def missing_gradient(op: Definition, argument_name: str | None = None) -> OpNotImplementedError:
    """The error for a gradient that was asked for and does not exist."""
    if argument_name is not None:
        return OpNotImplementedError(f"{op.name}: has no gradient for '{argument_name}'")
    if op.backward is None and op.reference is None:
        return OpNotImplementedError(f"{op.name}: has no gradient: no backward, and no reference")
    return OpNotImplementedError(f"{op.name}: has no gradient: no result of it is differentiable")


def not_a_number(xp: Namespace, spec: Array) -> Array:
    """A gradient of NaN, for `missing` when the framework cannot tell which gradients are used."""
    return xp.full(tuple(spec.shape), xp.nan, dtype=spec.dtype)


def missing_higher_order(op: Definition) -> OpNotImplementedError:
    return OpNotImplementedError(
        f"{op.name}: has no gradient of a higher order, which needs the op to have a reference"
    )


def sum_to_shape(xp: Namespace, gradient: Array, shape: Sequence[int]) -> Array:
    """Undo broadcasting: sum `gradient` over the dimensions that `shape` lacks or has as 1."""
    extra = len(gradient.shape) - len(shape)
    spread = tuple(
        axis
        for axis, dim in enumerate(shape, extra)
        if is_one(dim) and not is_one(gradient.shape[axis])
    )
    # An unknown dimension may turn out to be 1, and so broadcast, when the graph runs.
    undecided = [
        (axis, dim)
        for axis, dim in enumerate(shape, extra)
        if isinstance(dim, Unknown) and dim is not gradient.shape[axis]
    ]
    if not spread and not extra and not undecided:
        return gradient
    if gradient.dtype in (xp.float16, xp.bfloat16):
        gradient = xp.astype(gradient, xp.float32)
    for axis, dim in undecided:
        dims = gradient.shape
        copies = (dims[axis] + (dim == 0)) // (dim + (dim == 0))
        apart = xp.reshape(gradient, (*dims[:axis], copies, dim, *dims[axis + 1 :]))
        gradient = xp.sum(apart, axis=axis)
    if spread:
        gradient = xp.sum(gradient, axis=spread, keepdims=True)
    return xp.sum(gradient, axis=tuple(range(extra))) if extra else gradient


@functools.cache
def _call_recipe(op: Definition) -> tuple[list[tuple[str, int | None, int]], list[Output], bool]:
    """Work out once how to call the op's backward.

    Returns the table and index of each parameter's value, the inputs that get a gradient, and
    whether the op has dtype attributes to convert.
    """
    places: dict[str, tuple[int | None, int]] = {"needs_grad": (None, 0)}
    places.update({f"grad_{name}": (2, i) for i, name in enumerate(op.output_names)})
    places.update({name: (1, i) for i, name in enumerate(op.output_names)})
    places.update({name: (0, i) for i, name in enumerate(op.argument_names)})
    named = op.backward.parameters if op.backward else ()
    arguments = [(index, op.schema.arguments[index]) for index in op.tensor_arguments]
    return (
        [(name, *places[name]) for name in named],
        [Output(each.name, each.type, index, True) for index, each in arguments],
        any(each.type.base == "ScalarType" for each in op.schema.arguments),
    )


def _is_wanted(spec: object) -> bool:
    return bool(items_of(spec)) if isinstance(spec, (list, tuple)) else spec is not None


def _fit(xp: Namespace, name: str, gradient: Any, spec: Any, missing: Any) -> Any:
    if not _is_wanted(spec):
        return None
    if isinstance(spec, list):
        gradient = [None] * len(spec) if gradient is None else gradient
        if not isinstance(gradient, list | tuple) or len(gradient) != len(spec):
            raise _misfit(name, describe(gradient), f"is a list of {len(spec)} tensors")
        return [_fit(xp, name, g, each, missing) for g, each in zip(gradient, spec, strict=True)]
    if gradient is None:
        if missing is None:
            raise OpNotImplementedError(f"has no gradient for '{name}'")
        return missing(xp, spec)
    if not hasattr(gradient, "shape"):
        raise _misfit(name, describe(gradient), "is a tensor")
    shape, given = tuple(spec.shape), tuple(gradient.shape)
    if not all(map(is_known, shape + given)) or shape != given:
        if len(given) < len(shape) or any(map(_cannot_sum_to, given[::-1], shape[::-1])):
            raise _misfit(name, f"the shape {given}", f"has the shape {shape}")
        gradient = sum_to_shape(xp, gradient, shape)
    # Try `is` first, because comparing two Paddle dtypes with == takes a microsecond.
    is_alike = gradient.dtype is spec.dtype or gradient.dtype == spec.dtype
    return gradient if is_alike else xp.astype(gradient, spec.dtype)


def _cannot_sum_to(given: int, dim: int) -> bool:
    # Static graphs give -1 for a dimension that they do not know.
    return is_known(given) and is_known(dim) and min(given, dim) >= 0 and dim not in (1, given)


def _misfit(name: str, given: str, expected: str) -> OpRuntimeError:
    return OpRuntimeError(f"the backward gave {given} for '{name}', which {expected}")
