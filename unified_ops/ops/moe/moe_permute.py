"""Copy each token to its experts, so that every expert's rows lie together."""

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

from .._ascend import ACLNN_FLOATS, a2_or_later, cast, check_copies
from .._checks import check_floating
from .._layout import check_indices, check_rank, check_shape
from ._copies import copies_of, sorted_copies


def _aclnn_parameters(
    tokens: Operand, experts: Operand, permuted: Operand, rows: Operand
) -> Parameters:
    check_copies(experts)
    return tokens, experts, experts.numel, False, permuted, rows  # Every copy is kept.


@uo.op(
    "moe_permute(Tensor tokens, Tensor experts) -> (Tensor permuted, Tensor rows)",
    cpu=uo.Prebuilt("moe_permute"),
    ascend=uo.Aclnn(
        "aclnnMoeTokenPermute",
        _aclnn_parameters,
        dtypes=ACLNN_FLOATS,
        when=a2_or_later,
        empty="skip",
    ),
)
def moe_permute(tokens: TensorSpec, experts: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
    """Copy each token once for each of its experts, and sort the copies by expert.

    Formula:
        order = stable_argsort(flatten(experts))
        rows[order[i]] = i
        permuted[rows[t * K + j]] = tokens[t]

    Args:
        tokens: `[N, H]`, floating-point.
        experts: `[N, K]`, int32 or int64. The `K` experts of each token.

    Returns:
        permuted: `[N * K, H]`, the dtype of `tokens`.
        rows: `[N * K]`, int32. Copy `j` of token `t` is in row `rows[t * K + j]` of `permuted`.
            Pass it to `moe_unpermute`.

    Raises:
        IndexError: If an expert is negative. Only the CPU kernel checks this.

    Example:
        >>> tokens, experts = np.float32([[10], [20]]), np.int32([[2, 0], [1, 0]])
        >>> permuted, rows = uo.numpy.moe_permute(tokens, experts)
        >>> permuted.ravel()
        array([10., 20., 20., 10.], dtype=float32)
        >>> rows
        array([3, 0, 2, 1], dtype=int32)
    """
    return copies_of(tokens, experts)


@moe_permute.reference
def _(xp: Namespace, tokens: Array, experts: Array) -> tuple[Array, Array]:
    return sorted_copies(xp, tokens, experts)


@moe_permute.backward
def _(xp: Namespace, grad_permuted: Array, rows: Array, experts: Array) -> Gradients:
    return xp.ops.moe_permute_backward(grad_permuted, rows, experts), None


@moe_permute.independent
def _() -> Cuts:
    return [{"tokens": 1, "permuted": 1, "rows": None}]


@moe_permute.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    yield s.call(s.tensor(rows, width), s.array(s.rng.integers(0, 8, (rows, 2)), dtype="int32"))
    yield s.call(s.tensor(rows, width), s.array(s.rng.integers(0, 2, (rows, 3)), dtype="int64"))
    yield s.call(s.tensor(3, width), s.array([[100000], [7], [100000]], dtype="int64"))
    experts = s.array([[1, 0], [0, 2]], dtype="int32")
    yield s.call(s.tensor(3, 8), experts).fails("experts")
    yield s.call(s.tensor(2, 2, 8), experts).fails("tokens")
    yield s.call(s.tensor(2, 8), s.tensor(2, 2)).fails("experts")
    yield s.call(s.tensor(1, 8), s.array([[0, -1]], dtype="int32")).fails("experts", in_kernel=True)


def _backward_calls(
    grad_permuted: Operand, rows: Operand, experts: Operand, grad_tokens: Operand
) -> Calls:
    check_copies(experts, grad_permuted)
    rows = yield from cast(rows, "int32")
    yield "aclnnMoeTokenPermuteGrad", (grad_permuted, rows, experts.shape[1], False, grad_tokens)


@uo.op(
    "moe_permute_backward(Tensor grad_permuted, Tensor rows, Tensor experts) -> Tensor grad_tokens",
    cpu=uo.Prebuilt("moe_permute_backward"),
    ascend=uo.Aclnn.sequence(
        ("aclnnMoeTokenPermuteGrad", "aclnnCast"),
        _backward_calls,
        dtypes=ACLNN_FLOATS,
        when=a2_or_later,
        empty="zero",
    ),
    private=True,
)
def moe_permute_backward(
    grad_permuted: TensorSpec, rows: TensorSpec, experts: TensorSpec
) -> TensorSpec:
    """The gradient of `moe_permute`: the sum over each token's copies.

    Only the shape of `experts` is used. Unlike an attribute, a shape may vary within one graph.
    """
    check_floating(grad_permuted=grad_permuted)
    check_indices(rows=rows, experts=experts)
    check_rank("grad_permuted", grad_permuted, "copies", "width")
    check_rank("experts", experts, "tokens", "k")
    check_shape("rows", rows, (experts.numel,), "with one entry for each element of 'experts'")
    return TensorSpec((experts.shape[0], grad_permuted.shape[1]), grad_permuted.dtype)


@moe_permute_backward.reference
def _(xp: Namespace, grad_permuted: Array, rows: Array, experts: Array) -> Array:
    shape = (experts.shape[0], experts.shape[1], grad_permuted.shape[1])
    return xp.sum(xp.reshape(xp.take(grad_permuted, rows, axis=0), shape), axis=1)


@moe_permute_backward.independent
def _() -> Cuts:
    return [{"grad_permuted": 1, "grad_tokens": 1}]


@moe_permute_backward.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    order = s.array(s.rng.permutation(rows * 2), dtype="int32")
    experts = s.array(s.rng.integers(0, 8, (rows, 2)), dtype="int32")
    yield s.call(s.tensor(rows * 2, width), order, experts)
    beyond, pair = s.array([0, 2], dtype="int32"), s.array([[0, 1]], dtype="int32")
    yield s.call(s.tensor(2, 8), beyond, pair).fails("rows", in_kernel=True)
