"""What an op does under automatic mixed precision, where tensors of two dtypes may reach it."""

from __future__ import annotations

from unified_ops.adapters.common.call_values import flatten, inputs_of
from unified_ops.core.definition.definition import Definition
from unified_ops.core.dtypes import DTYPES, DType
from unified_ops.core.errors import OpTypeError
from unified_ops.core.schema.binding import Values


def common_dtype(op: Definition, specs: Values) -> DType | None:
    """The dtype to cast every floating-point input to, or None if the op takes them as they are.

    That is the dtype of what the op mutates, or else the widest.
    """
    found = {spec.dtype for spec in inputs_of(op, specs) if spec.dtype.is_floating}
    if len(found) < 2:
        return None
    try:
        op.infer(specs)
    except OpTypeError:
        mutated = {spec.dtype for spec in flatten(specs[index] for index in op.mutated)} & found
        if mutated:
            return mutated.pop() if len(mutated) == 1 else None
        return DTYPES["float64" if "float64" in found else "float32"]
    return None
