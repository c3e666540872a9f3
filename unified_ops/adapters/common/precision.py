"""Decide which dtypes an op's inputs get under a framework's automatic mixed precision."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from unified_ops.adapters.common.call_values import flatten, inputs_of, with_inputs
from unified_ops.core.definition.definition import Definition
from unified_ops.core.dtypes import DTYPES, DType
from unified_ops.core.errors import OpTypeError
from unified_ops.core.schema.binding import Values, items_of
from unified_ops.core.shapes.spec import TensorSpec


def cast_dtypes(op: Definition, specs: Values, low: str | None) -> list[DType | None]:
    """For each tensor of `inputs_of(op, specs)`, the dtype to cast it to, or None to leave it.

    `low` is the framework's low precision. With None, the op's `autocast=` is not applied.

    If the op refuses the resulting mixture of dtypes, the inputs stay as they are. If it refuses
    those too, they all get one dtype. That is the dtype of the tensors that it writes, or else of
    those that its `autocast=` leaves out, such as a cache. Otherwise it is the widest dtype.
    """
    owners = [index for index in op.tensor_arguments for _ in items_of(specs[index])]
    given = [spec.dtype for spec in inputs_of(op, specs)]
    is_data = [x.is_floating and i not in op.host for i, x in zip(owners, given, strict=True)]
    targets = {"low": DTYPES[low], "float32": DTYPES["float32"]} if low else {}
    declared = [
        targets.get(op.autocast.get(index, ""), dtype) if data and dtype != "float64" else dtype
        for index, dtype, data in zip(owners, given, is_data, strict=True)
    ]

    def is_accepted(dtypes: Sequence[DType]) -> bool:
        floats = {dtype for dtype, data in zip(dtypes, is_data, strict=True) if data}
        return len(floats) < 2 or _accepts(op, specs, dtypes)

    if is_accepted(declared):
        wanted = declared
    elif (declared != given and is_accepted(given)) or (common := _common(op, specs)) is None:
        wanted = given
    else:
        wanted = [common if data else dtype for dtype, data in zip(given, is_data, strict=True)]
    return [None if new == old else new for old, new in zip(given, wanted, strict=True)]


def with_casts(
    op: Definition, values: Values, dtypes: Sequence[DType | None], to: Callable[[Any, DType], Any]
) -> tuple[Any, ...]:
    """`values` after `to(tensor, dtype)` for each cast that `cast_dtypes` asked for."""
    pairs = zip(inputs_of(op, values), dtypes, strict=True)
    return with_inputs(op, values, [x if dtype is None else to(x, dtype) for x, dtype in pairs])


def _accepts(op: Definition, specs: Values, dtypes: Sequence[DType]) -> bool:
    try:
        op.infer(with_casts(op, specs, dtypes, lambda spec, dtype: TensorSpec(spec.shape, dtype)))
    except OpTypeError:
        return False
    return True


def _common(op: Definition, specs: Values) -> DType | None:
    """The dtype to cast all inputs to, or None if the op writes tensors of different dtypes."""
    written = {x.dtype for x in flatten(specs[i] for i in op.mutated) if x.dtype.is_floating}
    if written:
        return written.pop() if len(written) == 1 else None
    places = [index for index in op.tensor_arguments if index not in op.host]
    if any(spec.dtype == "float64" for spec in flatten(specs[index] for index in places)):
        return DTYPES["float64"]
    left_out = flatten(specs[index] for index in places if index not in op.autocast)
    kept = {spec.dtype for spec in left_out if spec.dtype.is_floating}
    return kept.pop() if len(kept) == 1 else DTYPES["float32"]
