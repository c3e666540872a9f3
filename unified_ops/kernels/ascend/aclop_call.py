"""Write a legacy operator's inputs, attributes and outputs as csrc/aclop/caller.cpp reads them."""

from __future__ import annotations

import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from unified_ops.core import dtypes
from unified_ops.core.dtypes import DType
from unified_ops.core.errors import describe
from unified_ops.kernels.ascend import c_types
from unified_ops.kernels.ascend.call_list import c_type_of
from unified_ops.kernels.ascend.live import LiveList, LiveNumber, plain
from unified_ops.kernels.ascend.operands import Constant, HostInteger, Operand, Slot, Typed

Named = list[tuple[str, object]]
# A role, its details, and the value.
_Entry = tuple[int, Sequence[int], object]

_INPUT, _NUMBERS, _ATTRIBUTE, _ROWS, _OUTPUT = range(5)
_HOST, _HOST_AT_RUN_TIME = 1, 2
_HOST_DTYPES = (
    *("float16", "bfloat16", "float32", "float64"),
    *("int8", "int16", "int32", "int64", "uint8", "bool"),
)
_ATTRIBUTE_TYPES = (
    *("bool", "int64_t", "float", "double", c_types.SCALAR, c_types.STRING, c_types.DATA_TYPE),
    *(c_types.BOOL_ARRAY, c_types.INT_ARRAY, c_types.FLOAT_ARRAY),
)


class Node(NamedTuple):
    """One call of a legacy operator. A tensor with an empty name is matched by its position."""

    inputs: Named
    attributes: Named
    outputs: Named


@dataclass(frozen=True)
class HostInput:
    """Numbers that are passed as a tensor in host memory. `values` is a number or a flat list."""

    values: object
    shape: tuple[int, ...]
    dtype: DType
    static: bool


def host(values: object, dtype: str, *, static: bool | None = None) -> HostInput:
    """Make an input in host memory.

    Args:
        values: A number, a list of numbers, or a list of such lists.
        dtype: The input's dtype.
        static: Whether CANN may compile the operator for these values. An input that decides a
            shape must be static. By default a list is static and a number is not, as in torch_npu.
    """
    element = dtypes.dtype(dtype)
    if element.name not in _HOST_DTYPES:
        raise TypeError(f"an input on the host cannot be {element}")
    if isinstance(values, LiveList):
        shape: tuple[int, ...] = (len(values),)
    else:
        shape, items = _flattened(values)
        values = items if shape else items[0]
    return HostInput(values, shape, element, bool(shape) if static is None else static)


def parameters(kind: str, node: Node) -> list[object]:
    """The call of the operator `kind`, as parameters for a call list."""
    present = [(name, value) for name, value in node.attributes if value is not None]
    names, layout, values = [], [], []
    for named, encode in ((node.inputs, _input), (present, _attribute), (node.outputs, _output)):
        for name, given in named:
            role, details, value = encode(name, given)
            names.append(name)
            layout += [role, len(details), *details]
            values.append(value)
    return [kind, " ".join(names), Typed(layout, c_types.INT_ARRAY), *values]


def checked_node(declared: object) -> Node:
    """Check what the function of a `uo.AclOp` returned, and convert it to a `Node`."""
    parts = declared if isinstance(declared, tuple) else ()
    if len(parts) != 3 or not all(isinstance(each, Mapping) for each in parts):
        raise TypeError(
            "its function must return three dicts, (inputs, attributes, outputs), "
            f"got {describe(declared)}"
        )
    for name in (name for part in parts for name in part):
        if not (isinstance(name, str) and re.fullmatch(r"[!-~]+", name)):
            raise ValueError(f"{name!r} cannot name an input, an attribute or an output")
    return Node(*(list(part.items()) for part in parts))


def _flattened(values: Any) -> tuple[tuple[int, ...], list[object]]:
    if isinstance(values, LiveNumber | HostInteger):
        return (), [values]
    values = plain(values)
    if hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, numbers.Real):
        return (), [values]
    if not isinstance(values, list | tuple):
        raise TypeError(f"an input on the host is made of numbers, got {describe(values)}")
    rows = list(map(_flattened, values))
    shapes = {shape for shape, _ in rows} or {()}
    if len(shapes) > 1:
        raise ValueError(f"the rows of an input on the host differ in length: {values}")
    return (len(rows), *shapes.pop()), [item for _, items in rows for item in items]


def _input(name: str, value: object) -> _Entry:
    if not isinstance(value, HostInput):
        remedy = "Pass numbers as uo.AclOp.host(values, dtype)"
        return _INPUT, (), _tensors(f"the input '{name}'", value, remedy)
    details = (value.dtype.code, _HOST if value.static else _HOST_AT_RUN_TIME, *value.shape)
    c_type = c_types.SCALAR_LIST if value.shape else c_types.SCALAR
    given = value.values
    return _NUMBERS, details, given if isinstance(given, LiveList) else Typed(given, c_type)


def _output(name: str, value: object) -> _Entry:
    remedy = "Give uo.AclOp.scratch(shape, dtype) for one that the op does not return"
    if value is None:
        raise TypeError(f"the output '{name}' is None. {remedy}")
    tensors = _tensors(f"the output '{name}'", value, remedy)
    if any(isinstance(each.source, Constant) or each.on_host for each in _members(value)):
        raise TypeError(f"the output '{name}' is a constant or is on the host")
    return _OUTPUT, (), tensors


def _members(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _tensors(what: str, value: object, remedy: str) -> object:
    if value is None:
        return None
    for each in _members(value):
        if not isinstance(each, Operand):
            raise TypeError(f"{what} takes tensors, got {describe(plain(each))}. {remedy}")
        if not _is_dense(each):
            raise ValueError(f"{what} has strides, which a legacy operator cannot take")
    # Unmark a host tensor, or the call list passes it as integers. The C++ side checks devices.
    tensors = [replace(each, on_host=False) for each in _members(value)]
    return tensors[0] if isinstance(value, Operand) else Typed(tensors, c_types.TENSOR_LIST)


def _is_dense(tensor: Operand) -> bool:
    if tensor.spans is not None:
        return False
    step = 1
    for size, stride in zip(tensor.shape[::-1], (tensor.strides or ())[::-1], strict=False):
        if size > 1 and stride != step:
            return False
        step *= max(size, 1)
    return True


def _attribute(name: str, value: Any) -> _Entry:
    if isinstance(value, list | tuple) and value and all(isinstance(x, Sequence) for x in value):
        items = [plain(item) for row in value for item in row]
        if all(isinstance(item, numbers.Integral) for item in items):
            return _ROWS, [len(row) for row in value], Typed(items, c_types.INT_ARRAY)
    try:
        if c_type_of(value) in _ATTRIBUTE_TYPES:
            return _ATTRIBUTE, (), value
    except TypeError:
        pass
    raise TypeError(
        f"the attribute '{name}' must be a bool, an int, a float, a list of one of those, a list "
        f"of lists of ints, a str or a dtype, got {describe(plain(value))}"
    )


def slots(named: Named) -> set[Slot]:
    """The places in the op's call that these inputs or outputs come from."""
    found = (each for _, value in named for each in _members(value) if isinstance(each, Operand))
    return {each.source for each in found if isinstance(each.source, Slot)}
