"""Tensors in FRACTAL_NZ in PyNative mode. MindSpore's Python API does not show the format."""

from __future__ import annotations

from collections.abc import Collection

from mindspore import Tensor

from unified_ops.adapters.common.call_values import flatten, inputs_of, with_inputs
from unified_ops.adapters.mindspore import target
from unified_ops.adapters.mindspore.tensors import TENSORS
from unified_ops.adapters.mindspore.xp.primitives import primitive
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError, OpValueError
from unified_ops.core.schema.binding import Values, map_items
from unified_ops.core.shapes.spec import TensorSpec

_ND = 2  # Its aclFormat.


def is_tiled(tensor: Tensor) -> bool:
    runner = target.runner() if target.device()[0] == "npu" else None
    return runner is not None and runner.is_tiled(tensor)


def specs_of(op: Definition, values: Values) -> Values:
    """Replace each tensor in checked `values` by its spec, including its format."""
    specs = TENSORS.specs(op, values)
    pairs = zip(inputs_of(op, specs), inputs_of(op, values), strict=True)
    return with_inputs(op, specs, (tiled(spec) if is_tiled(x) else spec for spec, x in pairs))


def tiled(spec: TensorSpec) -> TensorSpec:
    return TensorSpec(spec.shape, spec.dtype, format="FRACTAL_NZ")


def made_plain(op: Definition, values: Values, kept: Collection[str] = ()) -> list[object]:
    """Convert each FRACTAL_NZ tensor in `values` to a plain copy, except the arguments `kept`."""
    found = list(values)
    for index in op.tensor_arguments:
        name = op.schema.arguments[index].name
        if name in kept or not any(map(is_tiled, flatten([values[index]]))):
            continue
        if index in op.mutated:
            raise OpNotImplementedError(
                f"{op.name}: '{name}' is in FRACTAL_NZ. A write to such a tensor needs a kernel "
                "that takes that format, and cannot have a gradient. Convert it to ND first"
            )
        found[index] = map_items(values[index], lambda x: plain(x, op.name) if is_tiled(x) else x)
    return found


def plain(tensor: Tensor, op_name: str = "unified_ops") -> Tensor:
    runner = target.runner()
    assert runner is not None
    try:
        whole, is_transposed = runner.whole_of(op_name, tensor)
    except RuntimeError as error:
        raise OpValueError(str(error)) from None
    converted = primitive("FormatCast")(whole, _ND)
    return converted.swapaxes(-1, -2) if is_transposed else converted
