"""Choose each token's experts from the logits of a router."""

import unified_ops as uo
from unified_ops.typing import (
    Array,
    Calls,
    Cuts,
    Namespace,
    Operand,
    Parameters,
    Sampler,
    Samples,
    TensorSpec,
)

from .._ascend import ACLNN_FLOATS, a2_or_later, as_rows
from .._ranking import falling_order
from ._gating import (
    SOFTMAX_GRADIENT,
    check_gradient,
    choices_of,
    cuts_between_tokens,
    gradient_calls,
    gradient_of_logits,
    scores_of,
    shuffled,
)


def _aclnn_parameters(logits: Operand, k: int, weights: Operand, experts: Operand) -> Parameters:
    uo.Aclnn.require(k <= 1024, "ACLNN chooses at most 1024 experts")
    if logits.ndim not in (2, 3):
        logits, weights, experts = map(as_rows, (logits, weights, experts))
    return logits, None, k, weights, experts, uo.Aclnn.scratch(experts.shape, "int32")


@uo.op(
    "moe_gating_topk(Tensor logits, int k) -> (Tensor weights, Tensor experts)",
    cpu=uo.Prebuilt("moe_gating_topk"),
    ascend=uo.Aclnn(
        "aclnnMoeGatingTopKSoftmax",
        _aclnn_parameters,
        dtypes=ACLNN_FLOATS,
        when=a2_or_later,
        empty="skip",
    ),
)
def moe_gating_topk(logits: TensorSpec, k: int) -> tuple[TensorSpec, TensorSpec]:
    """Choose the `k` most probable experts for each token.

    Formula:
        scores = softmax(logits)
        experts = indices of the k largest scores, largest first
        weights = scores[experts]

    The weights are not renormalized; `moe_route` can do that. In a tie, the lower index wins. A row
    with a NaN gives NaN weights, but its experts are still distinct and in range.

    Args:
        logits: `[..., E]`, floating-point. `E` is the number of experts.
        k: How many experts each token gets, from 1 to `E`.

    Returns:
        weights: `[..., k]`, the dtype of `logits`.
        experts: `[..., k]`, int32.

    Example:
        >>> weights, experts = uo.numpy.moe_gating_topk(np.log(np.float32([[1, 4, 2, 3]])), 2)
        >>> weights
        array([[0.4, 0.3]], dtype=float32)
        >>> experts
        array([[1, 3]], dtype=int32)
    """
    return choices_of(logits, k)


@moe_gating_topk.reference
def _(xp: Namespace, logits: Array, k: int) -> tuple[Array, Array]:
    # The logits are ranked, since probabilities that differ can round to the same number.
    experts = falling_order(xp, logits)[..., :k]
    return xp.take_along_axis(scores_of(xp, logits), experts, axis=-1), xp.astype(experts, xp.int32)


@moe_gating_topk.backward
def _(xp: Namespace, grad_weights: Array, logits: Array, experts: Array) -> Array:
    return xp.ops.moe_gating_topk_backward(grad_weights, logits, experts)


@moe_gating_topk.independent
def _(logits: TensorSpec) -> Cuts:
    return cuts_between_tokens(logits, "weights")


@moe_gating_topk.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    # Evenly spaced logits keep their order under the steps of a numerical gradient.
    yield s.call(s.array(shuffled(s, rows, width) * 4 / max(width, 1) - 2), k=min(width, 2))
    yield s.call(s.array(shuffled(s, 2, rows, 5) / 2), k=5)
    yield s.call(s.array([1, 3, 2]), k=1)
    yield s.call(s.array([[1, 2, 2, 1], [0, 0, 0, 0]]), k=3).without_gradient()
    yield s.call(s.tensor(3, 8), k=9).fails("k")
    yield s.call(s.tensor(3, 8), k=0).fails("k")
    yield s.call(s.tensor(), k=1).fails("logits")


def _backward_calls(
    grad_weights: Operand, logits: Operand, experts: Operand, grad_logits: Operand
) -> Calls:
    return gradient_calls(grad_weights, logits, experts, grad_logits, "softmax", False, 1)


@uo.op(
    "moe_gating_topk_backward(Tensor grad_weights, Tensor logits, Tensor experts) "
    "-> Tensor grad_logits",
    cpu=uo.Prebuilt("moe_gating_topk_backward"),
    ascend=uo.Aclnn.sequence(
        SOFTMAX_GRADIENT,
        _backward_calls,
        dtypes=ACLNN_FLOATS,
        when=a2_or_later,
        empty="zero",
    ),
    private=True,
)
def moe_gating_topk_backward(
    grad_weights: TensorSpec, logits: TensorSpec, experts: TensorSpec
) -> TensorSpec:
    """The gradient of `moe_gating_topk`: the softmax is computed again, not saved."""
    check_gradient(grad_weights, logits, experts)
    return logits


@moe_gating_topk_backward.reference
def _(xp: Namespace, grad_weights: Array, logits: Array, experts: Array) -> Array:
    return gradient_of_logits(xp, grad_weights, logits, experts)


@moe_gating_topk_backward.independent
def _(logits: TensorSpec) -> Cuts:
    return cuts_between_tokens(logits, "grad_weights", "grad_logits")


@moe_gating_topk_backward.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    k = min(width, 2)
    experts = s.array(shuffled(s, rows, width)[:, :k], dtype="int32")
    yield s.call(s.tensor(rows, k), s.tensor(rows, width), experts)
    beyond = s.array([[0, 4]], dtype="int64")
    yield s.call(s.tensor(1, 2), s.tensor(1, 4), beyond).fails("experts", in_kernel=True)
    yield s.call(s.tensor(1, 3), s.tensor(1, 8), beyond).fails("grad_weights")
