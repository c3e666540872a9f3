"""Rotary position embedding."""

import itertools
import math
from collections.abc import Generator

import unified_ops as uo
from unified_ops.typing import (
    Array,
    Calls,
    Cuts,
    Gradients,
    Namespace,
    Operand,
    Parameters,
    Sampler,
    Samples,
    TensorSpec,
)

from .._ascend import ACLNN_FLOATS, a2_or_later
from .._checks import check_floating, check_same_dtype


def _check_operands(x: TensorSpec, cos: TensorSpec, sin: TensorSpec) -> None:
    check_floating(x=x)
    check_same_dtype(x=x, cos=cos, sin=sin)
    uo.check(x.ndim >= 1, "'x' has shape (), but must have a last dimension to rotate.")
    uo.check(x.shape[-1] % 2 == 0, f"'x' has shape {x.shape}, whose last dimension is not even.")
    for name, table in (("cos", cos), ("sin", sin)):
        message = (
            f"'{name}' has shape {table.shape}, but must have the full width of 'x' and "
            f"broadcast to its shape {x.shape}."
        )
        uo.check(1 <= table.ndim <= x.ndim, message)
        uo.check(table.shape[-1] == x.shape[-1], message)
        for size, full in zip(table.shape[::-1], x.shape[::-1], strict=False):
            uo.check((size == 1) | (size == full), message)


def _rotated(xp: Namespace, x: Array, interleaved: bool) -> Array:
    if interleaved:
        pairs = xp.reshape(x, (-1, 2))
        return xp.reshape(xp.concat([-pairs[:, 1:], pairs[:, :1]], axis=-1), x.shape)
    half = x.shape[-1] // 2
    return xp.concat([-x[..., half:], x[..., :half]], axis=-1)


def _cuts(x: TensorSpec, cos: TensorSpec, sin: TensorSpec, *names: str) -> Cuts:
    """Any dimension but the last. A table is cut too, unless it broadcasts there."""
    cuts = [dict.fromkeys(names, dim) for dim in range(x.ndim - 1)]
    for name, table in (("cos", cos), ("sin", sin)):
        for dim in range(x.ndim - table.ndim, x.ndim - 1):
            if table.shape[dim - x.ndim] != 1:
                cuts[dim][name] = dim - x.ndim
    return cuts


_Rows = tuple[int, int, int]
_TOO_MANY = 1000  # For a batch, or for heads.


def _aclnn_layout(
    x: Operand, table: Operand, interleaved: bool, backward: bool
) -> tuple[_Rows, _Rows] | None:
    """The three dimensions in which ACLNN takes the rows of `x` and of a table, if there are any.

    ACLNN calls them B, S and N: the batch, the positions and the heads.
    """
    padded = (1,) * (x.ndim - table.ndim) + table.shape
    dims = [
        (size, size == own) for size, own in zip(x.shape, padded[:-1], strict=False) if size > 1
    ]
    # "v" is a run of dimensions along which the table varies, and "." one that shares its rows.
    runs = [
        ("v" if varies else ".", [size for size, _ in run])
        for varies, run in itertools.groupby(dims, key=lambda dim: dim[1])
    ]
    pattern = "".join(letter for letter, _ in runs)
    if pattern == "v.v":
        b, n, s = (math.prod(sizes) for _, sizes in runs)
        fits = not interleaved and max(b, n) < _TOO_MANY and (b < s or not backward)
        return ((b, n, s), (b, 1, s)) if fits else None
    if pattern.count("v") > 1:
        return None
    shared = runs[0][1] if pattern.startswith(".") else [1]
    b = shared[0] if pattern == "." else math.prod(shared)
    s = table.numel // x.shape[-1]
    n = math.prod(x.shape[:-1]) // (b * s)
    if (b * n if interleaved else max(b, n)) < _TOO_MANY:
        return (b, s, n), (1, s, 1)
    if interleaved or pattern != ".v":
        return None
    # With the heads before the positions, ACLNN refuses the shapes that it would be slow on.
    b, n = shared[0], math.prod(shared[1:])
    is_aligned = x.shape[-1] // 2 * x.dtype.bits % 256 == 0
    is_fast = b * n <= 8 * s if is_aligned else x.shape[-1] >= 80
    return ((b, n, s), (1, 1, s)) if max(b, n) < _TOO_MANY and is_fast else None


def _as_aclnn_takes_them(
    x: Operand, cos: Operand, sin: Operand, result: Operand, interleaved: bool, *, backward: bool
) -> Generator[tuple[str, Parameters], None, tuple[Operand, ...]]:
    """Views of rank 4. Tables that fit no layout are broadcast, so that each row is a position."""
    width = x.shape[-1]
    uo.Aclnn.require(width < 896, "ACLNN takes a width below 896")
    layout = _aclnn_layout(x, cos, interleaved, backward) if cos.shape == sin.shape else None
    if layout is None:
        layout = (1, x.numel // width, 1), (1, x.numel // width, 1)
        spread = [uo.Aclnn.scratch(x.shape, x.dtype) for _ in range(2)]
        for copy, table in zip(spread, (cos, sin), strict=True):
            yield "aclnnInplaceCopy", (copy, table)
        cos, sin = spread
    x, result = (uo.Aclnn.view(each, (*layout[0], width)) for each in (x, result))
    cos, sin = (uo.Aclnn.view(each, (*layout[1], width)) for each in (cos, sin))
    return x, cos, sin, result


def _forward_calls(
    x: Operand, cos: Operand, sin: Operand, interleaved: bool, out: Operand
) -> Calls:
    x, cos, sin, out = yield from _as_aclnn_takes_them(
        x, cos, sin, out, interleaved, backward=False
    )
    yield "aclnnRotaryPositionEmbedding", (x, cos, sin, int(interleaved), out)


@uo.op(
    "rotary_embedding(Tensor x, Tensor cos, Tensor sin, bool interleaved=False) -> Tensor",
    cpu=uo.Prebuilt("rotary_embedding"),
    ascend=uo.Aclnn.sequence(
        ("aclnnRotaryPositionEmbedding", "aclnnInplaceCopy"),
        _forward_calls,
        dtypes=ACLNN_FLOATS,
        when=a2_or_later,
        empty="skip",
    ),
)
def rotary_embedding(x: TensorSpec, cos: TensorSpec, sin: TensorSpec) -> TensorSpec:
    """x * cos + rotate(x) * sin, where rotate turns each pair (a, b) into (-b, a).

    A pair is two neighbours if `interleaved`, and otherwise an element of each half of the last
    dimension. `cos` and `sin` have the full width of `x`, and broadcast to it.
    """
    _check_operands(x, cos, sin)
    return x


@rotary_embedding.reference
def _(xp: Namespace, x: Array, cos: Array, sin: Array, interleaved: bool) -> Array:
    return x * cos + _rotated(xp, x, interleaved) * sin


def _wide_product(xp: Namespace, x: Array, y: Array) -> Array:
    """It is rounded only after the sum over the rows that share a table."""
    wide = xp.float64 if x.dtype == xp.float64 else xp.float32
    return xp.ops.mul(xp.astype(x, wide, copy=False), xp.astype(y, wide, copy=False))


@rotary_embedding.backward
def _(
    xp: Namespace,
    grad_out: Array,
    x: Array,
    cos: Array,
    sin: Array,
    interleaved: bool,
    needs_grad: tuple[str, ...],
) -> Gradients:
    return (
        xp.ops.rotary_embedding_backward(grad_out, cos, sin, interleaved),
        _wide_product(xp, grad_out, x) if "cos" in needs_grad else None,
        _wide_product(xp, grad_out, _rotated(xp, x, interleaved)) if "sin" in needs_grad else None,
    )


@rotary_embedding.independent
def _(x: TensorSpec, cos: TensorSpec, sin: TensorSpec) -> Cuts:
    return _cuts(x, cos, sin, "x", "out")


@rotary_embedding.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    width += width % 2
    for interleaved in (False, True):
        tables = s.tensor(rows, 1, width), s.tensor(rows, 1, width)
        yield s.call(s.tensor(2, rows, 2, width), *tables, interleaved)
        yield s.call(s.tensor(2, rows, width), s.tensor(2, 1, width), s.tensor(width), interleaved)
    yield s.call(s.tensor(2, 2, rows, width), s.tensor(rows, width), s.tensor(rows, width))
    yield s.call(s.tensor(3, 7), s.tensor(7), s.tensor(7)).fails("x")
    yield s.call(s.tensor(3, 8), s.tensor(4), s.tensor(8)).fails("cos")
    yield s.call(s.tensor(3, 8), s.tensor(8), s.tensor(2, 8)).fails("sin")


def _backward_calls(
    grad_out: Operand, cos: Operand, sin: Operand, interleaved: bool, grad_x: Operand
) -> Calls:
    grad_out, cos, sin, grad_x = yield from _as_aclnn_takes_them(
        grad_out, cos, sin, grad_x, interleaved, backward=True
    )
    unused = [uo.Aclnn.scratch(cos.shape, cos.dtype) for _ in range(2)]
    inputs = grad_out, cos, sin, None, int(interleaved)
    yield "aclnnRotaryPositionEmbeddingGrad", (*inputs, grad_x, *unused)


@uo.op(
    "rotary_embedding_backward(Tensor grad_out, Tensor cos, Tensor sin, bool interleaved) "
    "-> Tensor grad_x",
    cpu=uo.Prebuilt("rotary_embedding_backward"),
    ascend=uo.Aclnn.sequence(
        ("aclnnRotaryPositionEmbeddingGrad", "aclnnInplaceCopy"),
        _backward_calls,
        dtypes=ACLNN_FLOATS,
        when=a2_or_later,
        empty="zero",
    ),
    private=True,
)
def rotary_embedding_backward(grad_out: TensorSpec, cos: TensorSpec, sin: TensorSpec) -> TensorSpec:
    """The gradient of `rotary_embedding` for `x`."""
    _check_operands(grad_out, cos, sin)
    return grad_out


@rotary_embedding_backward.reference
def _(xp: Namespace, grad_out: Array, cos: Array, sin: Array, interleaved: bool) -> Array:
    return grad_out * cos - _rotated(xp, grad_out * sin, interleaved)


@rotary_embedding_backward.independent
def _(grad_out: TensorSpec, cos: TensorSpec, sin: TensorSpec) -> Cuts:
    return _cuts(grad_out, cos, sin, "grad_out", "grad_x")
