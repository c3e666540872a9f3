"""Rotary position embedding."""

import itertools
import math
from collections.abc import Callable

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

from .._ascend import ACLNN_FLOATS, a2_or_later, as_rows
from .._checks import check_dtype_or_float32, check_floating, check_same_dtype


def _check_operands(x: TensorSpec, cos: TensorSpec, sin: TensorSpec) -> None:
    check_floating(x=x)
    is_half = x.dtype in ("float16", "bfloat16")
    (check_dtype_or_float32 if is_half else check_same_dtype)(x=x, cos=cos, sin=sin)
    check_same_dtype(cos=cos, sin=sin)
    uo.check(x.ndim >= 1, "'x' has shape (), but must have a last dimension to rotate.")
    for name, table in (("cos", cos), ("sin", sin)):
        found = f"'{name}' has shape {table.shape}, but"
        message = f"{found} its other dimensions must broadcast to those of 'x', {x.shape}."
        uo.check(table.ndim >= 1, f"{found} must have a last dimension.")
        uo.check(table.ndim <= x.ndim, message)
        uo.check(
            (table.shape[-1] % 2 == 0) & (table.shape[-1] <= x.shape[-1]),
            f"{found} its last dimension must be even, and at most that of 'x', {x.shape}.",
        )
        for size, full in zip(table.shape[-2::-1], x.shape[-2::-1], strict=False):
            uo.check((size == 1) | (size == full), message)
    uo.check(
        cos.shape[-1] == sin.shape[-1],
        f"'cos' has shape {cos.shape} and 'sin' has {sin.shape}, but they must be equally wide.",
    )


def _turning(x: Array, table: Array) -> Array:
    """The columns of `x` that the tables rotate."""
    return x if table.shape[-1] == x.shape[-1] else x[..., : table.shape[-1]]


def _with_other_columns(xp: Namespace, turned: Array, x: Array) -> Array:
    """`turned`, and then the columns of `x` that the tables do not reach."""
    width = turned.shape[-1]
    return turned if width == x.shape[-1] else xp.concat([turned, x[..., width:]], axis=-1)


def _rotated(xp: Namespace, x: Array, interleaved: bool) -> Array:
    if interleaved:
        pairs = xp.reshape(x, (-1, 2))
        return xp.reshape(xp.concat([-pairs[:, 1:], pairs[:, :1]], axis=-1), x.shape)
    half = x.shape[-1] // 2
    return xp.concat([-x[..., half:], x[..., :half]], axis=-1)


def _cuts(x: TensorSpec, cos: TensorSpec, sin: TensorSpec, *names: str) -> Cuts:
    """Cut along any dimension but the last. A table is cut too, unless it broadcasts there."""
    cuts = [dict.fromkeys(names, dim) for dim in range(x.ndim - 1)]
    for name, table in (("cos", cos), ("sin", sin)):
        for dim in range(x.ndim - table.ndim, x.ndim - 1):
            if table.shape[dim - x.ndim] != 1:
                cuts[dim][name] = dim - x.ndim
    return cuts


_Rows = tuple[int, int, int]
_TOO_MANY = 1000  # ACLNN takes a batch, and a number of heads, below this.


def _aclnn_layout(
    x: Operand, table: Operand, interleaved: bool, backward: bool
) -> tuple[_Rows, _Rows] | None:
    """The first three dimensions of the rank-4 views of `x` and of a table, or None if none fit.

    ACLNN calls them B, S and N: the batch, the positions and the heads. For example, an `x` of
    [2, 3, 5, D] with a table of [5, D] gives (6, 5, 1) and (1, 5, 1).
    """
    padded = (1,) * (x.ndim - table.ndim) + table.shape
    dims = [
        (size, size == own) for size, own in zip(x.shape, padded[:-1], strict=False) if size > 1
    ]
    # "v" is a run of dimensions along which the table varies, and "." one where it broadcasts.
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


def _leading_columns(x: Operand, width: int) -> Operand:
    """The first `width` columns of `x`, as a view. If they are not all, it is a matrix."""
    full = x.shape[-1]
    return x if width == full else uo.Aclnn.view(x, (x.numel // full, width), (full, 1))


def _rotation_calls(
    call: Callable[..., tuple[str, Parameters]],
    x: Operand,
    cos: Operand,
    sin: Operand,
    result: Operand,
    interleaved: bool,
) -> Calls:
    """Yield `call` on views of rank 4, with the copies that it needs before and after.

    ACLNN rotates whole rows, in the dtype of the tables. For narrower or float32 tables, the
    columns to rotate are therefore copied to a scratch tensor, and the result is copied back.
    """
    width = cos.shape[-1]
    if x.numel == 0:
        return
    if width == 0:
        yield "aclnnInplaceCopy", (as_rows(result), as_rows(x))
        return
    uo.Aclnn.require(width < 896, f"ACLNN takes tables narrower than 896, not {width}")
    shape = (*x.shape[:-1], width)
    is_direct = (shape, cos.dtype) == (x.shape, x.dtype)
    source, target = x, result
    if not is_direct:
        source, target = (uo.Aclnn.scratch(shape, cos.dtype) for _ in range(2))
        columns = _leading_columns(x, width)
        yield "aclnnInplaceCopy", (uo.Aclnn.view(source, columns.shape), columns)

    backward = call is _backward_call
    layout = _aclnn_layout(source, cos, interleaved, backward) if cos.shape == sin.shape else None
    if layout is None:  # Broadcast the tables, so that each row is a position.
        layout = (1, source.numel // width, 1), (1, source.numel // width, 1)
        spread = [uo.Aclnn.scratch(shape, cos.dtype) for _ in range(2)]
        for copy, table in zip(spread, (cos, sin), strict=True):
            yield "aclnnInplaceCopy", (copy, table)
        cos, sin = spread
    rows, turned = (uo.Aclnn.view(each, (*layout[0], width)) for each in (source, target))
    cos, sin = (uo.Aclnn.view(each, (*layout[1], width)) for each in (cos, sin))
    yield call(rows, cos, sin, int(interleaved), turned)

    if width < x.shape[-1]:
        yield "aclnnInplaceCopy", (as_rows(result), as_rows(x))
    if not is_direct:
        columns = _leading_columns(result, width)
        yield "aclnnInplaceCopy", (columns, uo.Aclnn.view(target, columns.shape))


def _forward_call(
    x: Operand, cos: Operand, sin: Operand, mode: int, out: Operand
) -> tuple[str, Parameters]:
    return "aclnnRotaryPositionEmbedding", (x, cos, sin, mode, out)


def _backward_call(
    grad_out: Operand, cos: Operand, sin: Operand, mode: int, grad_x: Operand
) -> tuple[str, Parameters]:
    # ACLNN needs tensors for the gradients of the tables, even when it does not compute them.
    unused = [uo.Aclnn.scratch(cos.shape, cos.dtype) for _ in range(2)]
    return "aclnnRotaryPositionEmbeddingGrad", (grad_out, cos, sin, None, mode, grad_x, *unused)


def _forward_calls(
    x: Operand, cos: Operand, sin: Operand, interleaved: bool, out: Operand
) -> Calls:
    return _rotation_calls(_forward_call, x, cos, sin, out, interleaved)


@uo.op(
    "rotary_embedding(Tensor x, Tensor cos, Tensor sin, bool interleaved=False) -> Tensor",
    cpu=uo.Prebuilt("rotary_embedding"),
    ascend=uo.Aclnn.sequence(
        ("aclnnRotaryPositionEmbedding", "aclnnInplaceCopy"),
        _forward_calls,
        dtypes=ACLNN_FLOATS,
        when=a2_or_later,
    ),
)
def rotary_embedding(x: TensorSpec, cos: TensorSpec, sin: TensorSpec) -> TensorSpec:
    """Rotate pairs of columns of `x` by the angles whose cosines and sines are given.

    Formula:
        out[..., :R] = x[..., :R] * cos + rotate(x[..., :R]) * sin
        out[..., R:] = x[..., R:]

    `rotate` turns each pair `(a, b)` into `(-b, a)`. The tables have one entry for each rotated
    column, so each angle is in them twice. Tables of half the width of `x` rotate only its first
    half. All three tensors get gradients.

    Args:
        x: `[..., D]`, floating-point.
        cos, sin: `[..., R]`, where `R` is even and at most `D`. The other dimensions broadcast to
            those of `x`. Both have the dtype of `x`, or both are float32 beside half precision.
        interleaved: If true, columns `2i` and `2i + 1` are a pair. If false, `i` and `i + R / 2`.

    Returns:
        The shape and dtype of `x`.

    Example:
        >>> x = np.array([1, 2, 3], np.float16)
        >>> cos, sin = np.zeros(2, np.float32), np.ones(2, np.float32)  # A quarter turn.
        >>> uo.numpy.rotary_embedding(x, cos, sin)
        array([-2.,  1.,  3.], dtype=float16)
    """
    _check_operands(x, cos, sin)
    return x


@rotary_embedding.reference
def _(xp: Namespace, x: Array, cos: Array, sin: Array, interleaved: bool) -> Array:
    pairs = _turning(x, cos)
    return _with_other_columns(xp, pairs * cos + _rotated(xp, pairs, interleaved) * sin, x)


def _wide_product(xp: Namespace, x: Array, y: Array) -> Array:
    """x * y in at least float32, so that the sum for a table's gradient is rounded only once."""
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
    grad_cos = grad_sin = None
    if "cos" in needs_grad:
        grad_cos = _wide_product(xp, _turning(grad_out, cos), _turning(x, cos))
    if "sin" in needs_grad:
        rotated = _rotated(xp, _turning(x, sin), interleaved)
        grad_sin = _wide_product(xp, _turning(grad_out, sin), rotated)
    return xp.ops.rotary_embedding_backward(grad_out, cos, sin, interleaved), grad_cos, grad_sin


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
    yield s.call(s.tensor(2, rows, width + 3), s.tensor(rows, width), s.tensor(rows, width))
    dtype = "float32" if s.dtype in ("float16", "bfloat16") else s.dtype
    tables = s.tensor(rows, width, dtype=dtype), s.tensor(rows, width, dtype=dtype)
    yield s.call(s.tensor(2, rows, 2 * width), *tables, interleaved=True)
    if dtype != s.dtype:
        yield s.call(s.tensor(2, rows, width), *tables)
    yield s.call(s.tensor(3, 8), s.tensor(10), s.tensor(10)).fails("cos")
    yield s.call(s.tensor(3, 7), s.tensor(7), s.tensor(7)).fails("x")
    yield s.call(s.tensor(3, 8), s.tensor(4), s.tensor(8)).fails("cos")
    yield s.call(s.tensor(3, 8), s.tensor(8), s.tensor(2, 8)).fails("sin")


def _backward_calls(
    grad_out: Operand, cos: Operand, sin: Operand, interleaved: bool, grad_x: Operand
) -> Calls:
    return _rotation_calls(_backward_call, grad_out, cos, sin, grad_x, interleaved)


@uo.op(
    "rotary_embedding_backward(Tensor grad_out, Tensor cos, Tensor sin, bool interleaved) "
    "-> Tensor grad_x",
    cpu=uo.Prebuilt("rotary_embedding_backward"),
    ascend=uo.Aclnn.sequence(
        ("aclnnRotaryPositionEmbeddingGrad", "aclnnInplaceCopy"),
        _backward_calls,
        dtypes=ACLNN_FLOATS,
        when=a2_or_later,
    ),
    private=True,
)
def rotary_embedding_backward(grad_out: TensorSpec, cos: TensorSpec, sin: TensorSpec) -> TensorSpec:
    """The gradient of `rotary_embedding` for `x`."""
    _check_operands(grad_out, cos, sin)
    return grad_out


@rotary_embedding_backward.reference
def _(xp: Namespace, grad_out: Array, cos: Array, sin: Array, interleaved: bool) -> Array:
    pairs = _turning(grad_out, cos)
    return _with_other_columns(xp, pairs * cos - _rotated(xp, pairs * sin, interleaved), grad_out)


@rotary_embedding_backward.independent
def _(grad_out: TensorSpec, cos: TensorSpec, sin: TensorSpec) -> Cuts:
    return _cuts(grad_out, cos, sin, "grad_out", "grad_x")
