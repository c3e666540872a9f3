"""What a parameter function of `uo.Aclnn` is given, and the helpers that make more of it."""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NoReturn

from unified_ops.core import dtypes
from unified_ops.core.dtypes import DType
from unified_ops.kernels.ascend import c_types

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# The aclFormats that only name the dimensions of ordinary memory.
_LABELS = {"ND": 2, "NC": 35, "NCL": 47, "NCHW": 0, "NHWC": 1, "HWCN": 16, "NCDHW": 30, "NDHWC": 27}


@dataclass(frozen=True)
class Slot:
    """A place in the call: an argument or a result, or (unless `item` is -1) one of its items."""

    is_result: bool
    index: int
    item: int = -1


class Buffer:
    """Workspace that lasts for one call. It may hold the number result at `result`."""

    def __init__(self, size: int, result: int | None = None) -> None:
        self.size, self.result = size, result


@dataclass(frozen=True)
class Constant:
    """Bytes that are copied to each device once."""

    data: bytes = field(repr=False)


@dataclass(frozen=True)
class Operand:
    """A tensor that has no data yet. `strides` is None where it is just what the call brings.

    `label` is the aclFormat that ACLNN is told, where that is not the usual one for the rank.
    `given_strides` are those of an argument that the call brings, unless it is dense.
    """

    source: Slot | Buffer | Constant
    shape: tuple[int, ...]
    dtype: DType
    format: int = 0
    strides: tuple[int, ...] | None = None
    label: int | None = None
    given_strides: tuple[int, ...] | None = None
    on_host: bool = False
    shrinks: bool = False
    """Whether it is a result with `uo.at_most` dimensions, under its own largest shape."""
    spans: tuple[int, ...] | None = None
    """The strides of the argument whose memory, gaps included, it views."""
    unpacked: bool = False
    """Whether it keeps the call's strides under another dtype."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def is_whole(self) -> bool:
        """Whether it has the shape and the dtype that the call brings."""
        return self.strides is None and not self.unpacked


@dataclass(frozen=True, eq=False)
class HostInteger:
    """An element of a tensor on the host."""

    tensor: Operand = field(repr=False)
    index: int
    name: str

    def _refuse(self, *others: object) -> NoReturn:
        raise TypeError(f"'{self.name}' is read from each call, so it can only be passed on")

    __bool__ = __index__ = __eq__ = __add__ = __radd__ = __mul__ = __rmul__ = _refuse


@dataclass(frozen=True)
class Draw:
    """The Philox state that a call has drawn."""

    seed: HostInteger
    offset: HostInteger


@dataclass(frozen=True)
class Typed:
    """A value and the C type that it is passed as. An aclScalar may be given a dtype too."""

    value: object
    c_type: str
    dtype: DType | None = None


class SchemaList(tuple[object, ...]):
    """A list that remembers its C type, which its items cannot tell when there are none."""

    c_type: str | None = None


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
    return replace(tensor, shape=sizes, strides=steps, given_strides=None, shrinks=False)


def span(tensor: Operand) -> Operand:
    """A written argument's memory from its first element to its last, as one dense dimension.

    Nothing is copied, so what lies in the gaps of a strided tensor is in it too. With a `view` of
    it, an operator that takes only dense tensors can write to a strided one.
    """
    steps = tensor.given_strides
    if steps is None:
        return view(tensor, (tensor.numel,))
    last = sum(map(operator.mul, _sizes(steps, "strides"), (size - 1 for size in tensor.shape)))
    return replace(tensor, shape=(last + 1,), strides=(1,), given_strides=None, spans=steps)


def labelled(tensor: Operand, format: str) -> Operand:
    """`tensor` under the name of another plain format, such as "ND" or "NHWC". Nothing is moved.

    Otherwise ranks 3, 4 and 5 go as NCL, NCHW and NCDHW, as in torch_npu, and others as ND.
    """
    if format not in _LABELS:
        raise ValueError(f"format={format!r} is not one of {', '.join(_LABELS)}")
    if tensor.format:
        raise ValueError(f"a tensor in the private format {tensor.format} is not {format}")
    return replace(tensor, label=_LABELS[format])


def relabel(tensor: Operand, dtype: str, *, strided: bool = False) -> Operand:
    """The bytes of `tensor` as another dtype: int32 of [k, n] is int4 of [k, 8 * n].

    An argument is made dense first, unless it may be `strided`. It then goes as torch_npu passes
    it: the packed values lie along whichever of the last two dimensions has the stride 1.
    """
    element, shape = dtypes.dtype(dtype), tensor.shape
    _check_dense(tensor)
    if element.bits != tensor.dtype.bits:
        if not shape or shape[-1] * tensor.dtype.bits % element.bits:
            raise ValueError(f"the rows of {tensor.dtype} {shape} are not whole {element} elements")
        shape = (*shape[:-1], shape[-1] * tensor.dtype.bits // element.bits)
    if strided and tensor.strides is None:
        if element.bits > tensor.dtype.bits:
            raise ValueError(f"a strided {tensor.dtype} tensor cannot be the wider {element}")
        return replace(tensor, shape=shape, dtype=element, shrinks=False, unpacked=True)
    changed = replace(tensor, shape=shape, dtype=element, strides=_dense_strides(shape))
    return replace(changed, given_strides=None, shrinks=False)


def _check_dense(tensor: Operand) -> None:
    if tensor.unpacked or tensor.strides not in (None, _dense_strides(tensor.shape)):
        raise ValueError("a view that has strides of its own cannot be viewed again")


def _sizes(values: Iterable[int], what: str) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, values))
    if any(size < 0 for size in sizes):
        raise ValueError(f"there is a negative number in the {what} {sizes}")
    return sizes


def _dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(max(size, 1) for size in shape[d + 1 :]) for d in range(len(shape)))
