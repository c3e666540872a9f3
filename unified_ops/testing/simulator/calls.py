"""Check a call in phase 1, and run it when its stream reaches it."""

from __future__ import annotations

import functools
import json
import struct
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from unified_ops.testing.simulator import descriptor, encodings
from unified_ops.testing.simulator.declaration import (
    Operator,
    Parameter,
    RefusalError,
    ViolationError,
    require,
)
from unified_ops.testing.simulator.descriptor import Descriptor

NULL_ARGUMENT = 161001
INVALID_ARGUMENT = 161002
TILING_ERROR = 561002

_Tensors = list[tuple[Parameter, Descriptor]]


class Launch(NamedTuple):
    """A call of an ACLNN function that has run.

    Attributes:
        name: The function's name.
        arguments: Its C parameters by name, with a `Descriptor` for each tensor.
    """

    name: str
    arguments: dict[str, Any]


def _untraced(function: Callable[[Operator, Any], Any]) -> Callable[[Operator, Any], Any]:
    """Hide `function` from torch.compile, which would trace it as user code at a graph break."""
    hidden = functools.cache(lambda: sys.modules["torch"].compiler.disable(function))

    @functools.wraps(function)
    def call(operator: Operator, given: Any) -> Any:
        return (hidden() if "torch._dynamo" in sys.modules else function)(operator, given)

    return call


@_untraced
def decode_arguments(operator: Operator, text: bytes) -> dict[str, Any]:
    """The arguments by name, from the JSON that the descriptor library writes."""
    pairs = zip(operator.parameters, json.loads(text), strict=True)
    return {parameter.name: _decode(parameter.kind, value) for parameter, value in pairs}


@_untraced
def bind_legacy(operator: Any, carried: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a legacy operator's double, from those of the function that carries it."""
    return operator.bind(carried)


@_untraced
def check(operator: Operator, arguments: dict[str, Any]) -> None:
    """Phase 1. It touches no tensor's memory."""
    for parameter in operator.parameters:
        if arguments[parameter.name] is None and not parameter.optional:
            raise RefusalError(f"{parameter.name} is null", NULL_ARGUMENT)
    tensors = _tensors(operator, arguments)
    for parameter, tensor in tensors:
        _check_tensor(operator, parameter, tensor)
    _check_overlaps(operator, tensors)
    if operator.check is not None:
        operator.check(*arguments.values())


@_untraced
def run(operator: Operator, arguments: dict[str, Any]) -> list[Descriptor]:
    """Compute, round once, and write the outputs. Return the shrunk outputs, with new shapes."""
    # Addresses may have been set since phase 1.
    tensors = _tensors(operator, arguments)
    _check_overlaps(operator, tensors)
    _check_residence(tensors)
    written: list[tuple[Descriptor, np.ndarray, np.ndarray | None]] = []

    def load(parameter: Parameter, value: Any) -> Any:
        if parameter.kind == "tensor_list" and isinstance(value, list):
            return [load(parameter, member) for member in value]
        if not isinstance(value, Descriptor):
            return value
        fresh = parameter.output and parameter.name not in operator.inplace
        array = descriptor.garbage(value) if fresh else descriptor.read(value)
        array.flags.writeable = parameter.output
        if parameter.output and parameter.name not in operator.shrinks:
            written.append((value, array, array.copy() if operator.scatters else None))
        return array

    with np.errstate(all="ignore"):
        returned = operator.maths(*(load(p, arguments[p.name]) for p in operator.parameters))
        shrunk = _shrunk(operator, arguments, returned)
        for tensor, array, before in written:
            descriptor.write(tensor, array, before)
        for tensor, array in shrunk:
            descriptor.write(tensor, array)
    return [tensor for tensor, _ in shrunk]


def _shrunk(
    operator: Operator, arguments: dict[str, Any], returned: Any
) -> list[tuple[Descriptor, np.ndarray]]:
    """The values that the maths returned, each with the part of its output that it fills."""
    if not operator.shrinks:
        require(returned is None, "its maths returned a value; write `out[...] = value` instead")
        return []
    values = returned if isinstance(returned, tuple) else (returned,)
    complete = returned is not None and len(values) == len(operator.shrinks)
    require(complete, f"its maths must return the values of {', '.join(operator.shrinks)}")
    found = []
    for name, array in zip(operator.shrinks, map(np.asarray, values), strict=True):
        if (room := arguments[name]) is not None:
            require(array.size <= room.numel, f"{name} {room.shape} cannot hold {array.shape}")
            found.append((descriptor.shrunk(room, array.shape), array))
    return found


def _decode(kind: str, value: Any) -> Any:
    if value is None:
        return None
    match kind:
        case "tensor":
            return descriptor.from_json(value)
        case "tensor_list":
            return [_decode("tensor", member) for member in value]
        case "scalar":
            dtype = encodings.ACL_DTYPES[value[0]]
            bits = np.frombuffer(bytes(value[1]), encodings.storage_type(dtype))
            return encodings.decode(bits, dtype).item()
        case "scalar_list":
            return [_decode("scalar", member) for member in value]
        case "float_array":
            return np.frombuffer(bytes(value), np.float32).tolist()
        case "bool_array":
            return [bool(item) for item in value]
        case "string":
            return bytes(value).decode(errors="replace")
        case "dtype":
            return encodings.ACL_DTYPES.get(value, f"aclDataType {value}")
        case "real":
            return struct.unpack("d", bytes(value))[0]
    return bool(value) if kind == "bool" else value


def _tensors(operator: Operator, arguments: dict[str, Any]) -> _Tensors:
    found: _Tensors = []
    for parameter in operator.parameters:
        if parameter.holds_tensors:
            value = arguments[parameter.name]
            members = value if isinstance(value, list) else [value]
            found += [(parameter, member) for member in members if member is not None]
    return found


def _check_tensor(operator: Operator, parameter: Parameter, tensor: Descriptor) -> None:
    name = parameter.name
    if defect := descriptor.defect(tensor, operator.formats.get(name)):
        raise ViolationError(f"{name} {defect}")
    if not tensor.dense:
        layout = f"shape {tensor.shape} and strides {tensor.strides}"
        as_dense = parameter.output and operator.generated and name not in operator.strided
        if as_dense or name in operator.dense or name in operator.shrinks:
            raise ViolationError(f"{name} must be dense, but has {layout}")
        if parameter.output and descriptor.overlaps_itself(tensor):
            raise ViolationError(f"the output {name} overlaps itself: it has {layout}")
    if not tensor.numel:
        allowed = operator.empty if isinstance(operator.empty, bool) else name in operator.empty
        require(allowed, f"{name} is empty: it has shape {tensor.shape}")


def _check_overlaps(operator: Operator, tensors: _Tensors) -> None:
    for written, output in tensors:
        if not written.output:
            continue
        may_be_read = operator.aliases or written.name in operator.inplace
        for parameter, other in tensors:
            if other is output or (operator.scatters and parameter.output):
                continue
            if not descriptor.overlap(output, other):
                continue
            if parameter.output or not may_be_read or _placement(output) != _placement(other):
                raise ViolationError(f"the output {written.name} overlaps {parameter.name}")


def _placement(tensor: Descriptor) -> tuple[int, list[tuple[int, int]]]:
    first_bit = 8 * tensor.address + tensor.offset * encodings.bits_of(tensor.dtype)
    return first_bit, [
        step for step in zip(tensor.shape, tensor.strides, strict=True) if step[0] > 1
    ]


def _check_residence(tensors: _Tensors) -> None:
    """Reject an input in host memory if the outputs are on the device.

    A call with everything on the host is allowed, because a framework on its CPU target makes
    those.
    """
    tensors = [pair for pair in tensors if pair[1].numel]
    if all(tensor.on_device for parameter, tensor in tensors if parameter.output):
        for parameter, tensor in tensors:
            if not tensor.on_device and any(each.output for each, _ in tensors):
                raise ViolationError(f"{parameter.name} is in host memory")
