"""An `aclTensor` as Python sees it: what makes one valid, and how its memory is accessed."""

from __future__ import annotations

import ctypes
import functools
import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from unified_ops.testing.simulator import encodings

# NCHW, NHWC, ND, NCDHW, NC and NCL only name the dimensions of ordinary memory.
PLAIN_FORMATS = (0, 1, 2, 30, 35, 47)
FRACTAL_NZ = 29
# The C0 formats fix the width of a tile. In plain FRACTAL_NZ, the width follows from the dtype.
TILED_FORMATS = {
    "FRACTAL_NZ": FRACTAL_NZ,
    **{f"FRACTAL_NZ_C0_{width}": 50 + index for index, width in enumerate((16, 32, 2, 4, 8))},
}
_MAX_RANK = 8
_POISON = 0xFF


@dataclass(frozen=True)
class Descriptor:
    """A tensor as it was described to `aclCreateTensor`.

    Attributes:
        shape, ndim, numel: Its shape, its number of dimensions and its number of elements.
        strides, offset: Its strides and its storage offset, in elements.
        dtype: The name of its dtype.
        format: The number of its `aclFormat`.
        storage_shape: The shape of its whole buffer.
        dense: Whether it is contiguous.
        on_device: Whether its memory came from `aclrtMalloc`.
    """

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: str
    format: int
    storage_shape: tuple[int, ...]
    address: int
    on_device: bool
    """Whether the memory came from `aclrtMalloc`."""
    handle: int = field(default=0, compare=False, repr=False)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def dense(self) -> bool:
        """Row-major, ignoring the strides of dimensions of size 1."""
        return _is_dense(self.shape, self.strides)

    @property
    def tiled(self) -> bool:
        return self.format in TILED_FORMATS.values()

    @functools.cached_property
    def storage_end(self) -> int:
        """The address just past the storage."""
        bits = math.prod(self.storage_shape) * encodings.bits_of(self.dtype)
        return self.address + (bits + 7) // 8


def from_json(fields: dict[str, Any]) -> Descriptor:
    shape, strides = tuple(fields["shape"]), fields["strides"]
    return Descriptor(
        shape,
        _dense_strides(shape) if strides is None else tuple(strides),
        fields["offset"],
        encodings.ACL_DTYPES.get(fields["dtype"], f"aclDataType {fields['dtype']}"),
        fields["format"],
        tuple(fields["storage_shape"]),
        fields["address"],
        fields["on_device"],
        fields.get("handle", 0),
    )


def defect(tensor: Descriptor, tiled_format: int | None) -> str | None:
    """What is wrong with the descriptor, as the rest of a sentence that starts with its name."""
    if tensor.dtype not in encodings.ACL_DTYPES.values():
        return f"has the unknown {tensor.dtype}"
    if tensor.format not in (*PLAIN_FORMATS, tiled_format):
        return f"has the private format {tensor.format}"
    if tensor.ndim > _MAX_RANK:
        return f"has rank {tensor.ndim}, and the most is {_MAX_RANK}"
    if min(*tensor.shape, *tensor.strides, *tensor.storage_shape, tensor.offset, 0) < 0:
        return f"has a negative size, stride or offset: {tensor}"
    if tensor.numel and tensor.offset + _span(tensor) > math.prod(tensor.storage_shape):
        return f"is a view that reaches outside its storage: {tensor}"
    if tensor.tiled and not _tiles_fit(tensor):
        return f"is FRACTAL_NZ, but its storage shape is not a tiling of its shape: {tensor}"
    return None


def overlaps_itself(tensor: Descriptor) -> bool:
    if tensor.dense:
        return False
    places = np.zeros(1, np.int64)
    for size, stride in zip(tensor.shape, tensor.strides, strict=True):
        places = (places[:, None] + np.arange(size) * stride).ravel()
    return len(np.unique(places)) < tensor.numel


def overlap(first: Descriptor, second: Descriptor) -> bool:
    """Whether two tensors share a byte. No memory is read."""
    if first.storage_end <= second.address or second.storage_end <= first.address:
        return False
    if not all(tensor.address and tensor.numel for tensor in (first, second)):
        return False
    return bool(np.shares_memory(_footprint(first), _footprint(second)))


def read(tensor: Descriptor) -> np.ndarray:
    """A copy of the values."""
    if tensor.numel == 0:
        return garbage(tensor)
    return encodings.decode(_bits(tensor, _elements(tensor)), tensor.dtype)


def garbage(tensor: Descriptor) -> np.ndarray:
    """Values for an output that nothing has written yet: NaN, or -1."""
    kind = encodings.storage_type(tensor.dtype)
    byte = _POISON >> 4 if tensor.dtype in encodings.NIBBLES else _POISON
    bits = np.full(tensor.numel * kind.itemsize, byte, np.uint8).view(kind)
    return encodings.decode(bits.reshape(tensor.shape), tensor.dtype)


def write(tensor: Descriptor, values: np.ndarray, before: np.ndarray | None = None) -> None:
    """Write `values` to the tensor. With `before`, write only the elements that differ from it."""
    if tensor.numel == 0:
        return
    elements, bits = _elements(tensor), encodings.encode(values, tensor.dtype)
    if before is not None:
        kept = bits == encodings.encode(before, tensor.dtype)
        bits = np.where(kept, _bits(tensor, elements), bits)
    if tensor.tiled:
        _tile(tensor, elements, bits)
    else:
        _view(tensor, elements)[...] = bits
    if tensor.dtype in encodings.NIBBLES:
        _storage(tensor)[:] = elements[0::2] | (elements[1::2] << 4)


def shrunk(tensor: Descriptor, shape: tuple[int, ...]) -> Descriptor:
    """The start of a dense tensor's memory, as a dense tensor of that shape."""
    return replace(tensor, shape=shape, strides=_dense_strides(shape))


@functools.lru_cache(maxsize=4096)
def _is_dense(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    steps = zip(shape, strides, _dense_strides(shape), strict=True)
    return 0 in shape or all(size == 1 or have == want for size, have, want in steps)


def _dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _span(tensor: Descriptor) -> int:
    steps = zip(tensor.shape, tensor.strides, strict=True)
    return 1 + sum((size - 1) * stride for size, stride in steps)


def _storage(tensor: Descriptor) -> np.ndarray:
    memory = (ctypes.c_uint8 * (tensor.storage_end - tensor.address)).from_address(tensor.address)
    return np.frombuffer(memoryview(memory), np.uint8)


def _elements(tensor: Descriptor) -> np.ndarray:
    """The whole storage as an array. A view of the memory, or a copy for four-bit elements."""
    storage = _storage(tensor)
    if tensor.dtype in encodings.NIBBLES:
        return np.stack([storage & 15, storage >> 4], axis=1).ravel()
    return storage.view(encodings.storage_type(tensor.dtype))


def _view(tensor: Descriptor, elements: np.ndarray) -> np.ndarray:
    strides = [stride * elements.itemsize for stride in tensor.strides]
    start = tensor.offset * elements.itemsize
    return np.ndarray(tensor.shape, elements.dtype, elements.data, start, strides)


def _bits(tensor: Descriptor, elements: np.ndarray) -> np.ndarray:
    if tensor.tiled:
        return _matrix(tensor, _padded(tensor, elements))
    if tensor.format in PLAIN_FORMATS:
        return _view(tensor, elements)
    return elements.reshape(tensor.storage_shape)


def _footprint(tensor: Descriptor) -> np.ndarray:
    if tensor.format not in PLAIN_FORMATS:
        return _storage(tensor)
    if tensor.dtype in encodings.NIBBLES:
        return _storage(tensor)[tensor.offset // 2 : (tensor.offset + _span(tensor) + 1) // 2]
    return _view(tensor, _elements(tensor))


def _stored_matrix(tensor: Descriptor) -> tuple[int, int, bool]:
    """The rows and columns of the matrix that was tiled, and whether the view transposes it."""
    rows, columns = tensor.shape[-2:]
    transposed = tensor.strides[-2] < tensor.strides[-1]
    return (columns, rows, True) if transposed else (rows, columns, False)


def _tiles_fit(tensor: Descriptor) -> bool:
    if tensor.ndim < 2 or len(tensor.storage_shape) != tensor.ndim + 2 or tensor.offset:
        return False
    *batch, across, down, height, width = tensor.storage_shape
    rows, columns, _ = _stored_matrix(tensor)
    return (
        tuple(batch) == tensor.shape[:-2]
        and height == 16
        and width > 0
        and (down, across) == (-(-rows // height), -(-columns // width))
    )


def _tiles(tensor: Descriptor, elements: np.ndarray) -> np.ndarray:
    """A view of `elements` as `[..., rows of tiles, 16, columns of tiles, width of a tile]`.

    FRACTAL_NZ stores them as `[..., columns of tiles, rows of tiles, 16, width of a tile]`.
    """
    stored = elements[: math.prod(tensor.storage_shape)].reshape(tensor.storage_shape)
    return np.moveaxis(stored, -4, -2)


def _padded(tensor: Descriptor, elements: np.ndarray) -> np.ndarray:
    *batch, across, down, height, width = tensor.storage_shape
    return _tiles(tensor, elements).reshape(*batch, down * height, across * width)


def _matrix(tensor: Descriptor, padded: np.ndarray) -> np.ndarray:
    rows, columns, transposed = _stored_matrix(tensor)
    matrix = padded[..., :rows, :columns]
    return np.swapaxes(matrix, -1, -2) if transposed else matrix


def _tile(tensor: Descriptor, elements: np.ndarray, bits: np.ndarray) -> None:
    """Write `bits` in tiles. The padding becomes zeros, as after CANN's own conversion."""
    tiles, padded = _tiles(tensor, elements), np.zeros_like(_padded(tensor, elements))
    _matrix(tensor, padded)[...] = bits
    tiles[...] = padded.reshape(tiles.shape)
