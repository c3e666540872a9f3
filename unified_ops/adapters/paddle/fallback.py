"""Run a call that no compiled kernel takes, with a kernel in Python or with the reference."""

from __future__ import annotations

from typing import Any

import paddle

from unified_ops.adapters.common import call_values, in_python
from unified_ops.adapters.paddle import internals
from unified_ops.adapters.paddle.tensors import TENSORS, Tensor, device_of, format_of, in_rows
from unified_ops.adapters.paddle.xp import Namespace, namespace_for
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError, OpRuntimeError, OpValueError
from unified_ops.core.lowering.padding import Padded
from unified_ops.core.schema.binding import Values, items_of, map_items
from unified_ops.core.shapes.spec import TensorSpec, bounded_axes
from unified_ops.core.xp.array import unwrap
from unified_ops.core.xp.reference import run_reference
from unified_ops.kernels.runtime import choice


def outputs(op: Definition, values: Values) -> list[Any]:
    """One value for each output.

    For a written argument, the value is the argument itself if it has been written in place.
    Otherwise it is a new tensor, which the caller must copy into the argument.
    """
    for index in op.tensor_arguments:
        if not all(map(_has_data, items_of(values[index]))):
            name = op.schema.arguments[index].name
            raise OpValueError(f"{op.name}: '{name}' must be a dense tensor that has data")
    xp, specs = namespace_for(call_values.inputs_of(op, values)), TENSORS.specs(op, values)
    if isinstance(op, Padded):
        return _padded(op, xp, values, specs)
    return _by_kernel(op, xp, values, specs) or _by_reference(op, xp, values, specs)


def dense_copy(tensor: Tensor) -> Tensor:
    return paddle.assign(tensor).contiguous()


def refuse_tiled_writes(op: Definition, values: Values, writer: str) -> None:
    for index in op.mutated:
        if any(map(format_of, items_of(values[index]))):
            raise OpNotImplementedError(
                f"{op.name}: '{op.argument_names[index]}' has a private storage format, which "
                f"{writer} cannot write in Paddle"
            )


def _by_kernel(op: Definition, xp: Namespace, values: Values, specs: Values) -> list[Any] | None:
    device = device_of(xp.place)
    results = in_python.results(op, "paddle", xp, values, specs, device)
    if results is None:
        return None
    if device[0] == "npu":
        _check_formats(op, results, call_values.results_among(op, op.infer(specs)))
    own = [map_items(y, lambda x: x if format_of(x) else xp.placed(dense_copy(x))) for y in results]
    return call_values.with_mutated(op, values, own)


def _check_formats(op: Definition, results: Values, specs: Values) -> None:
    for each, result, inferred in zip(op.results, results, specs, strict=True):
        for tensor, spec in zip(items_of(result), items_of(inferred), strict=True):
            if format_of(tensor) != spec.format:
                raise OpRuntimeError(
                    f"{op.name}: the kernel gave '{each.name}' the format {format_of(tensor)}, but "
                    f"inference gave {spec.format}"
                )


def _by_reference(op: Definition, xp: Namespace, values: Values, specs: Values) -> list[Any]:
    refuse_tiled_writes(op, values, "the reference")
    arrays = xp.wrap(op.map_tensors(values, in_rows))
    found = unwrap(list(run_reference(op, xp, arrays, op.infer(specs))))
    return [map_items(output, lambda y: xp.placed(dense_copy(y))) for output in found]


def _padded(twin: Padded, xp: Namespace, values: Values, specs: Values) -> list[Any]:
    """Run an op whose result size depends on the data, and pad the results to their largest size.

    A graph always holds the padded form of such an op, because the kernel is not known until the
    graph runs on some device.
    """
    op, dims = twin.base, []
    kernel = choice.kernel_for(op, specs, device_of(xp.place), "paddle")
    found = (_by_kernel if kernel and kernel.framework else _by_reference)(op, xp, values, specs)
    inferred = op.infer(specs)
    largest = list(twin.from_base(inferred))
    del largest[twin.shapes_at]

    def pad(y: Tensor, spec: TensorSpec, whole: TensorSpec) -> Tensor:
        if not bounded_axes(spec):
            return y
        dims.extend(y.shape)
        array = xp.wrap(y)
        rest = xp.zeros((whole.numel - array.size,), dtype=array.dtype)
        return xp.reshape(xp.concat([xp.reshape(array, (array.size,)), rest]), whole.shape).tensor

    flat = map(pad, *(call_values.flatten(each or ()) for each in (found, inferred, largest)))
    padded = call_values.unflatten(inferred, list(flat))
    padded.insert(twin.shapes_at, xp.asarray(dims, dtype=xp.int64).tensor)
    return padded


def _has_data(tensor: Tensor) -> bool:
    return tensor.is_dense() and (internals.is_initialized(tensor) or 0 in tensor.shape)
