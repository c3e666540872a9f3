"""Choose each token's experts from the logits of a router."""

import numpy as np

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

from .._ascend import ACLNN_FLOATS, a2_or_later, as_rows, cast, deliver, stand_in
from .._checks import check_floating, check_same_dtype
from .._layout import check_indices, check_shape


def _check_logits(logits: TensorSpec) -> None:
    check_floating(logits=logits)
    uo.check(logits.ndim >= 1, "'logits' has shape (), but must be [..., experts].")


def _softmax(xp: Namespace, logits: Array) -> Array:
    weights = xp.exp(logits - xp.max(logits, axis=-1, keepdims=True))
    return weights / xp.sum(weights, axis=-1, keepdims=True)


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
    """The `k` largest values of softmax(logits) in falling order, and their int32 indices.

    The weights are not renormalised. A tie goes to the lower index. A row with a NaN gives NaN
    weights, and experts that are still distinct and in range.
    """
    _check_logits(logits)
    message = f"'k' is {k}, but must be from 1 to the {logits.shape[-1]} experts of 'logits'."
    uo.check(k >= 1, message)
    uo.check(logits.shape[-1] >= k, message)
    shape = (*logits.shape[:-1], k)
    return TensorSpec(shape, logits.dtype), TensorSpec(shape, "int32")


@moe_gating_topk.reference
def _(xp: Namespace, logits: Array, k: int) -> tuple[Array, Array]:
    # The logits are ranked, since probabilities that differ can round to the same number.
    rank = xp.where(xp.isnan(logits), xp.full_like(logits, xp.inf), logits)
    experts = xp.argsort(rank, axis=-1, descending=True, stable=True)[..., :k]
    return xp.take_along_axis(_softmax(xp, logits), experts, axis=-1), xp.astype(experts, xp.int32)


@moe_gating_topk.backward
def _(xp: Namespace, grad_weights: Array, logits: Array, experts: Array) -> Array:
    return xp.ops.moe_gating_topk_backward(grad_weights, logits, experts)


@moe_gating_topk.independent
def _(logits: TensorSpec) -> Cuts:
    return [{"logits": dim, "weights": dim, "experts": dim} for dim in range(logits.ndim - 1)]


def _shuffled(s: Sampler, *shape: int) -> np.ndarray:
    """Rows that each hold 0 to shape[-1] - 1 in a random order."""
    return s.rng.random(shape).argsort(axis=-1)


@moe_gating_topk.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    # Evenly spaced logits keep their order under the steps of a numerical gradient.
    yield s.call(s.array(_shuffled(s, rows, width) * 4 / max(width, 1) - 2), k=min(width, 2))
    yield s.call(s.array(_shuffled(s, 2, rows, 5) / 2), k=5)
    yield s.call(s.array([1, 3, 2]), k=1)
    yield s.call(s.array([[1, 2, 2, 1], [0, 0, 0, 0]]), k=3).without_gradient()
    yield s.call(s.tensor(3, 8), k=9).fails("k")
    yield s.call(s.tensor(3, 8), k=0).fails("k")
    yield s.call(s.tensor(), k=1).fails("logits")


def _backward_calls(
    grad_weights: Operand, logits: Operand, experts: Operand, grad_logits: Operand
) -> Calls:
    # ACLNN has no such operator. The steps are in float32, so that the result is rounded once.
    zeros, spread, weights = (uo.Aclnn.scratch(logits.shape, "float32") for _ in range(3))
    grad_weights = yield from cast(grad_weights, "float32")
    logits = yield from cast(logits, "float32")
    last, gradient = logits.ndim - 1, stand_in(grad_logits, "float32")
    yield "aclnnInplaceFillScalar", (zeros, uo.Aclnn.scalar(0.0))
    yield "aclnnScatterAdd", (zeros, last, experts, grad_weights, spread)
    yield "aclnnSoftmax", (logits, last, weights)
    yield "aclnnSoftmaxBackward", (spread, weights, last, gradient)
    yield from deliver(gradient, grad_logits)


@uo.op(
    "moe_gating_topk_backward(Tensor grad_weights, Tensor logits, Tensor experts) "
    "-> Tensor grad_logits",
    cpu=uo.Prebuilt("moe_gating_topk_backward"),
    ascend=uo.Aclnn.sequence(
        (
            "aclnnSoftmaxBackward",
            "aclnnSoftmax",
            "aclnnScatterAdd",
            "aclnnInplaceFillScalar",
            "aclnnCast",
        ),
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
    _check_logits(logits)
    check_same_dtype(logits=logits, grad_weights=grad_weights)
    check_indices(experts=experts)
    uo.check(experts.ndim >= 1, "'experts' has shape (), but must be [..., k].")
    shape = (*logits.shape[:-1], experts.shape[-1])
    check_shape("experts", experts, shape, "with a row for each row of 'logits'")
    check_shape("grad_weights", grad_weights, shape, "like 'experts'")
    uo.check(logits.shape[-1] >= 1, f"'logits' has shape {logits.shape}, with no expert to choose.")
    return logits


@moe_gating_topk_backward.reference
def _(xp: Namespace, grad_weights: Array, logits: Array, experts: Array) -> Array:
    chosen = xp.expand_dims(experts, axis=-1) == xp.arange(logits.shape[-1], dtype=experts.dtype)
    spread = xp.sum(
        xp.astype(chosen, logits.dtype) * xp.expand_dims(grad_weights, axis=-1), axis=-2
    )
    weights = _softmax(xp, logits)
    return weights * (spread - xp.sum(spread * weights, axis=-1, keepdims=True))


@moe_gating_topk_backward.independent
def _(logits: TensorSpec) -> Cuts:
    names = ("grad_weights", "logits", "experts", "grad_logits")
    return [dict.fromkeys(names, dim) for dim in range(logits.ndim - 1)]


@moe_gating_topk_backward.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    k = min(width, 2)
    experts = s.array(_shuffled(s, rows, width)[:, :k], dtype="int32")
    yield s.call(s.tensor(rows, k), s.tensor(rows, width), experts)
    beyond = s.array([[0, 4]], dtype="int64")
    yield s.call(s.tensor(1, 2), s.tensor(1, 4), beyond).fails("experts", in_kernel=True)
    yield s.call(s.tensor(1, 3), s.tensor(1, 8), beyond).fails("grad_weights")
