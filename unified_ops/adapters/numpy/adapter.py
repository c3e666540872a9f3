"""Make each op a function of NumPy arrays."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from unified_ops.adapters.common import facade, front, in_python, mutation
from unified_ops.adapters.common.call_values import (
    as_returned,
    flatten,
    results_among,
    with_mutated,
    writes,
)
from unified_ops.adapters.common.functions import as_tuple, facade_function
from unified_ops.adapters.numpy.arrays import xp
from unified_ops.adapters.numpy.tensors import TENSORS
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpValueError
from unified_ops.core.plugins.adapter import Adapter
from unified_ops.core.plugins.harness import Harness
from unified_ops.core.schema.binding import Values, map_items
from unified_ops.core.xp.array import unwrap
from unified_ops.core.xp.reference import run_reference
from unified_ops.kernels.runtime.native import native


class NumpyAdapter(Adapter):
    _generator_class = np.random.Generator

    def __init__(self) -> None:
        codes = {native_dtype: ours.code for ours, native_dtype in TENSORS.native_dtypes.items()}
        native.configure_numpy(codes, {code: dtype for dtype, code in codes.items()}, _threads())

    def install(self, op: Definition) -> Callable[..., Any]:
        fast, names = native.numpy_function(op.key), ", ".join(op.argument_names)
        general = functools.partial(_call, op, fast)
        body = f"""
            _uo_result = _uo_fast({names})
            return _uo_general({names}) if _uo_result is NotImplemented else _uo_result
        """
        if op.mutated:  # The bridge does not know which arrays are read-only.
            body = f"return _uo_general({names})"
        return facade_function("numpy", op, body, fast=fast, general=general)

    def _install_front(self, op: Definition) -> Callable[..., Any]:
        body = f"return _uo_front({as_tuple(op.argument_names)})"
        return facade_function("numpy", op, body, front=functools.partial(_front, op))

    def describe(self) -> Mapping[str, str]:
        return {"version": np.__version__, "threads": str(_threads())}

    def harness(self, device: str) -> Harness:
        from unified_ops.adapters.numpy.harness import NumpyHarness

        return NumpyHarness() if device == "cpu" else super().harness(device)


def _threads() -> int:
    chosen = os.environ.get("OMP_NUM_THREADS", "")
    return int(chosen) if chosen.isdigit() else len(os.sched_getaffinity(0))


def _front(op: Definition, given: Values) -> Any:
    values = op.map_tensors(
        _with_numbers(op, given), lambda x: np.asarray(x) if isinstance(x, np.generic) else x
    )
    return unwrap(front.call(op, xp, xp.wrap(values), facade.runner("numpy", xp)))


def _with_numbers(op: Definition, given: Values) -> list[Any]:
    """Read the arrays that were passed for numbers. NumPy scalars are left as they are."""
    arrays = [None if isinstance(each, np.generic) else each for each in given]
    read = TENSORS.with_numbers_read(op, arrays)
    return [old if new is None else new for old, new in zip(given, read, strict=True)]


def _call(op: Definition, fast: Callable[..., Any], *given: Any) -> Any:
    if front.is_needed(op, [np.asarray(x) if isinstance(x, np.generic) else x for x in given]):
        return _front(op, given)
    values = TENSORS.checked(op, _with_numbers(op, given))
    for index in op.mutated:
        if not all(array.flags.writeable for array in flatten([values[index]])):
            name = op.schema.arguments[index].name
            raise OpValueError(f"{op.name}: '{name}' is written in place, but is read-only")
    usable = op.map_tensors(values, _usable)
    returned = fast(*usable)
    if returned is NotImplemented:
        results = in_python.results(op, "numpy", xp, usable, TENSORS.specs(op, usable), ("cpu", 0))
        if results is None:
            return _reference(op, values, usable)
        returned = as_returned(op, with_mutated(op, usable, map(_own_copy, results)))
    for target, written in zip(
        *(mutation.targets(op, each) for each in (values, usable)), strict=True
    ):
        if written is not target:
            target[...] = written
    return returned


def _usable(array: Any) -> np.ndarray:
    """`array`, or a copy if it is a scalar, byte-swapped, or a field of a structured array."""
    fits = isinstance(array, np.ndarray) and array.dtype.isnative and array.itemsize
    if fits and not any(stride % array.itemsize for stride in array.strides):
        return array
    return np.array(array, array.dtype.newbyteorder("="))


def _own_copy(value: Any) -> Any:
    return map_items(value, functools.partial(np.array, order="C"))


def _reference(op: Definition, values: Values, usable: Sequence[Any]) -> Any:
    specs = op.infer(TENSORS.specs(op, usable))
    mutation.targets(op, values)
    with np.errstate(all="ignore"):
        computed = unwrap(run_reference(op, xp, xp.wrap(usable), specs))
    outputs = [_own_copy(each) for each in computed]
    for target, new in writes(op, values, outputs):
        target[...] = new
    return as_returned(op, with_mutated(op, values, results_among(op, outputs)))


ADAPTER = NumpyAdapter()
