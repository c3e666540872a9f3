"""What the ops that choose experts share: their checks, their weights and their gradient."""

from collections.abc import Generator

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
    TensorSpec,
)

from .._ascend import cast, deliver, stand_in
from .._checks import check_floating, check_same_dtype
from .._layout import check_indices, check_shape
from ..activations._logistic import logistic

# Added to the sum of the chosen scores, which may all have underflowed.
LEAST_SUM = 1e-20
# What `gradient_calls` needs for a plain softmax.
SOFTMAX_GRADIENT = (
    "aclnnSoftmaxBackward",
    "aclnnSoftmax",
    "aclnnScatterAdd",
    "aclnnInplaceFillScalar",
    "aclnnCast",
)


def _check_logits(logits: TensorSpec) -> None:
    check_floating(logits=logits)
    uo.check(logits.ndim >= 1, "'logits' has shape (), but must be [..., experts].")


def choices_of(logits: TensorSpec, k: int) -> tuple[TensorSpec, TensorSpec]:
    """Check `logits` and `k`, and describe the weights and the experts."""
    _check_logits(logits)
    message = f"'k' is {k}, but must be from 1 to {logits.shape[-1]}, the number of experts."
    uo.check(k >= 1, message)
    uo.check(logits.shape[-1] >= k, message)
    shape = (*logits.shape[:-1], k)
    return TensorSpec(shape, logits.dtype), TensorSpec(shape, "int32")


def check_gradient(grad_weights: TensorSpec, logits: TensorSpec, experts: TensorSpec) -> None:
    _check_logits(logits)
    check_same_dtype(logits=logits, grad_weights=grad_weights)
    check_indices(experts=experts)
    uo.check(experts.ndim >= 1, "'experts' has shape (), but must be [..., k].")
    shape = (*logits.shape[:-1], experts.shape[-1])
    check_shape("experts", experts, shape, "with a row for each row of 'logits'")
    check_shape("grad_weights", grad_weights, shape, "like 'experts'")
    uo.check(logits.shape[-1] >= 1, f"'logits' has shape {logits.shape}, with no expert to choose.")


def cuts_between_tokens(logits: TensorSpec, *names: str) -> Cuts:
    return [dict.fromkeys(("logits", "experts", *names), dim) for dim in range(logits.ndim - 1)]


def scores_of(xp: Namespace, logits: Array, scoring: str = "softmax") -> Array:
    if scoring == "sigmoid":
        return logistic(xp, logits)
    odds = xp.exp(logits - xp.max(logits, axis=-1, keepdims=True))
    return odds / xp.sum(odds, axis=-1, keepdims=True)


def gradient_of_logits(
    xp: Namespace, grad_scores: Array, logits: Array, experts: Array, scoring: str = "softmax"
) -> Array:
    """Compute the gradient of the logits from the gradient of the chosen experts' scores."""
    chosen = xp.expand_dims(experts, axis=-1) == xp.arange(logits.shape[-1], dtype=experts.dtype)
    spread = xp.sum(xp.astype(chosen, logits.dtype) * xp.expand_dims(grad_scores, axis=-1), axis=-2)
    scores = scores_of(xp, logits, scoring)
    if scoring == "sigmoid":
        return spread * scores * logistic(xp, -logits)
    return scores * (spread - xp.sum(spread * scores, axis=-1, keepdims=True))


def _sum_of_rows(x: Operand) -> Generator[tuple[str, Parameters], None, Operand]:
    total = uo.Aclnn.scratch((*x.shape[:-1], 1), x.dtype)
    yield "aclnnReduceSum", (x, [x.ndim - 1], True, total.dtype, total)
    return total


def divisor_of(chosen: Operand) -> Generator[tuple[str, Parameters], None, Operand]:
    """Yield the calls that sum each row of `chosen`. Return the sums, which renormalize it."""
    total = yield from _sum_of_rows(chosen)
    yield "aclnnInplaceAdds", (total, uo.Aclnn.scalar(LEAST_SUM), uo.Aclnn.scalar(1))
    return total


def scale_in_place(x: Operand, scale: float) -> Calls:
    if scale != 1:
        yield "aclnnInplaceMuls", (x, uo.Aclnn.scalar(scale))


def gradient_calls(
    grad_weights: Operand,
    logits: Operand,
    experts: Operand,
    grad_logits: Operand,
    scoring: str,
    renormalize: bool,
    scale: float,
) -> Calls:
    """Yield the calls that compute `grad_logits`, since ACLNN has no single function for it.

    The steps run in float32, so that the result is rounded only once.
    """
    zeros, spread, scores = (uo.Aclnn.scratch(logits.shape, "float32") for _ in range(3))
    grad = yield from cast(grad_weights, "float32")
    logits = yield from cast(logits, "float32")
    last, gradient = logits.ndim - 1, stand_in(grad_logits, "float32")
    function, dim = ("aclnnSigmoid", ()) if scoring == "sigmoid" else ("aclnnSoftmax", (last,))
    yield function, (logits, *dim, scores)
    if renormalize:
        chosen, centred = (uo.Aclnn.scratch(experts.shape, "float32") for _ in range(2))
        yield "aclnnGather", (scores, last, experts, chosen)
        divisor = yield from divisor_of(chosen)
        yield "aclnnInplaceMul", (chosen, grad)
        mean = yield from _sum_of_rows(chosen)
        yield "aclnnInplaceDiv", (mean, divisor)
        yield "aclnnSub", (grad, mean, uo.Aclnn.scalar(1), centred)
        yield "aclnnInplaceDiv", (centred, divisor)
        grad = centred
    yield "aclnnInplaceFillScalar", (zeros, uo.Aclnn.scalar(0.0))
    yield "aclnnScatterAdd", (zeros, last, experts, grad, spread)
    yield f"{function}Backward", (spread, scores, *dim, gradient)
    yield from scale_in_place(gradient, scale)
    yield from deliver(gradient, grad_logits)


def shuffled(s: Sampler, *shape: int) -> np.ndarray:
    """Rows that each hold 0 to shape[-1] - 1 in a random order."""
    return s.rng.random(shape).argsort(axis=-1)
