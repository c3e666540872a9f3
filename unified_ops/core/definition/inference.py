"""Work out an op's output shapes and dtypes from those of its inputs.

Nothing here reads tensor data, so every adapter can call it while tracing a graph.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any

from unified_ops.core.definition.callback import Callback, naming
from unified_ops.core.definition.signature import Output, Signature
from unified_ops.core.errors import OpTypeError, OpValueError, counterpart, describe
from unified_ops.core.schema.binding import Values, items_of, map_items
from unified_ops.core.shapes.checks import assumption
from unified_ops.core.shapes.dims import (
    UNKNOWN,
    AtMost,
    NeedsKnownDimension,
    Undecided,
    Unknown,
    explore,
    is_known,
)
from unified_ops.core.shapes.spec import TensorSpec


def infer(
    op: Signature, function: Callback, values: Values, assume: Callable[[Any], bool] | None
) -> tuple[Any, ...]:
    """One spec, list of specs or None for each of `op.outputs`."""
    token = assumption.set(assume)
    try:
        with naming(op.name):
            first, *others = explore(lambda: _infer_once(op, function, values))
            for other in others:
                first = tuple(map(_merge, op.outputs, first, other))
            return first
    finally:
        assumption.reset(token)


def describe_call(op: Signature, values: Values) -> str:
    """The arguments of a call, as `x=float32[2, 3], eps=1e-06`."""

    def show(value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(show, value))}]"
        return str(value) if isinstance(value, TensorSpec) else repr(value)

    pairs = zip(op.schema.arguments, values, strict=True)
    return ", ".join(f"{argument.name}={show(value)}" for argument, value in pairs)


def one_for_each(returned: Any, wanted: Sequence[Output], role: str) -> list[Any]:
    """Turn what an author's function returned into a list with one entry for each of `wanted`."""
    if not wanted:
        return []
    if len(wanted) == 1:
        wrapped = isinstance(returned, tuple) and len(returned) == 1
        if wrapped and wanted[0].type.is_list:
            wrapped = isinstance(returned[0], list | tuple)
        return list(returned) if wrapped else [returned]
    if isinstance(returned, list | tuple) and len(returned) == len(wanted):
        return list(returned)
    count = len(returned) if isinstance(returned, list | tuple) else int(returned is not None)
    names = ", ".join(each.name for each in wanted)
    raise OpTypeError(f"{role} must return {len(wanted)} values ({names}), but returned {count}")


def _infer_once(op: Signature, function: Callback, values: Values) -> tuple[Any, ...]:
    try:
        returned = function(op.by_name(values))
    except Exception as error:
        # Our own errors, and the exceptions that a tracer uses as signals, must pass unchanged.
        if type(error).__module__ != "builtins":
            raise
        raise counterpart(type(error))(
            f"{error} ({type(error).__name__} in inference, for {describe_call(op, values)})"
        ) from error
    returns = op.outputs[: len(op.schema.returns)]
    if not op.results and returned is None:
        returns = ()
    specs = one_for_each(returned, returns, "inference") if returns else []
    outputs = [_checked(output, spec) for output, spec in zip(returns, specs, strict=True)]
    for index, output in enumerate(op.outputs):
        if output.argument is None:
            if output.type.is_tensor and any(spec.format for spec in items_of(outputs[index])):
                outputs[index] = _asked_for(op, values, outputs[index])
            continue
        given = map_items(values[output.argument], lambda spec: spec)
        if index == len(outputs):
            outputs.append(given)
        elif outputs[index] != given:
            name = op.schema.arguments[output.argument].name
            raise OpValueError(f"'{name}' is {given}, so it cannot hold a {outputs[index]} result")
    return tuple(outputs)


def _asked_for(op: Signature, values: Values, result: Any) -> Any:
    """Drop the storage format of a result spec that is simply one of the input specs.

    `return x` asks only for the shape and dtype of `x`. A format must be requested explicitly.
    """
    given = {id(spec) for index in op.tensor_arguments for spec in items_of(values[index])}
    return map_items(result, lambda y: TensorSpec(y.shape, y.dtype) if id(y) in given else y)


def checked_number(output: Output, value: Any, role: str) -> Any:
    """Convert a number result to its Python type. A framework's symbolic number is unchanged."""
    base = output.type.base
    if isinstance(value, numbers.Real) or type(value).__module__ == "numpy":
        if base == "float":
            return float(value)
        if base == "bool" and value in (True, False):
            return bool(value)
        if base != "bool" and isinstance(value, numbers.Integral):
            return int(value)
    elif type(value).__module__ != "builtins" and not isinstance(value, TensorSpec):
        return value
    raise OpTypeError(f"{role} must return {base} for '{output.name}', got {describe(value)}")


def _checked(output: Output, spec: Any) -> Any:
    if not output.type.is_tensor:
        return None if spec is None else checked_number(output, spec, "inference")
    if spec is None and output.type.optional:
        return None
    items = spec if output.type.is_list and isinstance(spec, list | tuple) else [spec]
    if (items is spec) != output.type.is_list or not all(isinstance(i, TensorSpec) for i in items):
        expected = "a list of uo.TensorSpec" if output.type.is_list else "a uo.TensorSpec"
        raise OpTypeError(
            f"inference must return {expected} for '{output.name}', got {describe(spec)}"
        )
    return list(items) if output.type.is_list else spec


def _merge(output: Output, first: Any, second: Any) -> Any:
    """Merge the outputs of two branches of inference. Sizes that differ become unknown."""
    if first is second:
        return first
    if not output.type.is_tensor and first is not None and second is not None:
        is_open = any(isinstance(each, Unknown | Undecided) for each in (first, second))
        return Unknown() if is_open or first != second else first
    if isinstance(first, list) and len(first) == len(second):
        return [_merge(output, *pair) for pair in zip(first, second, strict=True)]
    both = isinstance(first, TensorSpec) and isinstance(second, TensorSpec)
    if not both or first.dtype != second.dtype or first.ndim != second.ndim:
        raise NeedsKnownDimension(
            f"'{output.name}' is {first} or {second}, depending on a dimension not known yet"
        )
    shape = map(_merge_dimension, first.shape, second.shape)
    return TensorSpec(shape, first.dtype, format=first.format)


def _merge_dimension(first: Any, second: Any) -> Any:
    if isinstance(first, AtMost) and isinstance(second, AtMost):
        return AtMost(_merge_dimension(first.bound, second.bound))
    if isinstance(first, AtMost) or isinstance(second, AtMost):
        raise NeedsKnownDimension(
            "a dimension not known yet decides whether a size depends on data"
        )
    is_same = first is second or (is_known(first) and is_known(second) and first == second)
    return first if is_same else UNKNOWN
