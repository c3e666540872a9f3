"""Encode a plan's ACLNN calls as the call list that csrc/aclnn/call_list.cpp runs."""

import ctypes
import numbers
import struct
from collections.abc import Sequence

from unified_ops.core import dtypes
from unified_ops.core.definition.kernel import Declined
from unified_ops.core.dtypes import DType
from unified_ops.kernels.ascend import c_types
from unified_ops.kernels.ascend.header import MAX_PARAMETERS
from unified_ops.kernels.ascend.live import Live, plain
from unified_ops.kernels.ascend.operands import (
    Buffer,
    Constant,
    HostInteger,
    Operand,
    SchemaList,
    Slot,
    Typed,
)

MAX_RANK = 8

# The kinds of UoValue, then those that only a call list has.
_NONE, _TENSOR, _INT, _FLOAT, _BOOLEAN, _STRING, _DTYPE, _INT_LIST, _FLOAT_LIST, _LIST = range(10)
_ARGUMENT, _RESULT, _SCRATCH, _VIEW, _CONSTANT, _LABEL = range(100, 106)
_UNPACKED, _STRIDES, _SHRINKS, _HOST_INTEGER, _HOST_INTEGERS, _OFFSET = range(106, 112)
_WORKSPACE = 21  # UO_ACLNN_WORKSPACE

# The kernel library identifies a constant by the address of its bytes, so we never free one.
_constants: dict[bytes, bytes] = {}

_ITEM_TYPES = {
    c_types.TENSOR_LIST: c_types.TENSOR,
    c_types.SCALAR_LIST: c_types.SCALAR,
    c_types.BOOL_ARRAY: "bool",
    c_types.INT_ARRAY: "int64_t",
    c_types.FLOAT_ARRAY: "double",
}
# A bool is an Integral and a DType is a str, so the order matters.
_DEFAULT_TYPES: tuple[tuple[type, str], ...] = (
    (type(None), c_types.NULL),
    (Operand, c_types.TENSOR),
    (HostInteger, "int64_t"),
    (DType, c_types.DATA_TYPE),
    (str, c_types.STRING),
    (bool, "bool"),
    (numbers.Integral, "int64_t"),
    (numbers.Real, "double"),
)


def c_type_of(value: object) -> str:
    """The C type that an item of a parameter list is passed as."""
    if isinstance(value, (Typed, Live, SchemaList)) and value.c_type:
        return value.c_type
    if isinstance(value, Operand) and value.on_host:
        return c_types.INT_ARRAY
    for python_type, c_type in _DEFAULT_TYPES:
        if isinstance(value, python_type):
            return c_type
    if isinstance(value, (list, tuple)):
        items = {c_type_of(item) for item in value} or {"int64_t"}
        if items <= {c_types.TENSOR, c_types.NULL}:
            return c_types.TENSOR_LIST
        if items == {"int64_t", "double"}:
            return c_types.FLOAT_ARRAY
        for list_type, item_type in _ITEM_TYPES.items():
            if items == {item_type}:
                return list_type
    raise TypeError(f"ACLNN has no C type for {value!r}")


class CallList:
    """The ACLNN calls of one plan.

    `viewed` holds the arguments that a view assumes to be dense. `whole` holds those that are
    passed unchanged. If `workspace` is set, every call uses that tensor as its workspace.
    """

    def __init__(self) -> None:
        self.viewed: set[int] = set()
        self._spanned: set[int] = set()
        self.whole: set[int] = set()
        self._reported: set[Slot] = set()
        self.workspace: Operand | None = None
        self._buffers: dict[Buffer, int] = {}
        self._calls: list[list[int]] = []

    def add_call(self, name: str, address: int, parameters: Sequence[object]) -> list[str]:
        """Append a call of the UoAclnnFunction at `address`, and return its parameters' C types."""
        if len(parameters) > MAX_PARAMETERS:
            raise ValueError(f"{name} is given more than {MAX_PARAMETERS} parameters")
        words, given = [address, len(parameters)], []
        for position, value in enumerate(parameters, 1):
            try:
                c_type = c_type_of(value)
                words += [c_types.C_TYPES.index(c_type), _scalar_dtype(value)]
                words += self._parameter(value, c_type)
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"parameter {position} of {name}: {error}") from None
            given.append(c_type)
        if self.workspace is not None:
            words[1] += 1
            words += [_WORKSPACE, 0, *self._tensor(self.workspace)]
        self._calls.append(words)
        return given

    def dense_arguments(self, wanted: frozenset[int], names: Sequence[str]) -> frozenset[int]:
        """Return `wanted`, plus the arguments that must be dense because a call views them."""
        dense = wanted.union(self.viewed)
        if both := dense & self._spanned:
            raise ValueError(f"'{names[min(both)]}' is given both as a span and as dense")
        return dense

    def check_reported(self, name: str, results: Sequence[Operand]) -> None:
        """Check that some call writes each size or number that only the device can compute."""
        for result in results:
            source = result.source
            if isinstance(source, Buffer) and source.result is not None:
                if Slot(True, source.result) not in self._reported:
                    raise ValueError(f"no call writes '{name}', which inference does not give")
            elif result.shrinks and source not in self._reported and any(result.shape):
                if result.numel:
                    raise ValueError(f"no call is given '{name}' itself, so none finds its size")
                raise Declined(f"it cannot find the size of the empty '{name}'")

    def to_bytes(self) -> bytes:
        words = [len(self._buffers), *(buffer.size for buffer in self._buffers), len(self._calls)]
        words += [word for call in self._calls for word in call]
        held = [(b.result, index) for b, index in self._buffers.items() if b.result is not None]
        words += [len(held), *(word for pair in held for word in pair)]
        return struct.pack(f"<{len(words)}Q", *(word % (1 << 64) for word in words))

    def _parameter(self, value: object, c_type: str) -> list[int]:
        words = self._encode(value, c_type)
        while isinstance(value, Typed):
            value = value.value
        if not isinstance(value, Operand) or not value.shrinks:
            return words
        assert isinstance(value.source, Slot)
        self._reported.add(value.source)
        return [_SHRINKS, *words]

    def _encode(self, value: object, c_type: str) -> list[int]:
        while isinstance(value, Typed):
            value = value.value
        if isinstance(value, Live) and _converts_in_call(value.c_type, c_type):
            return [_ARGUMENT, value.index_in_call, -1]
        value = plain(value)
        if value is None and c_types.is_pointer(c_type):
            return [_NONE]
        if isinstance(value, HostInteger) or (isinstance(value, Operand) and value.on_host):
            return _read_on_host(value, c_type)
        if c_type == c_types.TENSOR and isinstance(value, Operand):
            return self._tensor(value)
        if c_type in _ITEM_TYPES and isinstance(value, (list, tuple)):
            return self._list(value, c_type)
        return _constant(value, c_type)

    def _list(self, items: Sequence[object], c_type: str) -> list[int]:
        item_type = _ITEM_TYPES[c_type]
        if c_type in (c_types.INT_ARRAY, c_types.FLOAT_ARRAY):
            kind = _INT_LIST if c_type == c_types.INT_ARRAY else _FLOAT_LIST
            return [kind, len(items), *(_constant(plain(item), item_type)[1] for item in items)]
        return [_LIST, len(items), *(w for item in items for w in self._encode(item, item_type))]

    def _tensor(self, tensor: Operand) -> list[int]:
        if tensor.ndim > MAX_RANK:
            raise Declined(f"ACLNN takes at most {MAX_RANK} dimensions, not {tensor.ndim}")
        source = tensor.source
        if isinstance(source, Buffer):
            if source.size >= 1 << 63:
                raise ValueError(f"scratch of shape {tensor.shape} is too large")
            words = [_SCRATCH, self._buffers.setdefault(source, len(self._buffers))]
            if source.result is not None:
                self._reported.add(Slot(True, source.result))
        elif isinstance(source, Constant):
            kept = ctypes.c_char_p(_constants.setdefault(source.data, source.data))
            words = [_CONSTANT, ctypes.cast(kept, ctypes.c_void_p).value or 0, len(source.data)]
        else:
            words = [_RESULT if source.is_result else _ARGUMENT, source.index, source.item]
            if tensor.spans is not None:
                self._spanned.add(source.index)
                words = [_STRIDES, len(tensor.spans), *tensor.spans, *words]
            elif not source.is_result:
                (self.whole if tensor.strides is None else self.viewed).add(source.index)
        if tensor.unpacked:
            words = [_UNPACKED, tensor.dtype.code, *words]
        if tensor.strides is not None:
            words = [_VIEW, tensor.dtype.code, tensor.ndim, *tensor.shape, *tensor.strides, *words]
        if tensor.offset:
            words = [_OFFSET, tensor.offset, *words]
        return words if tensor.label is None else [_LABEL, tensor.label, *words]


def _read_on_host(value: HostInteger | Operand, c_type: str) -> list[int]:
    tensor, index = (value.tensor, value.index) if isinstance(value, HostInteger) else (value, 0)
    source = tensor.source
    if not isinstance(source, Slot) or not tensor.is_whole:
        raise TypeError("a tensor on the host cannot be viewed")
    if tensor.dtype not in ("int32", "int64") or tensor.ndim > 1:
        raise Declined(
            "ACLNN is given a tensor on the host as integers, so it must be int32 or int64, with "
            f"at most one dimension, not {tensor.dtype}{list(tensor.shape)}"
        )
    words = [_ARGUMENT, source.index, source.item]
    if c_type == c_types.INT_ARRAY and value is tensor:
        return [_HOST_INTEGERS, *words]
    if not _converts_in_call("int64_t", c_type):
        raise TypeError(f"integers on the host cannot be passed as {c_type}")
    if value is tensor and tensor.numel != 1:
        raise ValueError(f"a host tensor of shape {tensor.shape} is not one {c_type}")
    return [_HOST_INTEGER, index, *words]


def _converts_in_call(schema_type: str, c_type: str) -> bool:
    """Whether the caller can make `c_type` from a live attribute, checking it as it does so."""
    if schema_type in _ITEM_TYPES:
        return c_type == schema_type
    return c_type in (c_types.SCALAR, "float", "double", "bool", *c_types.INTEGERS)


def _scalar_dtype(value: object) -> int:
    if isinstance(value, (list, tuple)):
        codes = {_scalar_dtype(item) for item in value}
        if len(codes) > 1:
            raise TypeError("the scalars of one list must be given one dtype")
        return max(codes, default=0)
    return value.dtype.code if isinstance(value, Typed) and value.dtype else 0


def _constant(value: object, c_type: str) -> list[int]:
    if c_type == c_types.SCALAR and isinstance(value, numbers.Real):
        c_type = c_type_of(value)
    if c_type in ("float", "double") and isinstance(value, numbers.Real):
        return [_FLOAT, *struct.unpack("<Q", struct.pack("<d", value))]
    if (c_type == "bool" or c_type in c_types.INTEGERS) and isinstance(value, numbers.Integral):
        if int(value) not in c_types.INTEGERS.get(c_type, range(2)):
            raise ValueError(f"{value} is outside the range of {c_type}")
        return [_BOOLEAN if c_type == "bool" else _INT, int(value)]
    if c_type == c_types.DATA_TYPE and isinstance(value, str):
        return [_DTYPE, dtypes.dtype(value).code]
    if c_type == c_types.STRING and isinstance(value, str):
        text = value.encode()
        count = len(text) // 8 + 1
        return [_STRING, len(text), *struct.unpack(f"<{count}Q", text.ljust(8 * count, b"\0"))]
    raise TypeError(f"{value!r} cannot be passed as {c_type}")
