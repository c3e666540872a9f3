"""Calls that need more than one op of torch's dispatcher, eagerly or while a compiler traces."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from unified_ops.adapters.common import call_values, front, operands
from unified_ops.adapters.torch import amp, drawing, fallback, internals, names
from unified_ops.adapters.torch.eager import binding_of
from unified_ops.adapters.torch.graph import onnx, opaque
from unified_ops.adapters.torch.internals import RELEASE, Overload
from unified_ops.adapters.torch.tensors import TENSORS, device_of, infer, with_numbers_read
from unified_ops.adapters.torch.xp import namespace_on
from unified_ops.core import lowering
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError, OpTypeError, OpValueError
from unified_ops.core.plugins import registry
from unified_ops.core.schema.binding import Values
from unified_ops.core.xp import random
from unified_ops.core.xp.array import unwrap


def register(op: Definition) -> Overload:
    """Register an op with the declared schema, implemented by calling the plain op."""
    overload, kernel = names.define_front(op), functools.partial(_kernel, op)
    # Under vmap a draw must see the transform, even if no tensor is batched.
    for key in ("CompositeImplicitAutograd", "FuncTorchVmapMode"):
        names.library_of(op).impl(overload, kernel, key)
    if op.effect:
        internals.order_as_effect(overload)
    return overload


def is_unusual(op: Definition, values: Values) -> bool:
    """Whether the dispatcher rejected the call only for a form of argument that `call` handles."""
    pairs = zip(op.schema.arguments, values, strict=True)
    return operands.has_numbers(op, values, TENSORS.symbols) or any(
        holds_dtype(value) for each, value in pairs if each.type.base == "int"
    )


def holds_dtype(value: object) -> bool:
    items = value if isinstance(value, (list, tuple)) else ()
    return any(isinstance(item, torch.dtype) for item in items)


def call(op: Definition, values: Values, default: torch.device | None = None) -> Any:
    """Call the op and return its results. `default` is the device to use if the call names none."""
    numbers = [_constant(op, index, values[index]) for index in TENSORS.runtime_numbers(op, values)]
    given = TENSORS.with_our_dtypes(op, values)
    xp = namespace_on(_device(op, given, default))
    if numbers and not any(map(internals.is_traced, numbers)):
        given = with_numbers_read(op, given, xp.device)
    for index in op.generators:
        drawn = drawing.draw(op.name, op.schema.arguments[index].name, xp.device, given[index])
        given[index] = random.Generator(xp.wrap(drawn), op.name)

    def run(plain: Definition, arrays: Values) -> Any:
        return xp.wrap(_run(plain, unwrap(arrays)))

    return unwrap(front.call(op, xp, xp.wrap(given), run, _infer))


def traced(name: str, default: torch.device | None, /, *values: Any) -> tuple[Any]:
    """`call` as one Dynamo graph node. Dynamo accepts a constant int result only in a tuple."""
    return (call(registry.get(name), values, default),)


def traced_by(node: torch.fx.Node) -> Definition | None:
    """The op of a node that calls `traced`."""
    return registry.get(str(node.args[0])) if node.target is traced else None


def admit_to_dynamo() -> None:
    torch.compiler.allow_in_graph(torch.fx.node.has_side_effect(traced))


def _kernel(op: Definition, /, *args: Any, **kwargs: Any) -> Any:
    return call(op, op.bind(args, kwargs))


def _constant(op: Definition, index: int, tensor: torch.Tensor) -> torch.Tensor:
    if tensor.requires_grad and torch.is_grad_enabled():
        argument = op.schema.arguments[index]
        raise OpTypeError(
            f"{op.name}: '{argument.name}' is a {argument.type}, which can have no gradient, but "
            "the tensor given for it requires one. Pass it detached"
        )
    return tensor


def _device(op: Definition, values: Values, default: torch.device | None) -> torch.device:
    for argument, value in ((op.schema.arguments[i], values[i]) for i in op.placements):
        if argument.type.base == "Device" and value is not None:
            try:
                default = torch.empty(0, device=value).device  # This gives "cuda" its index.
            except (AssertionError, RuntimeError, TypeError) as error:
                raise OpValueError(
                    f"{op.name}: '{argument.name}' is {value!r}, which is not an available device"
                ) from error
    return device_of(op, values) or default or torch.empty(0).device


def _infer(op: Definition, arrays: Values) -> Values:
    pairs = zip(op.schema.arguments, unwrap(arrays), strict=True)
    values = [None if each.type.base in ("Generator", "Device") else x for each, x in pairs]
    variant = lowering.with_runtime_numbers(op, TENSORS.runtime_numbers(op, values))
    return infer(variant, TENSORS.checked(variant, values))


def _run(op: Definition, values: Values) -> Any:
    if onnx.is_exporting():
        return onnx.call(op, values)
    numbers = TENSORS.runtime_numbers(op, values)
    run: Callable[..., Any] = _with_runtime_numbers if numbers else _dispatched
    variant = lowering.with_runtime_numbers(op, numbers)
    if not op.effect:
        return run(variant, values)
    inputs = call_values.inputs_of(op, values)
    if not internals.orders_effects() and any(map(internals.is_traced, inputs)):
        raise OpNotImplementedError(
            f"{op.name}: it has an effect, which a graph of {RELEASE} would not keep in order. "
            "Call it outside compiled code"
        )
    with internals.never_recomputed(op.name, above_budget=None):
        return run(variant, values)


def _dispatched(op: Definition, values: Values) -> Any:
    binding = binding_of(op)
    try:
        return binding.call(binding.public, values)
    except Exception as error:
        raise binding.explain(error, values) from None


def _with_runtime_numbers(op: Definition, given: Values) -> Any:
    """Call with tensors for numbers. The graph reads them on each run, so they may change.

    The graph reads them on each run, and never recompiles.
    """
    values = amp.cast_if_on(op, TENSORS.checked(op, given))
    inputs = call_values.inputs_of(op, values)
    is_recorded = torch.is_grad_enabled() and any(x.requires_grad for x in inputs)
    if is_recorded and op.mutated:
        name = op.schema.arguments[TENSORS.runtime_numbers(op.declared, given)[0]].name
        raise OpNotImplementedError(
            f"{op.name}: '{name}' is a tensor, so in a graph its write can have no gradient. Pass "
            "a number, or call it under torch.no_grad()"
        )
    if is_recorded:
        return call_values.as_returned(op, fallback.recorded(op, values, opaque.outputs))
    if not (op.results or op.effect):
        opaque.write(op, values)
        return call_values.as_returned(op, call_values.with_mutated(op, values, ()))
    outputs = opaque.outputs(op, values)
    for target, new in call_values.writes(op, values, outputs):
        target.copy_(new)
    results = call_values.results_among(op, outputs)
    return call_values.as_returned(op, call_values.with_mutated(op, values, results))


internals.hide_from_dynamo(call, traced, _kernel)
