"""Translate between Paddle's tensors and dtypes and our specs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import paddle

from unified_ops.core.arguments import map_tensors, tensors_in
from unified_ops.core.definition import Definition
from unified_ops.core.dims import UNKNOWN
from unified_ops.core.dtypes import DTYPES, DType
from unified_ops.core.errors import OpNotImplementedError, OpTypeError, wrong_type
from unified_ops.core.spec import TensorSpec

NATIVE_DTYPES = {
    dtype: getattr(paddle, dtype)
    for dtype in DTYPES.values()
    if isinstance(getattr(paddle, dtype, None), paddle.dtype)
}
OUR_DTYPES = {native: dtype for dtype, native in NATIVE_DTYPES.items()}


def native_dtype(dtype: DType) -> Any:
    if dtype not in NATIVE_DTYPES:
        raise OpNotImplementedError(f"Paddle has no dtype {dtype}")
    return NATIVE_DTYPES[dtype]


def spec_of(tensor: Any) -> TensorSpec:
    """The spec of an eager tensor, or of a value in a graph."""
    if tensor.dtype not in OUR_DTYPES:
        raise OpTypeError(f"tensors of {tensor.dtype} are not supported")
    shape = [UNKNOWN if dim < 0 else dim for dim in tensor.shape]
    return TensorSpec(shape, OUR_DTYPES[tensor.dtype])


def has_gradient(spec: TensorSpec) -> bool:
    """Whether a tensor of this kind can have a gradient."""
    return spec.dtype.is_floating or spec.dtype.is_complex


def checked(op: Definition, values: Sequence[Any], kinds: tuple[type, ...]) -> tuple[Any, ...]:
    """`values` with its attributes normalised, if its tensors are all instances of `kinds`."""
    pairs = zip(op.schema.arguments, values, strict=True)
    values = op.normalize(
        [
            _dtype_names(value) if each.type.base == "ScalarType" else value
            for each, value in pairs
        ]
    )
    for index in op.tensor_arguments:
        for tensor in tensors_in(values[index]):
            if not isinstance(tensor, kinds):
                argument = op.schema.arguments[index]
                raise wrong_type(op.name, argument.name, f"a Paddle {argument.type}", tensor)
    return values


def _dtype_names(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_dtype_names(item) for item in value]
    return OUR_DTYPES.get(value, value) if isinstance(value, paddle.dtype) else value


def flatten(values: Iterable[Any]) -> list[Any]:
    """The tensors in a row of Tensor, Tensor? and Tensor[] values."""
    return [tensor for value in values for tensor in tensors_in(value)]


def unflatten(forms: Iterable[Any], tensors: Iterable[Any]) -> list[Any]:
    """The inverse of `flatten`: `tensors` arranged as `forms` is."""
    supply = iter(tensors)
    return [map_tensors(form, lambda _: next(supply)) for form in forms]


def inputs_of(op: Definition, values: Sequence[Any]) -> list[Any]:
    """Every tensor among a call's values, in order."""
    return flatten(values[index] for index in op.tensor_arguments)


def with_inputs(op: Definition, values: Sequence[Any], tensors: Iterable[Any]) -> tuple[Any, ...]:
    """`values` with its tensors replaced, in order."""
    supply = iter(tensors)
    return op.map_tensors(values, lambda _: next(supply))


def as_returned(op: Definition, outputs: Sequence[Any]) -> Any:
    """What the facade gives for one value for each of `op.outputs`."""
    count = len(op.schema.returns)
    return None if count == 0 else outputs[0] if count == 1 else tuple(outputs[:count])


def as_outputs(op: Definition, values: Sequence[Any], returned: Any) -> list[Any]:
    """The inverse of `as_returned`, for the call that had these values."""
    results = [returned] if len(op.schema.returns) == 1 else returned
    return [
        results[index] if output.argument is None else values[output.argument]
        for index, output in enumerate(op.outputs)
    ]
