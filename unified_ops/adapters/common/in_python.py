"""Run an eager call that a bridge passes to Python, if a kernel can still take it.

That is a kernel written in Python, or a compiled kernel whose result sizes depend on the data.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from unified_ops.adapters.common import facade, front
from unified_ops.adapters.common.call_values import as_outputs, results_among
from unified_ops.core import lowering
from unified_ops.core.definition.callback import naming
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.inference import one_for_each
from unified_ops.core.definition.kernel import Kernel
from unified_ops.core.definition.signature import Output
from unified_ops.core.errors import OpRuntimeError, describe
from unified_ops.core.schema.binding import Values
from unified_ops.core.schema.model import USUAL
from unified_ops.core.shapes.spec import TensorSpec
from unified_ops.core.xp.array import Array, unwrap
from unified_ops.core.xp.functions import Namespace
from unified_ops.core.xp.reference import differs, native_dtype, with_native_dtypes
from unified_ops.kernels.python import Python
from unified_ops.kernels.runtime import choice, planner, tracing


class Drawn(NamedTuple):
    """A schema's Generator, as a kernel in Python sees it."""

    seed: int
    offset: int


def results(
    op: Definition,
    framework: str,
    xp: Namespace,
    values: Values,
    specs: Values,
    device: tuple[str, int],
) -> list[Any] | None:
    """One value for each result of a plain op, or None if the reference is to run.

    `values` are already checked and hold the framework's tensors. `specs` describes them. Written
    arguments are updated in place. The caller must not let autograd record this call. A result may
    be a view, even a view of an input.
    """
    outputs, kernel = _decided(op, framework, _Key(specs), device)
    if kernel is None:
        if tracing.is_on() or choice.is_strict(op):
            reason = choice.reason_for_reference(op, specs, device, framework)
            tracing.record(op.name, framework, device, reason)
        return None
    if isinstance(kernel, Python):
        planner.note_use(op.declared, device[0], kernel)
        tracing.record(op.name, framework, device, kernel)
        with naming(op.name):
            return _run(op, kernel, xp, values, results_among(op, outputs))
    arrays = xp.wrap(list(values))
    returned = front.trimmed(op, xp, arrays, outputs, facade.runner(framework, xp))
    return unwrap(results_among(op, as_outputs(op, arrays, returned)))


class _Key:
    """A call's specs and attributes, as the key of a cache."""

    def __init__(self, specs: Values) -> None:
        self.specs, self._frozen = specs, _frozen(specs)

    def __hash__(self) -> int:
        return hash(self._frozen)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and self._frozen == other._frozen


def _frozen(value: Any) -> Any:
    if isinstance(value, TensorSpec):
        return value.shape, value.dtype, value.format
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else (type(value), value)


@functools.lru_cache(maxsize=4096)
def _decided(
    op: Definition, framework: str, key: _Key, device: tuple[str, int]
) -> tuple[Values, Kernel | None]:
    outputs = op.infer(key.specs)
    is_bounded = lowering.is_bounded(outputs)
    if not is_bounded and not choice.has_python_kernel(op.declared, device[0]):
        return outputs, None
    kernel = choice.kernel_for(op, key.specs, device, framework)
    return outputs, kernel if is_bounded or isinstance(kernel, Python) else None


def _run(op: Definition, kernel: Python, xp: Namespace, values: Values, specs: Values) -> list[Any]:
    declared = op.declared
    given = with_native_dtypes(op, xp, values)[: len(declared.schema.arguments)]
    for index in declared.generators:
        given[index] = Drawn(*given[index].tolist())
    for index in declared.placements:
        base = declared.schema.arguments[index].type.base
        given[index] = USUAL.get(base) or _place_of(given[index])
    returned = kernel.callback(declared)(declared.by_name(given))
    found = one_for_each(returned, declared.results, str(kernel))
    found += [xp.zeros(spec.shape, dtype=xp.int32).tensor for spec in specs[len(found) :]]
    return [_checked(kernel, xp, *each) for each in zip(op.results, found, specs, strict=True)]


def _place_of(tensor: Any) -> Any:
    return (
        None
        if tensor is None
        else tensor.place
        if hasattr(tensor, "place")
        else getattr(tensor, "device", None)
    )


def _checked(kernel: Kernel, xp: Namespace, output: Output, value: Any, spec: Any) -> Any:
    if spec is None:
        return None
    if isinstance(spec, list):
        if isinstance(value, list | tuple) and len(value) == len(spec):
            return [_checked(kernel, xp, output, *pair) for pair in zip(value, spec, strict=True)]
        got, expected = describe(value), f"a list of {len(spec)} tensors"
    else:
        if output.holds_number and value is not None:
            value = xp.asarray(value, dtype=native_dtype(xp, spec.dtype)).tensor
        array = xp.wrap(value)
        if not isinstance(array, Array):
            got = describe(value)
        elif array.kind != spec.dtype or differs(array.shape, spec):
            got = str(TensorSpec(array.shape, array.kind))
        else:
            return value
        expected = str(spec)
    raise OpRuntimeError(f"{kernel} gave {got} for '{output.name}', but inference gave {expected}")
