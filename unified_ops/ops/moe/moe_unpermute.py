"""Bring the experts' results back to their tokens, as a weighted sum."""

from collections.abc import Generator, Iterator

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
    SampleTensor,
    TensorSpec,
)

from .._ascend import ACLNN_FLOATS, a2_or_later, cast, check_copies, deliver, stand_in
from .._checks import check_dtype_or_float32, check_floating, check_same_dtype
from .._layout import check_indices, check_rank, check_shape

_GUARDING = ("aclnnThreshold", "aclnnClampMin")


def _combined(permuted: TensorSpec, rows: TensorSpec, weights: TensorSpec) -> TensorSpec:
    """Check the arguments of `moe_unpermute`, and describe its result."""
    check_floating(permuted=permuted)
    if permuted.dtype.bits == 16:
        check_dtype_or_float32(permuted=permuted, weights=weights)
    else:
        check_same_dtype(permuted=permuted, weights=weights)
    check_indices(rows=rows)
    check_rank("permuted", permuted, "copies", "width")
    check_rank("weights", weights, "tokens", "k")
    check_shape("rows", rows, (weights.numel,), "with one entry for each element of 'weights'")
    return TensorSpec((weights.shape[0], permuted.shape[1]), permuted.dtype)


def _behind_zeros(xp: Namespace, permuted: Array, rows: Array) -> tuple[Array, Array]:
    """Put a row of zeros before `permuted`, and shift `rows` so that negative ones point to it."""
    zeros = xp.zeros((1, permuted.shape[1]), dtype=permuted.dtype)
    return xp.concat([zeros, permuted]), xp.where(rows < 0, 0, rows + 1)


def _copies_by_token(xp: Namespace, permuted: Array, rows: Array, weights: Array) -> Array:
    shape = (weights.shape[0], weights.shape[1], permuted.shape[1])
    return xp.reshape(xp.take(*_behind_zeros(xp, permuted, rows), axis=0), shape)


def _where_kept(xp: Namespace, rows: Array, values: Array) -> Array:
    """`values` [N, K], with zero for a copy that is skipped, since zero times NaN is not zero."""
    return xp.where(xp.reshape(rows, values.shape) < 0, 0.0, values)


def _guarded(rows: Operand) -> Generator[tuple[str, Parameters], None, Operand]:
    """Yield the calls that convert `rows` to int32, with each negative row moved past the end.

    ACLNN skips a row that is past the end, but reads out of bounds for a negative one.
    """
    if rows.dtype == "int64":
        narrowable = uo.Aclnn.scratch(rows.shape, "int64")
        yield "aclnnClampMin", (rows, uo.Aclnn.scalar(-1), narrowable)
        rows = narrowable
    guarded = uo.Aclnn.scratch(rows.shape, "int32")
    yield "aclnnThreshold", (rows, uo.Aclnn.scalar(-1), uo.Aclnn.scalar(rows.numel), guarded)
    return guarded


def _forward_calls(permuted: Operand, rows: Operand, weights: Operand, out: Operand) -> Calls:
    check_copies(weights, permuted)
    rows = yield from _guarded(rows)
    yield "aclnnMoeTokenUnpermute", (permuted, rows, weights, False, None, out)


@uo.op(
    "moe_unpermute(Tensor permuted, Tensor rows, Tensor weights) -> Tensor",
    cpu=uo.Prebuilt("moe_unpermute"),
    ascend=uo.Aclnn.sequence(
        ("aclnnMoeTokenUnpermute", *_GUARDING),
        _forward_calls,
        dtypes=ACLNN_FLOATS,
        when=a2_or_later,
        empty="zero",
    ),
)
def moe_unpermute(permuted: TensorSpec, rows: TensorSpec, weights: TensorSpec) -> TensorSpec:
    """Add up the experts' results for each token, with the router's weights.

    Formula:
        out[t] = sum over j of weights[t, j] * permuted[rows[t * K + j]]

    Args:
        permuted: `[R, H]`, floating-point. The experts' results. `R` is usually `N * K`.
        rows: `[N * K]`, int32 or int64, as `moe_permute` or `moe_group` returns it. A negative row
            is skipped.
        weights: `[N, K]`, the dtype of `permuted`. If that is float16 or bfloat16, float32 is
            allowed too.

    Returns:
        `[N, H]`, the dtype of `permuted`.

    Raises:
        IndexError: If a row is `R` or more. Only the CPU kernel checks this.

    Example:
        >>> permuted, rows = np.float32([[10], [20], [30], [40]]), np.int32([3, 0, 2, 1])
        >>> uo.numpy.moe_unpermute(permuted, rows, np.float32([[0.5, 0.5], [1, 0]]))
        array([[25.],
               [30.]], dtype=float32)
    """
    return _combined(permuted, rows, weights)


@moe_unpermute.reference
def _(xp: Namespace, permuted: Array, rows: Array, weights: Array) -> Array:
    copies = _copies_by_token(xp, permuted, rows, weights)
    return xp.sum(copies * xp.expand_dims(_where_kept(xp, rows, weights), axis=2), axis=1)


@moe_unpermute.backward
def _(xp: Namespace, grad_out: Array, permuted: Array, rows: Array, weights: Array) -> Gradients:
    grad_permuted, grad_weights = xp.ops.moe_unpermute_backward(grad_out, permuted, rows, weights)
    return grad_permuted, None, grad_weights


@moe_unpermute.independent
def _() -> Cuts:
    return [{"permuted": 1, "out": 1}]


def _operand_samples(s: Sampler) -> Iterator[tuple[SampleTensor, ...]]:
    """Values for (permuted, rows, weights)."""
    rows, width = s.sizes(rows=3, width=8)
    for k, dtype in ((2, "int32"), (1, "int64"), (5, "int32")):
        order = s.array(s.rng.permutation(rows * k), dtype=dtype)
        yield s.tensor(rows * k, width), order, s.tensor(rows, k, low=0, high=1)
    some = s.array((s.rng.permutation(rows * 3) - rows).clip(-2), dtype="int32")
    dtype = s.dtype if s.dtype == "float64" else "float32"
    yield s.tensor(rows * 3, width), some, s.tensor(rows, 3, low=0, high=1, dtype=dtype)


@moe_unpermute.samples
def _(s: Sampler) -> Samples:
    for given in _operand_samples(s):
        yield s.call(*given)
    permuted, weights = s.tensor(2, 8), s.tensor(1, 2)
    yield s.call(permuted, s.array([0, 2], dtype="int32"), weights).fails("rows", in_kernel=True)
    yield s.call(permuted, s.array([0], dtype="int32"), weights).fails("rows")
    yield s.call(permuted, s.array([0, 1], dtype="int32"), s.tensor(2)).fails("weights")


def _backward_calls(
    grad_out: Operand,
    permuted: Operand,
    rows: Operand,
    weights: Operand,
    grad_permuted: Operand,
    grad_weights: Operand,
) -> Calls:
    check_copies(weights, permuted)
    rows = yield from _guarded(rows)
    # Early releases take only one dtype here.
    permuted = yield from cast(permuted, weights.dtype)
    grad_out = yield from cast(grad_out, weights.dtype)
    gradient = stand_in(grad_permuted, weights.dtype)
    yield "aclnnInplaceZero", (gradient,)  # ACLNN does not write the rows that are not in `rows`.
    inputs = permuted, grad_out, rows, weights, False, None
    yield "aclnnMoeTokenUnpermuteGrad", (*inputs, gradient, grad_weights)
    yield from deliver(gradient, grad_permuted)


@uo.op(
    "moe_unpermute_backward(Tensor grad_out, Tensor permuted, Tensor rows, Tensor weights) "
    "-> (Tensor grad_permuted, Tensor grad_weights)",
    cpu=uo.Prebuilt("moe_unpermute_backward"),
    ascend=uo.Aclnn.sequence(
        ("aclnnMoeTokenUnpermuteGrad", *_GUARDING, "aclnnInplaceZero", "aclnnCast"),
        _backward_calls,
        dtypes=ACLNN_FLOATS,
        when=a2_or_later,
        empty="zero",
    ),
    private=True,
)
def moe_unpermute_backward(
    grad_out: TensorSpec, permuted: TensorSpec, rows: TensorSpec, weights: TensorSpec
) -> tuple[TensorSpec, TensorSpec]:
    """The gradients of `moe_unpermute`."""
    out = _combined(permuted, rows, weights)
    check_same_dtype(permuted=permuted, grad_out=grad_out)
    check_shape("grad_out", grad_out, out.shape, "like the result of moe_unpermute")
    return permuted, weights


@moe_unpermute_backward.reference
def _(
    xp: Namespace, grad_out: Array, permuted: Array, rows: Array, weights: Array
) -> tuple[Array, Array]:
    grad = xp.expand_dims(grad_out, axis=1)
    shares = xp.reshape(grad * xp.expand_dims(weights, axis=2), (rows.shape[0], permuted.shape[1]))
    spread = xp.scatter(*_behind_zeros(xp, xp.zeros_like(permuted), rows), shares, accumulate=True)
    products = xp.sum(grad * _copies_by_token(xp, permuted, rows, weights), axis=2)
    return spread[1:, :], _where_kept(xp, rows, products)


@moe_unpermute_backward.independent
def _() -> Cuts:
    return [{"grad_out": 1, "permuted": 1, "grad_permuted": 1, "grad_weights": "sum"}]


@moe_unpermute_backward.samples
def _(s: Sampler) -> Samples:
    for permuted, rows, weights in _operand_samples(s):
        yield s.call(s.tensor(weights.shape[0], permuted.shape[1]), permuted, rows, weights)
    operands = s.tensor(2, 8), s.array([0, 1], dtype="int32"), s.tensor(1, 2)
    yield s.call(s.tensor(2, 8), *operands).fails("grad_out")
