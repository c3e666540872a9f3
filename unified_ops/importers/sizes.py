"""Python versions of OpPlugin's helpers that compute a result's shape.

A dimension may be unknown or symbolic. So these functions never branch on one: they only do
arithmetic with it, and pass conditions to `check`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Protocol, TypeGuard

from unified_ops.core.dtypes import DType
from unified_ops.core.shapes.checks import broadcast_shapes, check
from unified_ops.core.shapes.dims import as_shape

Shape = tuple[int, ...]


class Tensor(Protocol):
    """A TensorSpec during inference, or an operand when ACLNN's parameters are built."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...


def is_tensor(value: object) -> TypeGuard[Tensor]:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def shape_of(value: Tensor | Sequence[int]) -> Shape:
    """The shape of a tensor, or `value` itself if it is a shape."""
    return tuple(value.shape if is_tensor(value) else value)  # type: ignore[arg-type]


def _ranked(tensor: Tensor, *ranks: int) -> Shape:
    wanted = " or ".join(map(str, ranks))
    check(len(tensor.shape) in ranks, f"the shape {tensor.shape} must have {wanted} dimensions")
    return tensor.shape


def _matrices(tensor: Tensor) -> Shape:
    check(len(tensor.shape) >= 2, f"the shape {tensor.shape} must have at least 2 dimensions")
    return tensor.shape


def _counted(numbers: Sequence[int], count: int, name: str) -> Shape:
    check(len(numbers) == count, f"the {name} {tuple(numbers)} must have {count} numbers")
    return tuple(numbers)


def _axis(dim: int, rank: int, shape: Shape) -> int:
    check(-rank <= dim < rank, f"the dimension {dim} is out of range for {shape}", error=IndexError)
    return dim % rank


# torch's own ops.


def broadcast(*operands: Tensor | Sequence[int] | None) -> Shape:
    return broadcast_shapes(*(shape_of(each) for each in operands if each is not None))


def reduced(tensor: Tensor, dims: int | Sequence[int] | None, keep: bool) -> Shape:
    shape = shape_of(tensor)
    rank, chosen = max(len(shape), 1), [dims] if isinstance(dims, int) else list(dims or ())
    gone = {_axis(dim, rank, shape) for dim in chosen} or set(range(rank))
    return tuple(1 if i in gone else size for i, size in enumerate(shape) if keep or i not in gone)


def halved(tensor: Tensor, dim: int = -1) -> Shape:
    """For a gated activation, which multiplies one half of a dimension by the other."""
    shape = tensor.shape
    axis = _axis(dim, len(shape), shape)
    check(shape[axis] % 2 == 0, f"the dimension {dim} of {shape} must be even")
    return (*shape[:axis], shape[axis] // 2, *shape[axis + 1 :])


def resized(spatial: int, tensor: Tensor, size: Sequence[int]) -> Shape:
    """The shape after pooling or unpooling the last `spatial` dimensions to `size`.

    Before them comes the channel dimension, and optionally a batch dimension.
    """
    shape = _ranked(tensor, spatial + 1, spatial + 2)
    return (*shape[:-spatial], *_counted(size, spatial, "output size"))


def padded(spatial: int, tensor: Tensor, padding: Sequence[int]) -> Shape:
    """`padding` has two amounts for each of the `spatial` dimensions, starting with the last."""
    shape = list(_ranked(tensor, spatial + 1, spatial + 2))
    amounts = _counted(padding, 2 * spatial, "padding")
    for pair in range(spatial):
        shape[-1 - pair] = shape[-1 - pair] + amounts[2 * pair] + amounts[2 * pair + 1]
    return tuple(shape)


def folded(columns: Tensor, size: Sequence[int], kernel: Sequence[int]) -> Shape:
    *batch, rows, _ = _ranked(columns, 2, 3)
    height, width = _counted(kernel, 2, "kernel size")
    check(height > 0 and width > 0, f"the kernel size {tuple(kernel)} must be positive")
    area = height * width
    check(
        rows % area == 0,
        f"the number of rows, {rows}, must be a multiple of the kernel's area, {area}",
    )
    return (*batch, rows // area, *_counted(size, 2, "output size"))


def repeated(tensor: Tensor, repeats: Sequence[int]) -> Shape:
    added = len(repeats) - len(tensor.shape)
    check(
        added >= 0,
        f"the repeats {tuple(repeats)} must have a number for each dimension of {tensor.shape}",
    )
    shape = (*(1,) * added, *tensor.shape)
    return tuple(size * times for size, times in zip(shape, repeats, strict=True))


def stacked(tensors: Sequence[Tensor], dim: int) -> Shape:
    check(len(tensors) > 0, "the list of tensors is empty")
    shape = tensors[0].shape
    for other in tensors[1:]:
        check(as_shape(other.shape) == shape, f"the shapes {shape} and {other.shape} differ")
    axis = _axis(dim, len(shape) + 1, shape)
    return (*shape[:axis], len(tensors), *shape[axis:])


def plus_outer_product(tensor: Tensor, column: Tensor, row: Tensor) -> Shape:
    return broadcast(tensor, (*_ranked(column, 1), *_ranked(row, 1)))


def distances(first: Tensor, second: Tensor) -> Shape:
    a, b = _matrices(first), _matrices(second)
    check(a[-1] == b[-1], f"the rows of {a} and {b} differ in length")
    return (*broadcast(a[:-2], b[:-2]), a[-2], b[-2])


def triangular_solution(right: Tensor, matrix: Tensor) -> tuple[Shape, Shape]:
    """The shapes of the solution and of the returned copy of `matrix`."""
    b, a = _matrices(right), _matrices(matrix)
    check(a[-2] == a[-1], f"the matrices of {a} must be square")
    check(a[-1] == b[-2], f"the matrices of {a} and {b} differ in their number of rows")
    batch = broadcast(b[:-2], a[:-2])
    return (*batch, *b[-2:]), (*batch, *a[-2:])


def closeness(first: Tensor, second: Tensor, rtol: float, atol: float, equal_nan: bool) -> Shape:
    check(rtol >= 0 and atol >= 0, f"the tolerances {rtol} and {atol} must not be negative")
    return broadcast(first, second)


# torch_npu's ops.


def rms_norm(x: Tensor, gamma: Tensor) -> tuple[Shape, Shape]:
    leading = len(x.shape) - len(gamma.shape)
    check(leading >= 0, f"gamma's shape {gamma.shape} has more dimensions than {x.shape}")
    return x.shape, (*x.shape[:leading], *(1,) * len(gamma.shape))


def group_quantized(x: Tensor, dtype: DType | None) -> Shape:
    """The shape of the quantised result. Eight int4 values are packed into one int32."""
    if dtype != "int4":
        return x.shape
    row = x.shape[_axis(-1, len(x.shape), x.shape)]
    check(row % 8 == 0, f"for int4, the last dimension of {x.shape} must be a multiple of 8")
    return (*x.shape[:-1], row // 8)


def gathered_rows(table: Tensor, index: Tensor) -> Shape:
    return (*index.shape, *table.shape[1:]) if table.shape else ()


def loss(logits: Tensor, reduction: str, wanted: bool = True) -> Shape:
    """The shape of one result of cross entropy. A result that is not wanted is empty."""
    rows, _ = _ranked(logits, 2)
    return ((rows if reduction == "none" else 1) if wanted else 0,)


def log_sum_exp(logits: Tensor, scale: float) -> Shape:
    return loss(logits, "none", scale != 0)


def permuted_tokens(tokens: Tensor, indices: Tensor, limit: int | None) -> Shape:
    """A positive `limit` is the most rows to keep. A negative one is the number to drop."""
    routes = math.prod(_ranked(indices, 1, 2))
    rows = min(limit, routes) if limit and limit > 0 else routes + (limit or 0)
    return rows, _ranked(tokens, 2)[1]


def token_gradient(rows: int, grad: Tensor, order: Tensor, probs: Tensor | None = None) -> Shape:
    """The gradient of the `rows` tokens that were permuted or unpermuted."""
    _ranked(order, 1, 2)
    return rows, _ranked(grad, 2)[1]


def permute_gradient(tokens: Tensor, grad: Tensor, indices: Tensor, order: Tensor) -> Shape:
    _ranked(indices, 1, 2)
    return token_gradient(_ranked(tokens, 2)[0], grad, order)


def unpermute_gradient(tokens: Tensor, grad: Tensor, order: Tensor, probs: Tensor | None) -> Shape:
    _ranked(grad, 2)
    _ranked(order, 1)
    return _ranked(tokens, 2)


def probs_gradient(probs: Tensor | None) -> Shape:
    """ACLNN needs this result even with no probabilities."""
    return () if probs is None else _ranked(probs, 2)


def nsa_compressed(
    x: Tensor, kind: int | None, ends: Sequence[int] | None, block: int, stride: int
) -> Shape:
    """One row for each position of a block that slides along each sequence."""
    check(not kind, f"the kind of sequence lengths must be 0, for running totals, but is {kind}")
    check(ends is not None, "the sequence lengths must be given")
    check(stride > 0, f"the stride {stride} must be positive")
    bounds = (0, *(ends or ()))
    lengths = [end - start for start, end in itertools.pairwise(bounds)]
    rows = sum((length - block) // stride + 1 for length in lengths if length >= block)
    return (rows, *_ranked(x, 3)[1:])


def _nsa_tokens(query: Tensor, heads: int, layout: str, layouts: tuple[str, ...]) -> Shape:
    """The dimensions of the query that come before its heads."""
    check(layout in layouts, f"the layout {layout!r} is not one of {layouts}")
    check(heads > 0, f"the number of key and value heads, {heads}, must be positive")
    return _ranked(query, len(layout))[: 1 if layout == "TND" else 2]


def nsa_compressed_attention(query: Tensor, value: Tensor, heads: int, layout: str) -> Shape:
    _nsa_tokens(query, heads, layout, ("TND", "BSND"))
    return (*query.shape[:-1], _ranked(value, 3, 4)[2] // heads)


def nsa_chosen_blocks(query: Tensor, heads: int, count: int, layout: str) -> Shape:
    return (*_nsa_tokens(query, heads, layout, ("TND", "BSND")), heads, count)


def nsa_selected_attention(
    query: Tensor, value: Tensor, query_heads: int, heads: int, layout: str
) -> Shape:
    _nsa_tokens(query, heads, layout, ("TND", "BSND", "BSH"))
    width = _ranked(value, 4)[3] if layout == "BSND" else _ranked(value, 3, 4)[2] // heads
    return (*query.shape[:-1], width * query_heads if layout == "BSH" else width)
