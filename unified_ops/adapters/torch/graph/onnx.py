"""Give `torch.onnx.export` an op's reference, since ONNX has no node for the op itself."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from unified_ops.adapters.common import call_values, mutation
from unified_ops.adapters.common.imports import when_imported
from unified_ops.adapters.torch import amp, internals
from unified_ops.adapters.torch.eager import Binding, binding_of, bindings
from unified_ops.adapters.torch.graph.onnx_xp import namespace_on
from unified_ops.adapters.torch.internals import Overload
from unified_ops.adapters.torch.reference import reference_outputs
from unified_ops.adapters.torch.tensors import TENSORS, bound, device_of
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.schema.binding import Values

# Empty until torch.onnx is imported. Every eager call tests this first, because the test is cheap.
IS_LOADED: list[bool] = []


def is_exporting() -> bool:
    is_traced = IS_LOADED and (torch.compiler.is_compiling() or torch.jit.is_tracing())
    return bool(is_traced) and torch.onnx.is_in_onnx_export()


def call(op: Definition, given: Values) -> Any:
    """What a plain op returns, computed by torch's own ops. It writes with `copy_`."""
    if torch.jit.is_tracing():  # TorchScript traces sizes as tensors, which a reference cannot use.
        raise OpNotImplementedError(
            f"{op.name}: the TorchScript exporter cannot export it. "
            "Call torch.onnx.export(..., dynamo=True)"
        )
    if numbers := TENSORS.runtime_numbers(op, given):
        raise OpNotImplementedError(
            f"{op.name}: '{op.schema.arguments[numbers[0]].name}' is a tensor, but an ONNX graph "
            "needs its value as a constant. Pass a number"
        )
    binding, values = binding_of(op), amp.cast_if_on(op, TENSORS.checked(op, given))
    outputs = _outputs(op, mutation.with_copies(op, values, torch.clone))
    return call_values.packed(binding.returns(values, binding.write(values, outputs)))


def _outputs(op: Definition, values: Values, in_decomposition: bool = False) -> Values:
    if op.reference is None or op.effect:
        reason = "an effect, which ONNX would not keep" if op.effect else "no reference"
        raise OpNotImplementedError(f"{op.name}: it cannot be exported to ONNX: it has {reason}")
    xp = namespace_on(device_of(op, values) or torch.device("cpu"), in_decomposition)
    return reference_outputs(op, values, xp)


def _decompose(binding: Binding, /, *args: Any, **kwargs: Any) -> Any:
    values = bound(binding.op, args, kwargs)
    return call_values.packed(_outputs(binding.op, values, in_decomposition=True))


def _decompositions() -> dict[Overload, Callable[..., Any]]:
    """For a graph that already holds our ops, such as one from `torch.export.export`."""
    return {each.functional: functools.partial(_decompose, each) for each in bindings()}


when_imported("torch.onnx", lambda: IS_LOADED.append(True))
internals.add_onnx_decompositions(_decompositions)
