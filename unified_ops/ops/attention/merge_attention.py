"""Join the results of attention over two sets of keys."""

import math

import unified_ops as uo
from unified_ops.typing import (
    Array,
    Calls,
    Cuts,
    Gradients,
    Namespace,
    Operand,
    Sampler,
    Samples,
    TensorSpec,
)

from .._ascend import ACLNN_FLOATS, as_rows
from .._checks import check_alike, statistic_dtype
from .._layout import check_shape, cuts_beside
from ._flash_on_ascend import ARITHMETIC, computed, joined


def _aclnn_calls(
    out_a: Operand, lse_a: Operand, out_b: Operand, lse_b: Operand, out: Operand, lse: Operand
) -> Calls:
    number = uo.Aclnn.scalar
    a, b, joint = (uo.Aclnn.view(each, (lse.numel, 1)) for each in (lse_a, lse_b, lse))
    weights, total = yield from joined(a, b, joint)
    parts = []
    for side, weight, rows in zip((a, b), weights, map(as_rows, (out_a, out_b)), strict=True):
        share = yield from computed("Div", joint, weight, total)
        parts.append((yield from computed("Mul", rows, rows, share)))
        blind = uo.Aclnn.scratch(side.shape, "bool")
        yield "aclnnEqScalar", (side, number(-math.inf), blind)
        yield "aclnnInplaceMaskedFillScalar", (parts[-1], blind, number(0.0))
    yield "aclnnAdd", (*parts, number(1), as_rows(out))


@uo.op(
    "merge_attention(Tensor out_a, Tensor lse_a, Tensor out_b, Tensor lse_b) "
    "-> (Tensor out, Tensor lse)",
    cpu=uo.Prebuilt("merge_attention"),
    ascend=uo.Aclnn.sequence(
        (*ARITHMETIC, "aclnnEqScalar", "aclnnInplaceMaskedFillScalar"),
        _aclnn_calls,
        dtypes=ACLNN_FLOATS,
        empty="skip",
    ),
)
def merge_attention(
    out_a: TensorSpec, lse_a: TensorSpec, out_b: TensorSpec, lse_b: TensorSpec
) -> tuple[TensorSpec, TensorSpec]:
    """Join the results of attention over two sets of keys into the result over both.

    Formula:
        lse = log(exp(lse_a) + exp(lse_b))
        out = out_a * exp(lse_a - lse) + out_b * exp(lse_b - lse)

    A side whose `lse` is minus infinity has no keys, and its `out` is ignored. All four inputs have
    a gradient. To train through this op, call `attention` with `lse_gradient=True`.

    Args:
        out_a: `[..., width]`, floating-point. The result over the first set of keys.
        lse_a: `[...]`, float32 (float64 for float64). Its `lse`.
        out_b: The shape and dtype of `out_a`. The result over the second set.
        lse_b: The shape and dtype of `lse_a`.

    Returns:
        out: The shape and dtype of `out_a`.
        lse: The shape and dtype of `lse_a`.

    Example:
        >>> a, b, lse = np.float32([[2]]), np.float32([[4]]), np.float32([0])
        >>> uo.numpy.merge_attention(a, lse, b, lse)
        (array([[3.]], dtype=float32), array([0.6931], dtype=float32))
    """
    check_alike(out_a=out_a, out_b=out_b)
    uo.check(out_a.ndim >= 1, "'out_a' has shape (), but must be [..., width].")
    dtype = statistic_dtype(out_a.dtype)
    for name, lse in (("lse_a", lse_a), ("lse_b", lse_b)):
        check_shape(name, lse, out_a.shape[:-1], "with one number for each row of 'out_a'")
        uo.check(
            lse.dtype == dtype,
            f"'{name}' has dtype {lse.dtype}, but must be {dtype}.",
            error=TypeError,
        )
    return out_a, lse_a


def _shares(xp: Namespace, lse_a: Array, lse_b: Array) -> tuple[Array, Array, Array]:
    """The weight of each side, and the joint `lse`."""
    peak = xp.where(lse_a > lse_b, lse_a, lse_b)
    shift = xp.where(peak == -xp.inf, 0, peak)
    a, b = xp.exp(lse_a - shift), xp.exp(lse_b - shift)
    blind = a + b == 0
    total = xp.where(blind, 1, a + b)
    return a / total, b / total, xp.where(blind, -xp.inf, shift + xp.log(total))


def _unless_blind(xp: Namespace, out: Array, lse: Array) -> Array:
    return xp.where(lse[..., None] == -xp.inf, 0, xp.astype(out, lse.dtype))


@merge_attention.reference
def _(xp: Namespace, out_a: Array, lse_a: Array, out_b: Array, lse_b: Array) -> tuple[Array, Array]:
    share_a, share_b, lse = _shares(xp, lse_a, lse_b)
    a, b = _unless_blind(xp, out_a, lse_a), _unless_blind(xp, out_b, lse_b)
    return a * share_a[..., None] + b * share_b[..., None], lse


@merge_attention.backward
def _(
    xp: Namespace,
    grad_out: Array,
    grad_lse: Array,
    out_a: Array,
    lse_a: Array,
    out_b: Array,
    lse_b: Array,
) -> Gradients:
    share_a, share_b, _ = _shares(xp, lse_a, lse_b)
    grad = xp.astype(grad_out, lse_a.dtype)
    apart = _unless_blind(xp, out_a, lse_a) - _unless_blind(xp, out_b, lse_b)
    towards_a = share_a * share_b * xp.sum(grad * apart, axis=-1)
    return (
        grad * share_a[..., None],
        grad_lse * share_a + towards_a,
        grad * share_b[..., None],
        grad_lse * share_b - towards_a,
    )


@merge_attention.independent
def _(out_a: TensorSpec) -> Cuts:
    return cuts_beside(out_a, -1, "out_a", "lse_a", "out_b", "lse_b", "out", "lse")


@merge_attention.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    dtype = statistic_dtype(s.dtype)
    for shape in ((rows, 2), (2, 1, rows), ()):
        sides = [(s.tensor(*shape, width), s.tensor(*shape, dtype=dtype)) for _ in range(2)]
        yield s.call(*sides[0], *sides[1])
    out, lse = s.tensor(3, 4), s.tensor(3, dtype=dtype)
    lse_a = s.array([-math.inf, 2, -math.inf], dtype=dtype)
    lse_b = s.array([1, -math.inf, -math.inf], dtype=dtype)
    yield s.call(out, lse_a, s.tensor(3, 4), lse_b).without_gradient()
    yield s.call(out, lse, s.tensor(3, 5), lse).fails("out_b")
    yield s.call(out, s.tensor(4, dtype=dtype), out, lse).fails("lse_a")
    yield s.call(out, lse, out, s.tensor(3, dtype="float16")).fails("lse_b")
