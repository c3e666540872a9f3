"""The negative log likelihood and the squared error, with their gradients."""

from __future__ import annotations

import numpy as np

from unified_ops.testing.simulator.declaration import require
from unified_ops.testing.simulator.operators._rules import (
    F3,
    INDICES,
    Value,
    are_like,
    broadcast,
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
