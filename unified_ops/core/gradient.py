"""Run an op's backward in any framework's `xp`, and fit what it returns to the inputs."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from unified_ops.core.callback import naming
from unified_ops.core.definition import Definition, Output
from unified_ops.core.dims import is_known, is_one
from unified_ops.core.errors import OpNotImplementedError, OpRuntimeError, describe
from unified_ops.core.inference import one_for_each
from unified_ops.core.reference import with_native_dtypes


class Needs(NamedTuple):
    """The indices of what a backward names. Nothing else has to be saved."""

    arguments: tuple[int, ...]
    outputs: tuple[int, ...]
    cotangents: tuple[int, ...]


@functools.cache
def needs(op: Definition) -> Needs:
    """With no backward: what differentiating the reference takes."""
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


def run_backward(
    op: Definition,
    xp: Any,
    values: Sequence[Any],
    outputs: Sequence[Any],
    cotangents: Sequence[Any],
    specs: Sequence[Any],
) -> list[Any]:
    """One gradient or None for each of `op.tensor_arguments`.

    Entries that `needs(op)` does not list may be None. `specs` has an entry for each argument: for
    a tensor, anything with its `shape` and the framework's `dtype`, or None if no gradient is
    wanted.
    """
    if op.backward is None:
        raise missing_gradient(op)
    named = {f"grad_{name}": each for name, each in zip(op.output_names, cotangents, strict=True)}
    named.update(op.by_name(with_native_dtypes(op, xp, values), outputs))
    inputs = _inputs(op)
    with naming(op.name):
        gradients = one_for_each(op.backward(named, xp), inputs, "the backward")
        return [
            _fit(xp, each.name, gradient, specs[index])
            for index, each, gradient in zip(op.tensor_arguments, inputs, gradients, strict=True)
        ]


def missing_gradient(op: Definition, argument_name: str | None = None) -> OpNotImplementedError:
    """The error for a gradient that was asked for and does not exist."""
    if argument_name is not None:
        return OpNotImplementedError(f"{op.name}: has no gradient for '{argument_name}'")
    return OpNotImplementedError(f"{op.name}: has no gradient. It needs a backward or a reference")


def sum_to_shape(xp: Any, gradient: Any, shape: Sequence[Any]) -> Any:
    """Undo broadcasting: sum `gradient` over the dimensions that `shape` lacks or has as 1."""
    extra = len(gradient.shape) - len(shape)
    spread = tuple(
        axis
        for axis, dim in enumerate(shape, extra)
        if is_one(dim) and not is_one(gradient.shape[axis])
    )
    if not spread and not extra:
        return gradient
    if gradient.dtype in (xp.float16, xp.bfloat16):
        gradient = xp.astype(gradient, xp.float32)
    if spread:
        gradient = xp.sum(gradient, axis=spread, keepdims=True)
    return xp.sum(gradient, axis=tuple(range(extra))) if extra else gradient


@functools.cache
def _inputs(op: Definition) -> list[Output]:
    arguments = [(index, op.schema.arguments[index]) for index in op.tensor_arguments]
    return [Output(each.name, each.type, index, True) for index, each in arguments]


def _fit(xp: Any, name: str, gradient: Any, spec: Any) -> Any:
    if gradient is None or spec is None:
        return None
    if isinstance(spec, list):
        if not isinstance(gradient, list | tuple) or len(gradient) != len(spec):
            raise _misfit(name, describe(gradient), f"is a list of {len(spec)} tensors")
        return [_fit(xp, name, *pair) for pair in zip(gradient, spec, strict=True)]
    if not hasattr(gradient, "shape"):
        raise _misfit(name, describe(gradient), "is a tensor")
    shape, given = tuple(spec.shape), tuple(gradient.shape)
    if not all(map(is_known, shape + given)) or shape != given:
        if len(given) < len(shape) or any(map(_cannot_sum_to, given[::-1], shape[::-1])):
            raise _misfit(name, f"the shape {given}", f"has the shape {shape}")
        gradient = sum_to_shape(xp, gradient, shape)
    return gradient if gradient.dtype == spec.dtype else xp.astype(gradient, spec.dtype)


def _cannot_sum_to(given: Any, dim: Any) -> bool:
    # Static graphs give -1 for a dimension that they do not know.
    return is_known(given) and is_known(dim) and min(given, dim) >= 0 and dim not in (1, given)


def _misfit(name: str, given: str, expected: str) -> OpRuntimeError:
    return OpRuntimeError(f"the backward gave {given} for '{name}', which {expected}")
