"""Fused optimiser steps, and the scaling of gradients in mixed precision."""

from __future__ import annotations

import numpy as np

from unified_ops.testing.simulator.declaration import require
from unified_ops.testing.simulator.operators._rules import (
    F3,
    Value,
    are_like,
    composite,
    has_dtype,
    has_shape,
)

LIBRARY = "libopapi_nn.so"


def _are_single(**tensors: Value) -> None:
    for name, tensor in tensors.items():
        require(tensor.numel == 1, f"{name} has shape {tensor.shape}, but must have one element")


@composite(
    "aclnnApplyAdamWV2",
    "T varRef!, T mRef!, T vRef!, T maxGradNormOptionalRef!?, CT grad, CT step, float lr, "
    "float beta1, float beta2, float weightDecay, float eps, bool amsgrad, bool maximize",
)
def adamw(
    x: Value, mean: Value, square: Value, peak: Value, grad: Value, step: Value, *settings: Value
) -> None:
    """`step` is the number of steps already done, so it is 0 in the first call."""
    rate, beta1, beta2, decay, eps, amsgrad, maximize = settings
    grad, count = -grad if maximize else grad, step.item() + 1
    mean[...] = beta1 * mean + (1 - beta1) * grad
    square[...] = beta2 * square + (1 - beta2) * grad * grad
    if amsgrad:
        square = np.maximum(peak, square, out=peak)
    spread = np.sqrt(square / (1 - beta2**count)) + eps
    x[...] = x * (1 - rate * decay) - rate * mean / (1 - beta1**count) / spread


@adamw.limits
def _(
    x: Value, mean: Value, square: Value, peak: Value, grad: Value, step: Value, *settings: Value
) -> None:
    has_dtype(F3, varRef=x, grad=grad, maxGradNormOptionalRef=peak)
    are_like(x, mRef=mean, vRef=square)
    has_shape(x.shape, grad=grad, maxGradNormOptionalRef=peak)
    has_dtype(("int64", "float32"), step=step)
    _are_single(step=step)
    require(peak is not None or not settings[-2], "amsgrad needs maxGradNormOptionalRef")


@composite(
    "aclnnForeachNonFiniteCheckAndUnscale",
    "CL scaledGrads!, CT foundInf!, CT invScale",
    inplace=("scaledGrads", "foundInf"),
)
def unscale(grads: list[Value], found: Value, factor: Value) -> None:
    for grad in grads:
        if not np.isfinite(grad).all():
            found[...] = 1
        grad *= factor.reshape(())


@unscale.limits
def _(grads: list[Value], found: Value, factor: Value) -> None:
    has_dtype("float32", foundInf=found, invScale=factor)
    _are_single(foundInf=found, invScale=factor)
    for grad in grads:
        has_dtype(F3, scaledGrads=grad)


@composite(
    "aclnnAmpUpdateScale",
    "CT currentScale, CT growthTracker, CT foundInf, double growthFactor, double backoffFactor, "
    "int64_t growthInterval, CT updatedScale!, CT updatedGrowthTracker!",
    aliases=True,
)
def update_scale(scale: Value, streak: Value, found: Value, *rest: Value) -> None:
    growth, backoff, interval, new_scale, new_streak = rest
    if found.item():
        new_scale[...], new_streak[...] = scale * backoff, 0
    elif streak.item() + 1 == interval:
        new_scale[...] = np.where(np.isfinite(scale * growth), scale * growth, scale)
        new_streak[...] = 0
    else:
        new_scale[...], new_streak[...] = scale, streak + 1


@update_scale.limits
def _(scale: Value, streak: Value, found: Value, *rest: Value) -> None:
    has_dtype(F3, currentScale=scale, foundInf=found)
    has_dtype("int32", growthTracker=streak)
    _are_single(currentScale=scale, growthTracker=streak, foundInf=found)
    are_like(scale, updatedScale=rest[-2])
    are_like(streak, updatedGrowthTracker=rest[-1])
