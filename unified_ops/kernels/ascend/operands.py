"""What a parameter function of `uo.Aclnn` is given, and the helpers that make more of it."""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from unified_ops.core import dtypes
from unified_ops.core.definition.kernel import Request
from unified_ops.core.definition.signature import Output
from unified_ops.core.dtypes import DType
from unified_ops.core.schema.model import Argument, Type
from unified_ops.kernels.ascend import c_types
from unified_ops.kernels.ascend.live import LiveList, LiveNumber

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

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
ALWAYS_LIVE = ("SymInt", "Scalar")
# The aclFormats that only name the dimensions of ordinary memory.
_LABELS = {"ND": 2, "NC": 35, "NCL": 47, "NCHW": 0, "NHWC": 1, "HWCN": 16, "NCDHW": 30, "NDHWC": 27}


@dataclass(frozen=True)
class Slot:
    """A place in the call: an argument or a result, or (unless `item` is -1) one of its items."""

    is_result: bool
    index: int
    item: int = -1


class Buffer:
    """Workspace that lasts for one call."""

    def __init__(self, size: int) -> None:
        self.size = size


@dataclass(frozen=True)
class Constant:
    """Bytes that are copied to each device once."""

    data: bytes = field(repr=False)


@dataclass(frozen=True)
class Operand:
    """A tensor that has no data yet. `strides` is None where it is just what the call brings.

    `label` is the aclFormat that ACLNN is told, where that is not the usual one for the rank.
    """

    source: Slot | Buffer | Constant
    shape: tuple[int, ...]
    dtype: DType
    format: int = 0
    strides: tuple[int, ...] | None = None
    label: int | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Typed:
    """A value and the C type that it is passed as. An aclScalar may be given a dtype too."""

    value: object
    c_type: str
    dtype: DType | None = None


class SchemaList(tuple[object, ...]):
    """A list that remembers its C type, which its items cannot tell when there are none."""

    c_type: str | None = None


def named_operands(request: Request, used: set[str]) -> dict[str, object]:
    """A call's arguments and outputs by name. `used` collects the live attributes that are read."""
    op = request.op
    arguments = _arguments(request, used, live=ALWAYS_LIVE)
    results = iter(_results(request))
    outputs = [next(results) if o.argument is None else arguments[o.argument] for o in op.outputs]
    return dict(zip(op.output_names + op.argument_names, outputs + arguments, strict=True))


def schema_order(request: Request, used: set[str]) -> list[Typed]:
    """A call's arguments and then its results, each as the C type of its schema type."""
    op, parameters = request.op, []
    values = _arguments(request, used, live=(*ALWAYS_LIVE, "int", "float", "bool")) + _results(
        request
    )
    parts: tuple[Argument | Output, ...] = (*op.schema.arguments, *op.results)
    for each, value in zip(parts, values, strict=True):
        c_type = _default_type(each.type)
        if c_type is None or (value is None and not c_types.is_pointer(c_type)):
            raise TypeError(
                f"'{each.name}' is {value!r}, which ACLNN has no way to take as {each.type}. "
                "Give uo.Aclnn a function that returns the parameter list"
            )
        parameters.append(Typed(value, c_type))
    return parameters


def _default_type(schema_type: Type) -> str | None:
    return _DEFAULT_TYPES[schema_type.base][schema_type.is_list]


def _arguments(request: Request, used: set[str], live: Sequence[str]) -> list[object]:
    arguments: list[object] = []
    for index, argument in enumerate(request.op.schema.arguments):
        value, kind = request.values[index], argument.type
        if value is not None and kind.base in live:
            stand_in = LiveList if kind.is_list else LiveNumber
            arguments.append(stand_in(value, index, argument.name, _default_type(kind) or "", used))
        else:
            arguments.append(_operand(value, kind, Slot(False, index)))
    return arguments


def _results(request: Request) -> list[object]:
    pairs = zip(request.op.outputs, request.outputs, strict=True)
    results = [(spec, output.type) for output, spec in pairs if output.argument is None]
    return [_operand(spec, kind, Slot(True, index)) for index, (spec, kind) in enumerate(results)]


def _operand(value: Any, schema_type: Type, slot: Slot) -> object:
    def item(given: Any, position: int) -> object:
        if given is None:
            return None
        if schema_type.is_tensor:
            place = replace(slot, item=position)
            return Operand(place, tuple(given.shape), given.dtype, given.format)
        return float(given) if schema_type.base == "float" else given

    if value is None or not schema_type.is_list:
        return item(value, -1)
    items = SchemaList(item(given, position) for position, given in enumerate(value))
    items.c_type = _default_type(schema_type)
    return items


def typed(value: object, c_type: str) -> Typed:
    """Pass `value` as another C type than its default: "float", "int32_t", "aclFloatArray*"..."""
    if c_type not in c_types.C_TYPES:
        raise ValueError(f"{c_type!r} is none of the C types {', '.join(c_types.C_TYPES[1:])}")
    return Typed(value, c_type)


def scalar(value: object, dtype: str | None = None) -> Typed:
    """Pass a number as an aclScalar: of `dtype`, or else of int64, float64 or bool."""
    return Typed(value, c_types.SCALAR, None if dtype is None else dtypes.dtype(dtype))


def scratch(shape: Sequence[int], dtype: str) -> Operand:
    """A tensor in the call's workspace, for what ACLNN writes and the op does not return."""
    sizes, element = _sizes(shape, "shape"), dtypes.dtype(dtype)
    buffer = Buffer((math.prod(sizes) * element.bits + 7) // 8)
    return Operand(buffer, sizes, element, strides=_dense_strides(sizes))


def constant(values: "ArrayLike") -> Operand:
    """A tensor with the values, shape and dtype of a NumPy array. No call may write to it.

    It is copied to a device when it is first used there, and stays until the process ends. Equal
    constants share their memory.
    """
    import numpy as np  # A definition can be imported without NumPy being loaded.

    array = np.asarray(values)
    element = dtypes.dtype(array.dtype.name)
    # The conversion puts the bytes in this machine's order.
    data = array.astype(element.name, copy=False).tobytes()
    return Operand(Constant(data), array.shape, element, strides=_dense_strides(array.shape))


def view(tensor: Operand, shape: Sequence[int], strides: Sequence[int] | None = None) -> Operand:
    """`tensor` under another shape, or with `strides` over its elements in row-major order.

    An argument that is viewed is made dense first, unless the view changes nothing.
    """
    sizes = _sizes(shape, "shape")
    if strides is None and sizes == tensor.shape:
        return tensor
    _check_dense(tensor)
    if strides is None:
        steps, fits = _dense_strides(sizes), math.prod(sizes) == tensor.numel
    else:
        steps = _sizes(strides, "strides")
        last = sum((size - 1) * step for size, step in zip(sizes, steps, strict=False))
        fits = len(steps) == len(sizes) and (0 in sizes or last < tensor.numel)
    if not fits:
        raise ValueError(
            f"a view of shape {sizes} and strides {steps} does not fit a tensor of {tensor.shape}"
        )
    return replace(tensor, shape=sizes, strides=steps)


def labelled(tensor: Operand, format: str) -> Operand:
    """`tensor` under the name of another plain format, such as "ND" or "NHWC". Nothing is moved.

    Otherwise ranks 3, 4 and 5 go as NCL, NCHW and NCDHW, as in torch_npu, and others as ND.
    """
    if format not in _LABELS:
        raise ValueError(f"format={format!r} is not one of {', '.join(_LABELS)}")
    if tensor.format:
        raise ValueError(f"a tensor in the private format {tensor.format} is not {format}")
    return replace(tensor, label=_LABELS[format])


def relabel(tensor: Operand, dtype: str) -> Operand:
    """The bytes of `tensor` as another dtype: int32 of [k, n] is int4 of [k, 8 * n]."""
    element, shape = dtypes.dtype(dtype), tensor.shape
    _check_dense(tensor)
    if element.bits != tensor.dtype.bits:
        if not shape or shape[-1] * tensor.dtype.bits % element.bits:
            raise ValueError(f"the rows of {tensor.dtype} {shape} are not whole {element} elements")
        shape = (*shape[:-1], shape[-1] * tensor.dtype.bits // element.bits)
    return replace(tensor, shape=shape, dtype=element, strides=_dense_strides(shape))


def _check_dense(tensor: Operand) -> None:
    if tensor.strides not in (None, _dense_strides(tensor.shape)):
        raise ValueError("a view that has strides of its own cannot be viewed again")


def _sizes(values: Iterable[int], what: str) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, values))
    if any(size < 0 for size in sizes):
        raise ValueError(f"there is a negative number in the {what} {sizes}")
    return sizes


def _dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(max(size, 1) for size in shape[d + 1 :]) for d in range(len(shape)))
