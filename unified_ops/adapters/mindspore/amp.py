"""Automatic mixed precision, which MindSpore applies to its own ops alone."""

from __future__ import annotations

from collections.abc import Callable
from traceback import walk_tb
from typing import Any

import mindspore

from unified_ops.adapters.common import precision
from unified_ops.adapters.common.call_values import flatten
from unified_ops.adapters.mindspore import internals
from unified_ops.core.definition.definition import Definition
from unified_ops.core.dtypes import DType
from unified_ops.core.schema.binding import Values
from unified_ops.core.shapes.spec import TensorSpec


def resume_after(error: BaseException) -> None:
    """After its own error MindSpore may have emptied its stack of types, and a pop would crash."""
    cause: BaseException | None = error
    while cause is not None:
        modules = [frame.f_globals.get("__name__", "") for frame, _ in walk_tb(cause.__traceback__)]
        if modules and modules[-1].startswith("mindspore."):
            return
        cause = cause.__cause__
    internals.resume_casts()


def common_dtype(op: Definition, specs: Values, *, in_graph: bool) -> DType | None:
    """The dtype that the floating-point inputs must be cast to first, or None.

    A graph does not say whether AMP is on, so there any mixture that AMP can make is reconciled.
    """
    dtype = precision.common_dtype(op, specs)
    if dtype is None or any(spec.dtype == "float64" for spec in _data(op, specs)):
        return None
    return dtype if in_graph or _is_on() else None


def with_floats(op: Definition, values: Values, cast: Callable[[Any], Any]) -> tuple[Any, ...]:
    """Tensors or specs, with `cast` applied to the floating ones that are not for the host."""

    def each(x: Any) -> Any:
        is_floating = x.dtype.is_floating if isinstance(x, TensorSpec) else x.is_floating_point()
        return cast(x) if is_floating else x

    found = op.map_tensors(values, each)
    return tuple(values[index] if index in op.host else x for index, x in enumerate(found))


def _data(op: Definition, specs: Values) -> list[TensorSpec]:
    return flatten(specs[index] for index in op.tensor_arguments if index not in op.host)


def _is_on() -> bool:
    """Only a native op can tell whether it runs in a cell that `to_float` was called on."""
    probes = (mindspore.Tensor(1, each) for each in (mindspore.float16, mindspore.float32))
    return internals.amp_strategy() is not None or any((-x).dtype != x.dtype for x in probes)
