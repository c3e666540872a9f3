"""Let a caller pass a Python number for a tensor of an element-wise op, as in `mul(x, 2)`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from unified_ops.adapters.common.call_values import as_outputs, as_returned
from unified_ops.core.definition.callback import naming
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.samples import rounded
from unified_ops.core.dtypes import DType
from unified_ops.core.errors import OpValueError
from unified_ops.core.schema.binding import Values, items_of, map_items
from unified_ops.core.shapes.spec import TensorSpec
from unified_ops.core.xp import promotion
from unified_ops.core.xp.array import Array
from unified_ops.core.xp.functions import Namespace


def has_numbers(op: Definition, values: Values, symbols: tuple[type, ...] = ()) -> bool:
    """Whether numbers were passed for some of the tensor arguments, but not for all."""
    if not op.elementwise:
        return False
    count = len(_numbers(op, values, symbols))
    return 0 < count < sum(values[i] is not None for i in op.tensor_arguments if i not in op.host)


def call(
    op: Definition,
    xp: Namespace,
    values: Values,
    run: Callable[[Values], Any],
    specs_of: Callable[[Values], Values],
) -> Any:
    """Call `run` with each such number as a 0-d array, in the dtype that native ops would use."""
    places = _numbers(op, values, xp._primitives.symbols)
    others = [i for i in op.tensor_arguments if i not in places and i not in op.host]
    arrays = [x for index in others for x in items_of(values[index]) if isinstance(x, Array)]
    numbers = {index: xp._operand(values[index]) for index in places}
    data = promotion.result(tuple(x.kind for x in arrays))
    kind = xp._result_kind([*arrays, *numbers.values()])

    def values_in(dtype: DType) -> list[Any]:
        found = list(values)
        for index in set(others).difference(op.mutated):
            found[index] = map_items(
                values[index],
                lambda x: xp._cast(x, dtype) if isinstance(x, Array) and x.kind is data else x,
            )
        for index, number in numbers.items():
            if not _is_within(dtype, number):
                name = op.schema.arguments[index].name
                raise OpValueError(f"{op.name}: '{name}' is {number}, beyond the range of {dtype}")
            with naming(op.name):
                found[index] = xp._full((), number, dtype)
        return found

    if op.mutated or not kind.is_half or all(_is_exact(kind, each) for each in numbers.values()):
        return run(values_in(kind))
    # Half precision cannot hold the number exactly. Compute in float32, so that only the result is
    # rounded.
    wide = values_in(promotion.FLOAT32)
    specs = specs_of([wide[i] if i in places else value for i, value in enumerate(values)])
    narrow = [TensorSpec((), kind) if i in places else spec for i, spec in enumerate(specs)]
    outputs = as_outputs(op, wide, run(wide))
    pairs = zip(outputs, op.infer(narrow), strict=True)
    return as_returned(
        op,
        [
            xp._cast(y, spec.dtype) if isinstance(y, Array) and isinstance(spec, TensorSpec) else y
            for y, spec in pairs
        ],
    )


def _numbers(op: Definition, values: Values, symbols: tuple[type, ...]) -> list[int]:
    return [
        index
        for index in op.tensor_arguments
        if isinstance(values[index], (int, float, *symbols))
        and not (op.schema.arguments[index].type.is_list or index in op.mutated or index in op.host)
    ]


def _is_exact(dtype: DType, number: Any) -> bool:
    is_plain = isinstance(number, int | float) and _is_within(dtype, number)
    return is_plain and float(rounded(np.asarray(float(number)), dtype)) == number


def _is_within(dtype: DType, number: Any) -> bool:
    if dtype.is_floating and isinstance(number, int | float):
        return not promotion.limits(dtype).max < abs(number) < math.inf
    return promotion.holds(dtype, number)
