"""Cross-entropy, the negative log likelihood and the squared error, with their gradients."""

from __future__ import annotations

import numpy as np

from unified_ops.testing.simulator.declaration import require
from unified_ops.testing.simulator.operators._rules import (
    F3,
    INDICES,
    Value,
    are_like,
    broadcast,
    builtin,
    composite,
    has_dtype,
    has_rank,
    has_shape,
)

LIBRARY = "libopapi_nn.so"

_NONE, _MEAN, _SUM = range(3)
_TARGETS = "CT target, CT weight, int64_t reduction, int64_t ignoreIndex"


def _check_reduced(reduction: int, shape: tuple[int, ...], **losses: Value) -> None:
    require(reduction in (_NONE, _MEAN, _SUM), f"reduction is {reduction}, but must be 0, 1 or 2")
    if reduction == _NONE and shape:
        has_shape(shape, **losses)
    else:
        for name, loss in losses.items():
            require(loss.numel == 1, f"{name} has shape {loss.shape}, but must have one element")


def _picks(target: Value, weight: Value, ignored: int) -> tuple[tuple[Value, Value], Value]:
    """The place and the weight of each row's target."""
    kept = target.ravel() != ignored
    classes = np.where(kept, target.ravel(), 0)
    require(((classes >= 0) & (classes < len(weight))).all(), "a target is out of range")
    return (np.arange(len(classes)), classes), weight[classes] * kept


def _check_likelihood(x: Value, target: Value, weight: Value) -> None:
    has_dtype(F3, self=x)
    has_rank(1, 2, self=x)
    has_dtype((*INDICES, "uint8"), target=target)
    has_dtype(x.dtype, weight=weight)
    has_shape(x.shape[-1:], weight=weight)
    if x.ndim == 2:
        has_shape(x.shape[:1], target=target)


@composite("aclnnNLLLoss", f"CT self, {_TARGETS}, T out!, T totalWeightOut!")
def nll_loss(
    x: Value, target: Value, weight: Value, reduction: int, ignored: int, out: Value, total: Value
) -> None:
    places, weights = _picks(target, weight, ignored)
    losses = np.where(weights == 0, 0, -np.atleast_2d(x)[places] * weights)
    total[...] = weights.sum()
    if reduction == _NONE:
        out[...] = losses.reshape(out.shape)
    else:
        out[...] = losses.sum() / (weights.sum() if reduction == _MEAN else 1)


@nll_loss.limits
def _(
    x: Value, target: Value, weight: Value, reduction: int, ignored: int, out: Value, total: Value
) -> None:
    _check_likelihood(x, target, weight)
    _check_reduced(reduction, x.shape[:-1], out=out)


@composite("aclnnNLLLossBackward", f"CT gradOutput, CT self, {_TARGETS}, CT totalWeight, T out!")
def nll_loss_backward(
    grad: Value,
    x: Value,
    target: Value,
    weight: Value,
    reduction: int,
    ignored: int,
    total: Value,
    out: Value,
) -> None:
    places, weights = _picks(target, weight, ignored)
    slopes = -grad.ravel() * weights / (total.ravel() if reduction == _MEAN else 1)
    out[...] = 0
    np.atleast_2d(out)[places] = np.where(weights == 0, 0, slopes)


@nll_loss_backward.limits
def _(grad: Value, x: Value, target: Value, weight: Value, reduction: int, *rest: Value) -> None:
    _check_likelihood(x, target, weight)
    _check_reduced(reduction, x.shape[:-1], gradOutput=grad)
    are_like(x, out=rest[-1])


_OPTIONS = (
    "char* reductionOptional?, int64_t ignoreIndex, double labelSmoothing, "
    "double lseSquareScaleForZloss"
)


def _check_cross_entropy(x: Value, target: Value, weight: Value, reduction: str | None) -> None:
    has_dtype(F3, input=x)
    has_rank(2, 2, input=x)
    require(x.shape[0] <= 200_000, f"input has {x.shape[0]} rows, but may have at most 200000")
    has_dtype("int64", target=target)
    has_shape(x.shape[:1], target=target)
    has_dtype("float32", weightOptional=weight)
    has_shape(x.shape[1:], weightOptional=weight)
    require(reduction in (None, "none", "mean", "sum"), f"there is no reduction {reduction!r}")


def _class_weights(x: Value, target: Value, weight: Value) -> Value:
    """`weight`, or ones. The kernel reads the weight of a target even if it is ignored."""
    if weight is None:
        return np.ones(x.shape[1], np.float32)
    is_inside = (target >= 0) & (target < len(weight))
    require(is_inside.all(), "a target would make the kernel read outside weightOptional")
    return weight


@builtin(
    "aclnnCrossEntropyLoss",
    f"CT input, CT target, CT weightOptional?, {_OPTIONS}, bool returnZloss, "
    "CT lossOut!, CT logProbOut!, CT zlossOut!, CT lseForZlossOut!",
    generated=True,
    empty=("zlossOut", "lseForZlossOut"),
)
def cross_entropy(
    x: Value,
    target: Value,
    weight: Value,
    reduction: str | None,
    ignored: int,
    smoothing: float,
    z_scale: float,
    returns_z: bool,
    loss: Value,
    log_shares: Value,
    *z_results: Value,
) -> None:
    """The options for z-loss do nothing, as in CANN."""
    weight = _class_weights(x, target, weight)
    places, weights = _picks(target, weight, ignored)
    peaks = x.max(1, keepdims=True)
    # The kernel rounds the log-sum-exp before it subtracts it.
    logs = x - (np.log(np.exp(x - peaks).sum(1, keepdims=True)) + peaks)
    losses = -(1 - smoothing) * logs[places] * weights
    if smoothing:
        losses -= smoothing * (logs * weight).mean(1)
    losses = np.where(target == ignored, 0, losses)
    log_shares[...] = logs
    if reduction == "none":
        loss[...] = losses
    else:
        loss[...] = losses.sum() / (1 if reduction == "sum" else weights.sum())


@cross_entropy.limits
def _(x: Value, target: Value, weight: Value, reduction: str | None, *rest: Value) -> None:
    _, smoothing, _, _, loss, log_shares, z_loss, z_lse = rest
    _check_cross_entropy(x, target, weight, reduction)
    require(0 <= smoothing <= 1, f"labelSmoothing is {smoothing}, but must be from 0 to 1")
    has_dtype(x.dtype, lossOut=loss, zlossOut=z_loss, lseForZlossOut=z_lse)
    has_shape(x.shape[:1] if reduction == "none" else (1,), lossOut=loss)
    are_like(x, logProbOut=log_shares)


@builtin(
    "aclnnCrossEntropyLossGrad",
    "CT gradLoss, CT logProb, CT target, CT weightOptional?, CT gradZlossOptional?, "
    f"CT lseForZlossOptional?, {_OPTIONS}, CT out!",
    generated=True,
    empty=("gradZlossOptional", "lseForZlossOptional"),
)
def cross_entropy_grad(
    grad: Value, log_shares: Value, target: Value, weight: Value, *rest: Value
) -> None:
    _, _, reduction, ignored, _, _, out = rest
    places, weights = _picks(target, _class_weights(log_shares, target, weight), ignored)
    scales = grad * weights / (1 if reduction in ("none", "sum") else weights.sum())
    slopes = np.exp(log_shares)
    slopes[places] -= 1
    out[...] = slopes * scales[:, None]


@cross_entropy_grad.limits
def _(grad: Value, log_shares: Value, target: Value, weight: Value, *rest: Value) -> None:
    _, _, reduction, _, smoothing, _, out = rest
    _check_cross_entropy(log_shares, target, weight, reduction)
    require(smoothing == 0, f"labelSmoothing is {smoothing}, but must be 0")
    has_dtype(log_shares.dtype, gradLoss=grad)
    _check_reduced(_NONE if reduction == "none" else _SUM, target.shape, gradLoss=grad)
    are_like(log_shares, out=out)


@composite("aclnnMseLoss", "CT self, CT target, int64_t reduction, T out!")
def squared_error(x: Value, target: Value, reduction: int, out: Value) -> None:
    squares = np.square(x - target)
    count = squares.size if reduction == _MEAN else 1
    out[...] = squares if reduction == _NONE else squares.sum() / count


@squared_error.limits
def _(x: Value, target: Value, reduction: int, out: Value) -> None:
    has_dtype(F3, self=x, target=target, out=out)
    _check_reduced(reduction, broadcast(x, target), out=out)


@composite("aclnnMseLossBackward", "CT gradOutput, CT self, CT target, int64_t reduction, T out!")
def squared_error_backward(
    grad: Value, x: Value, target: Value, reduction: int, out: Value
) -> None:
    out[...] = 2 * grad * (x - target) / (x.size if reduction == _MEAN else 1)


@squared_error_backward.limits
def _(grad: Value, x: Value, target: Value, reduction: int, out: Value) -> None:
    has_dtype(F3, gradOutput=grad, self=x, target=target, out=out)
    has_shape(broadcast(grad, x, target), out=out)
