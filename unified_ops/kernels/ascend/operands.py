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
    """A tensor as a parameter function of `uo.Aclnn` sees it. It has no data.

    Attributes:
        shape, dtype, ndim, numel: As in `TensorSpec`.
        format: The number of its private storage format, or 0 for the plain format.
        given_strides: The strides of a strided argument. None for a contiguous one.
    """

    source: Slot | Buffer | Constant
    shape: tuple[int, ...]
    dtype: DType
    format: int = 0
    strides: tuple[int, ...] | None = None
    """Those of a view. None means that the tensor keeps the strides that the call gives it."""
    label: int | None = None
    """The aclFormat that ACLNN is told, if that is not the usual one for the rank."""
    given_strides: tuple[int, ...] | None = None
    on_host: bool = False
    shrinks: bool = False
    """Whether it is a result with `uo.at_most` dimensions, under its own largest shape."""
    spans: tuple[int, ...] | None = None
    """The strides of the argument whose memory, gaps included, it views."""
    offset: int = 0
    """The number of elements of the source that come before a view."""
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
        """Whether it is the call's tensor unchanged, and not a view or a relabelling of it."""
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
    """A `Generator` argument as a parameter function of `uo.Aclnn` sees it.

    Attributes:
        seed, offset: The Philox state that the call drew. Pass them to ACLNN, but do not compute
            with them, because they change on every call.
    """

    seed: HostInteger
    offset: HostInteger


@dataclass(frozen=True)
class Typed:
    """A value and the C type that it is passed as. An aclScalar may be given a dtype too."""

    value: object
    c_type: str
    dtype: DType | None = None


class SchemaList(tuple[object, ...]):
    """A list that records its C type, since the type of an empty list cannot be inferred."""

    c_type: str | None = None


def typed(value: object, c_type: str) -> Typed:
    """Pass a value as another C type than the default one.

    Args:
        value: A number, a list, or a host tensor with one element.
        c_type: Such as `"float"`, `"int32_t"` or `"aclFloatArray*"`.
    """
    if c_type not in c_types.C_TYPES:
        raise ValueError(f"{c_type!r} is none of the C types {', '.join(c_types.C_TYPES[1:])}")
    return Typed(value, c_type)


def scalar(value: object, dtype: str | None = None) -> Typed:
    """Pass a number as an `aclScalar`.

    Args:
        value: The number.
        dtype: The scalar's dtype. By default int64, float64 or bool, to match the number.
    """
    return Typed(value, c_types.SCALAR, None if dtype is None else dtypes.dtype(dtype))


def scratch(shape: Sequence[int], dtype: str) -> Operand:
    """Make a temporary tensor in the call's workspace, for an output that the op does not return.

    Args:
        shape, dtype: Those of the tensor.
    """
    sizes, element = _sizes(shape, "shape"), dtypes.dtype(dtype)
    buffer = Buffer((math.prod(sizes) * element.bits + 7) // 8)
    return Operand(buffer, sizes, element, strides=_dense_strides(sizes))


def constant(values: "ArrayLike") -> Operand:
    """Make a read-only tensor with fixed values.

    It is copied to a device when it is first used there, and stays until the process ends. Equal
    constants share their memory.

    Args:
        values: A NumPy array, which also gives the shape and the dtype.
    """
    import numpy as np  # A definition can be imported without NumPy being loaded.

    array = np.asarray(values)
    element = dtypes.dtype(array.dtype.name)
    # The conversion puts the bytes in this machine's order.
    data = array.astype(element.name, copy=False).tobytes()
    return Operand(Constant(data), array.shape, element, strides=_dense_strides(array.shape))


def view(
    tensor: Operand,
    shape: Sequence[int],
    strides: Sequence[int] | None = None,
    *,
    offset: int | None = None,
) -> Operand:
    """Pass a tensor's data under another shape.

    Args:
        tensor: The tensor. A strided argument is first copied to a contiguous one, unless the view
            changes nothing.
        shape: The new shape.
        strides: The view's strides over the tensor's elements. By default it is contiguous.
        offset: Makes the view a part of the tensor, which starts after this many elements. For
            example, `view(x, (2, 8), offset=8)` is rows 1 and 2 of an `x` of `[4, 8]`.

    Raises:
        ValueError: If the view does not fit the tensor.
    """
    sizes = _sizes(shape, "shape")
    if strides is None and not offset and sizes == tensor.shape:
        return tensor
    _check_dense(tensor)
    (first,) = _sizes([offset or 0], "offset")
    if first and (tensor.format or tensor.dtype.bits < 8):
        raise ValueError("a tensor in a private format, or of a 4-bit dtype, takes no offset")
    steps = _dense_strides(sizes) if strides is None else _sizes(strides, "strides")
    if strides is None and offset is None:
        fits = math.prod(sizes) == tensor.numel
    else:
        last = first + sum((size - 1) * step for size, step in zip(sizes, steps, strict=False))
        fits = len(steps) == len(sizes) and (0 in sizes or last < tensor.numel)
    if not fits:
        where = f" at the offset {first}" if first else ""
        raise ValueError(
            f"a view of shape {sizes} and strides {steps} does not fit a tensor of {tensor.shape}"
            + where
        )
    viewed = replace(tensor, shape=sizes, strides=steps, offset=tensor.offset + first)
    return replace(viewed, given_strides=None, shrinks=False)


def span(tensor: Operand) -> Operand:
    """Pass the memory of a written argument, from its first element to its last, as a vector.

    Nothing is copied, so the vector includes the gaps of a strided tensor. With a `view` of it, a
    function that takes only contiguous tensors can write to a strided one.

    Args:
        tensor: The written argument.
    """
    steps = tensor.given_strides
    if steps is None:
        return view(tensor, (tensor.numel,))
    last = sum(map(operator.mul, _sizes(steps, "strides"), (size - 1 for size in tensor.shape)))
    return replace(tensor, shape=(last + 1,), strides=(1,), given_strides=None, spans=steps)


def labelled(tensor: Operand, format: str) -> Operand:
    """Give a tensor the name of another plain format. No data is moved.

    By default, tensors of rank 3, 4 and 5 are labelled NCL, NCHW and NCDHW, as in torch_npu. All
    others are labelled ND.

    Args:
        tensor: A tensor that is not in a private format.
        format: Such as `"ND"` or `"NHWC"`.
    """
    if format not in _LABELS:
        raise ValueError(f"format={format!r} is not one of {', '.join(_LABELS)}")
    if tensor.format:
        raise ValueError(f"a tensor in the private format {tensor.format} is not {format}")
    return replace(tensor, label=_LABELS[format])


def relabel(tensor: Operand, dtype: str, *, strided: bool = False) -> Operand:
    """Pass a tensor's bytes as another dtype: int32 of `[k, n]` becomes int4 of `[k, 8 * n]`.

    Args:
        tensor: The tensor.
        dtype: The new dtype.
        strided: Pass a strided argument with no copy, as torch_npu does. The packed values then lie
            along whichever of the last two dimensions has stride 1.
    """
    element, shape = dtypes.dtype(dtype), tensor.shape
    _check_dense(tensor)
    if element.bits != tensor.dtype.bits:
        if tensor.offset:
            raise ValueError(f"a view with an offset cannot become {element}: relabel it first")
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
