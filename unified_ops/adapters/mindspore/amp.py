"""Mixed precision in PyNative mode. MindSpore itself casts the inputs of its own ops only.

It has two switches. `Cell.to_float`, which the levels O2 and O3 call, sets a dtype for all ops in
a cell. The level "auto" sets a strategy, which lists the ops that run in the low precision.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import mindspore

from unified_ops.adapters.common import call_values, precision
from unified_ops.adapters.mindspore import internals, target
from unified_ops.adapters.mindspore.tensors import TENSORS
from unified_ops.core.definition.definition import Definition
from unified_ops.core.dtypes import DType
from unified_ops.core.schema.binding import Values


def low_dtype() -> str | None:
    """The dtype in which a native matmul would run here, or None if mixed precision is off."""
    runner = target.runner()
    if found := runner.cell_dtype() if runner else _probed_cell_dtype():
        return found
    dtype = internals.strategy_dtype()
    return None if dtype is None else TENSORS.our_dtypes[dtype]


def _probed_cell_dtype() -> str | None:
    """Without the fast path, only a native op can show that `to_float` applies."""
    for dtype in (mindspore.float32, mindspore.float16):
        one = mindspore.Tensor([1], dtype)
        # Few other ops of MindSpore 2.8 take bfloat16 on the CPU.
        if (found := mindspore.ops.Concat()((one, one)).dtype) != dtype:
            return TENSORS.our_dtypes[found]
    return None


def cast_dtypes(op: Definition, specs: Values, low: str | None) -> list[DType | None]:
    """Like `precision.cast_dtypes`, but a call with a float64 tensor is left as it is."""
    inputs = call_values.inputs_of(op, specs)
    data = call_values.flatten(specs[i] for i in op.tensor_arguments if i not in op.host)
    if any(spec.dtype == "float64" for spec in data):
        return [None] * len(inputs)
    return precision.cast_dtypes(op, specs, low)


def cast(op: Definition, values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Checked `values`, with each tensor in the dtype that mixed precision gives it."""
    specs = TENSORS.specs(op, values)
    # Most mixtures, such as half-precision data with float32 weights, need no cast in any case.
    if not (op.autocast or any(cast_dtypes(op, specs, None))) or (low := low_dtype()) is None:
        return values
    dtypes, native = cast_dtypes(op, specs, low), TENSORS.native_dtypes
    return precision.with_casts(op, values, dtypes, lambda x, dtype: x.astype(native[dtype]))


def switched_off(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` without mixed precision, so a reference or a backward keeps its dtypes."""
    internals.suspend_casts()
    try:
        returned = function(*arguments)
    except BaseException as error:
        internals.resume_casts(error)
        raise
    internals.resume_casts()
    return returned


def switched_back_on(function: Callable[..., Any], *arguments: Any) -> Any:
    """Inside `switched_off`, call `function` with the user's mixed precision."""
    internals.resume_casts()
    try:
        return function(*arguments)
    finally:
        internals.suspend_casts()


def add_to_white_list(op: Definition, cls: type) -> None:
    """Let the level O1 treat the op's class as it does `ops.MatMul`.

    That level rewrites a cell's source to cast every positional tensor. So it suits only an op
    that wants the low precision for all its required tensors, and float32 for none.
    """
    arguments = op.schema.arguments
    required = [index for index in op.tensor_arguments if not arguments[index].has_default]
    wanted = {*op.autocast.values(), *(op.autocast.get(index) for index in required)}
    if wanted == {"low"} and not (op.mutated or op.host):
        internals.white_list.append(cls)
