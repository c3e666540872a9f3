"""Turn a call that needs a plan into operands: by name, or as the default parameter list."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from unified_ops.core.definition.kernel import Request
from unified_ops.core.definition.signature import Output
from unified_ops.core.schema.binding import items_of
from unified_ops.core.schema.model import Argument, Type
from unified_ops.kernels.ascend import c_types
from unified_ops.kernels.ascend.live import LiveList, LiveNumber
from unified_ops.kernels.ascend.operands import (
    Buffer,
    Draw,
    HostInteger,
    Operand,
    SchemaList,
    Slot,
    Typed,
    scratch,
)

_DEFAULT_TYPES = {
    "Tensor": (c_types.TENSOR, c_types.TENSOR_LIST),
    "Scalar": (c_types.SCALAR, c_types.SCALAR_LIST),
    "int": ("int64_t", c_types.INT_ARRAY),
    "SymInt": ("int64_t", c_types.INT_ARRAY),
    "float": ("double", c_types.FLOAT_ARRAY),
    "bool": ("bool", c_types.BOOL_ARRAY),
    "str": (c_types.STRING, None),
    "ScalarType": (c_types.DATA_TYPE, None),
}
_NUMBER_DTYPES = {"int": "int64", "SymInt": "int64", "float": "float64", "bool": "bool"}
_ALWAYS_LIVE = ("SymInt", "Scalar")
MAY_BE_LIVE = (*_ALWAYS_LIVE, "int", "float", "bool")


def is_live(argument: Argument, per_call: Collection[str]) -> bool:
    """Whether a parameter function gets a `Live` object for it, and not its value."""
    return argument.type.base in _ALWAYS_LIVE or argument.name in per_call


def named_operands(
    request: Request, used: set[str], per_call: Collection[str] = ()
) -> dict[str, object]:
    """A call's arguments and outputs by name. `used` collects the live attributes that are read."""
    op = request.op
    arguments = _arguments(request, used, per_call)
    results = iter(_results(request))
    outputs = [next(results) if o.argument is None else arguments[o.argument] for o in op.outputs]
    return dict(zip(op.output_names + op.argument_names, outputs + arguments, strict=True))


def schema_order(request: Request, used: set[str], without: Collection[int] = ()) -> list[Typed]:
    """A call's arguments and then its results, each with the C type for its schema type.

    It leaves out the arguments at `without`, any Device, Layout or MemoryFormat, and the number
    results that inference already gave.
    """
    op, parameters = request.op, []
    numbers = [each.name for each in op.schema.arguments if each.type.base in MAY_BE_LIVE]
    arguments = _arguments(request, used, numbers)
    for index, (argument, value) in enumerate(zip(op.schema.arguments, arguments, strict=True)):
        if index in without or index in op.placements:
            continue
        if isinstance(value, Draw):
            parameters += [Typed(value.seed, "int64_t"), Typed(value.offset, "int64_t")]
        elif index in op.host and not argument.type.is_list:
            parameters.append(Typed(value, c_types.INT_ARRAY))
        else:
            parameters.append(_as_default_type(argument, value))
    for result, value in zip(op.results, _results(request), strict=True):
        if result.type.is_tensor:
            parameters.append(_as_default_type(result, value))
        elif isinstance(value, Operand):
            parameters.append(Typed(value, c_types.TENSOR))
    return parameters


def device_tensors(named: Mapping[str, object], names: Iterable[str]) -> list[Operand]:
    """The tensors on the device among those values."""
    items = (item for name in names for item in items_of(named[name]))
    return [item for item in items if isinstance(item, Operand) and not item.on_host]


def _as_default_type(part: Argument | Output, value: object) -> Typed:
    c_type = _default_type(part.type)
    if c_type is None or (value is None and not c_types.is_pointer(c_type)):
        raise TypeError(
            f"'{part.name}' is {value!r}, which ACLNN has no way to take as {part.type}. "
            "Give uo.Aclnn a function that returns the parameter list"
        )
    return Typed(value, c_type)


def _default_type(schema_type: Type) -> str | None:
    return _DEFAULT_TYPES[schema_type.base][schema_type.is_list]


def _arguments(request: Request, used: set[str], per_call: Collection[str]) -> list[object]:
    op = request.op
    arguments: list[object] = []
    for index, argument in enumerate(op.schema.arguments):
        value, kind, slot = request.values[index], argument.type, Slot(False, index)
        if index in op.generators:
            drawn = Operand(slot, value.shape, value.dtype, on_host=True)
            seed, offset = f"{argument.name}.seed", f"{argument.name}.offset"
            arguments.append(Draw(HostInteger(drawn, 0, seed), HostInteger(drawn, 1, offset)))
        elif value is not None and is_live(argument, per_call):
            stand_in = LiveList if kind.is_list else LiveNumber
            arguments.append(stand_in(value, index, argument.name, _default_type(kind) or "", used))
        else:
            operand = _operand(value, kind, slot, on_host=index in op.host)
            # The strides of a private format say nothing of where the elements lie.
            if isinstance(operand, Operand) and not operand.format:
                operand = replace(operand, given_strides=request.strides.get(index))
            arguments.append(operand)
    return arguments


def _results(request: Request) -> list[object]:
    results: list[object] = []
    for place, (output, value) in enumerate(zip(request.op.outputs, request.outputs, strict=True)):
        if output.argument is not None:
            continue
        slot = Slot(True, len(results))
        if output.type.is_tensor:
            value = _operand(value, output.type, slot, shrinks=place in request.bounded)
        elif value is None:
            number = scratch((), _NUMBER_DTYPES[output.type.base])
            value = replace(number, source=Buffer(number.dtype.bits // 8, slot.index))
        results.append(value)
    return results


def _operand(
    value: Any, schema_type: Type, slot: Slot, *, on_host: bool = False, shrinks: bool = False
) -> object:
    def item(given: Any, position: int) -> object:
        if given is None:
            return None
        if schema_type.is_tensor:
            described = replace(slot, item=position), tuple(given.shape), given.dtype, given.format
            return Operand(*described, on_host=on_host, shrinks=shrinks)
        return float(given) if schema_type.base == "float" else given

    if value is None or not schema_type.is_list:
        return item(value, -1)
    items = SchemaList(item(given, position) for position, given in enumerate(value))
    items.c_type = _default_type(schema_type)
    return items
