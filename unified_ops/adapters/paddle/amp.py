"""Follow `paddle.amp.auto_cast`. Paddle casts the inputs of its own ops, but not of custom ops."""

from __future__ import annotations

import contextlib

import paddle

from unified_ops.adapters.common import call_values, precision
from unified_ops.adapters.paddle import internals
from unified_ops.adapters.paddle.tensors import TENSORS, Tensor, in_rows
from unified_ops.core.definition.definition import Definition
from unified_ops.core.dtypes import DTYPES, DType
from unified_ops.core.plugins.hooks import PROJECT
from unified_ops.core.schema.binding import Values


def cast_inputs(op: Definition, values: Values) -> Values:
    """Checked `values`, with each tensor in the dtype that it should have under AMP."""
    if not paddle.is_autocast_enabled():
        return values
    low = _low_precision(op) if op.autocast and _is_on_a_device(op, values) else None
    dtypes = precision.cast_dtypes(op, TENSORS.specs(op, values), low)
    return precision.with_casts(op, values, dtypes, _cast)


def may_cast(op: Definition, dtype_code: int) -> bool:
    """A quick test for the bridge. It is false only if `cast_inputs` would change nothing.

    `dtype_code` stands for the dtype of all the floating-point inputs, or is 0 if they differ.
    """
    return paddle.is_autocast_enabled() and (
        "float32" in op.autocast.values() or DTYPES[_low_precision(op)].code != dtype_code
    )


def turned_off() -> contextlib.AbstractContextManager[None]:
    """A context without AMP, for the native ops that we call inside one of our ops."""
    if not paddle.is_autocast_enabled():
        return contextlib.nullcontext()
    # `auto_cast` stores its dtype for GradScaler and master gradients, and never restores it.
    return paddle.amp.auto_cast(enable=False, dtype=paddle.get_autocast_dtype())


def _low_precision(op: Definition) -> str:
    """The dtype of a native matmul, unless one of AMP's custom lists names this op."""
    white, black = internals.amp_lists()
    name = op.name if op.schema.namespace else f"{PROJECT}::{op.name}"
    is_low = name in white or not (name in black or internals.MATMUL in black)
    return paddle.get_autocast_dtype() if is_low else "float32"


def _is_on_a_device(op: Definition, values: Values) -> bool:
    """Eager AMP never lowers the precision of CPU tensors. A graph's values have no device yet."""
    inputs = call_values.inputs_of(op, values)
    return not paddle.in_dynamic_mode() or not all(x.place.is_cpu_place() for x in inputs)


def _cast(tensor: Tensor, dtype: DType) -> Tensor:
    return in_rows(tensor).astype(TENSORS.native_dtypes[dtype])
