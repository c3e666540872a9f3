"""Judge a call in phase 1, and carry it out when its stream gets to it."""

from __future__ import annotations

import json
import struct
from collections.abc import Iterator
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


class Launch(NamedTuple):
    """A call that has run. `arguments` has the C parameters by name, tensors as `Descriptor`s."""

    name: str
    arguments: dict[str, Any]


def decode_arguments(operator: Operator, text: bytes) -> dict[str, Any]:
    """The arguments by name, from the JSON that the descriptor library writes."""
    pairs = zip(operator.parameters, json.loads(text), strict=True)
    return {parameter.name: _decode(parameter.kind, value) for parameter, value in pairs}


def check(operator: Operator, arguments: dict[str, Any]) -> None:
    """Phase 1. It touches no tensor's memory."""
    for parameter in operator.parameters:
        if arguments[parameter.name] is None and not parameter.optional:
            raise RefusalError(f"{parameter.name} is null", NULL_ARGUMENT)
    for parameter, tensor in _tensors(operator, arguments):
        _check_tensor(operator, parameter, tensor)
    _check_overlaps(operator, arguments)
    if operator.check is not None:
        operator.check(*arguments.values())


def run(operator: Operator, arguments: dict[str, Any]) -> None:
    """Compute, round once, and write the outputs."""
    # Addresses may have been set since phase 1.
    _check_overlaps(operator, arguments)
    _check_residence(operator, arguments)
    written: list[tuple[Descriptor, np.ndarray]] = []

    def load(parameter: Parameter, value: Any) -> Any:
        if parameter.kind == "tensor_list" and isinstance(value, list):
            return [load(parameter, member) for member in value]
        if not isinstance(value, Descriptor):
            return value
        fresh = parameter.output and parameter.name not in operator.inplace
        array = descriptor.garbage(value) if fresh else descriptor.read(value)
        array.flags.writeable = parameter.output
        if parameter.output:
            written.append((value, array))
        return array

    with np.errstate(all="ignore"):
        returned = operator.maths(*(load(p, arguments[p.name]) for p in operator.parameters))  # type: ignore[func-returns-value]
        require(returned is None, "its maths returned a value; write `out[...] = value` instead")
        for tensor, array in written:
            descriptor.write(tensor, array)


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


def _tensors(
    operator: Operator, arguments: dict[str, Any]
) -> Iterator[tuple[Parameter, Descriptor]]:
    for parameter in operator.parameters:
        value = arguments[parameter.name]
        if parameter.holds_tensors:
            members = value if isinstance(value, list) else [value]
            yield from ((parameter, member) for member in members if member is not None)


def _check_tensor(operator: Operator, parameter: Parameter, tensor: Descriptor) -> None:
    name = parameter.name
    if defect := descriptor.defect(tensor, operator.formats.get(name)):
        raise ViolationError(f"{name} {defect}")
    layout = f"shape {tensor.shape} and strides {tensor.strides}"
    if not tensor.dense and (name in operator.dense or (parameter.output and operator.generated)):
        raise ViolationError(f"{name} must be dense, but has {layout}")
    if parameter.output and descriptor.overlaps_itself(tensor):
        raise ViolationError(f"the output {name} overlaps itself: it has {layout}")
    may_be_empty = operator.empty if isinstance(operator.empty, bool) else name in operator.empty
    require(tensor.numel or may_be_empty, f"{name} is empty: it has shape {tensor.shape}")


def _check_overlaps(operator: Operator, arguments: dict[str, Any]) -> None:
    tensors = list(_tensors(operator, arguments))
    for written, output in tensors:
        if not written.output:
            continue
        for parameter, other in tensors:
            # Only an in-place operator may read the very elements that it writes.
            same = not parameter.output and _placement(output) == _placement(other)
            if other is output or (same and written.name in operator.inplace):
                continue
            if descriptor.overlap(output, other):
                raise ViolationError(f"the output {written.name} overlaps {parameter.name}")


def _placement(tensor: Descriptor) -> tuple[int, list[tuple[int, int]]]:
    first_bit = 8 * tensor.address + tensor.offset * encodings.bits_of(tensor.dtype)
    return first_bit, [
        step for step in zip(tensor.shape, tensor.strides, strict=True) if step[0] > 1
    ]


def _check_residence(operator: Operator, arguments: dict[str, Any]) -> None:
    """A framework on its CPU target keeps all tensors on the host, so only a mixture is wrong."""
    tensors = [pair for pair in _tensors(operator, arguments) if pair[1].numel]
    if all(tensor.on_device for parameter, tensor in tensors if parameter.output):
        for parameter, tensor in tensors:
            if not tensor.on_device and any(each.output for each, _ in tensors):
                raise ViolationError(f"{parameter.name} is in host memory")
