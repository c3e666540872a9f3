"""RMS and layer normalisation with their gradients, and dynamic quantisation."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from unified_ops.testing.simulator import encodings
from unified_ops.testing.simulator.calls import NULL_ARGUMENT
from unified_ops.testing.simulator.declaration import RefusalError, require
from unified_ops.testing.simulator.descriptor import Descriptor
from unified_ops.testing.simulator.operators._rules import (
    F3,
    Value,
    are_like,
    builtin,
    has_dtype,
    has_rank,
    has_shape,
)

LIBRARY = "libopapi_nn.so"
_WORKSPACE = 16 << 20


def _statistics_shape(x: Descriptor, trailing: Sequence[int]) -> tuple[int, ...]:
    has_dtype(F3, x=x)
    rank = len(trailing)
    require(
        rank > 0 and x.shape[-rank:] == tuple(trailing),
        f"the normalised shape {tuple(trailing)} is not the end of the input's {x.shape}",
    )
    return x.shape[:-rank] + (1,) * rank


def _row_mean(x: np.ndarray, rank: int) -> np.ndarray:
    axes = tuple(range(-rank, 0))
    return x.sum(axes, keepdims=True) / np.float32(np.prod(x.shape[-rank:]))


def _over_rows(x: np.ndarray, rank: int) -> np.ndarray:
    return x.sum(tuple(range(x.ndim - rank)))


@builtin("aclnnRmsNorm", "CT x, CT gamma, double epsilon, CT yOut!, CT rstdOut!", generated=True)
def rms_norm(x: Value, gamma: Value, epsilon: float, y: Value, rstd: Value) -> None:
    rstd[...] = 1 / np.sqrt(_row_mean(x * x, gamma.ndim) + np.float32(epsilon))
    y[...] = x * rstd * gamma


@rms_norm.limits
def _check_rms_norm(x: Value, gamma: Value, epsilon: float, y: Value, rstd: Value) -> None:
    has_shape(_statistics_shape(x, gamma.shape), rstdOut=rstd)
    has_dtype((x.dtype, "float32"), gamma=gamma)
    has_dtype("float32", rstdOut=rstd)
    are_like(x, yOut=y)


@builtin(
    "aclnnRmsNormGrad", "CT dy, CT x, CT rstd, CT gamma, CT dxOut!, CT dgammaOut!", generated=True
)
def rms_norm_grad(dy: Value, x: Value, rstd: Value, gamma: Value, dx: Value, dgamma: Value) -> None:
    rstd = rstd.reshape(x.shape[: -gamma.ndim] + (1,) * gamma.ndim)
    n, h = x * rstd, dy * gamma
    dx[...] = rstd * (h - n * _row_mean(h * n, gamma.ndim))
    dgamma[...] = _over_rows(dy * n, gamma.ndim)


@rms_norm_grad.limits
def _(dy: Value, x: Value, rstd: Value, gamma: Value, dx: Value, dgamma: Value) -> None:
    statistics = _statistics_shape(x, gamma.shape)
    has_rank(2, 8, x=x)
    if rstd.shape != x.shape[: -gamma.ndim]:
        has_shape(statistics, rstd=rstd)
    has_dtype((x.dtype, "float32"), gamma=gamma)
    has_dtype("float32", rstd=rstd, dgammaOut=dgamma)
    are_like(x, dy=dy, dxOut=dx)
    has_shape(gamma.shape, dgammaOut=dgamma)


@builtin(
    "aclnnAddRmsNorm",
    "CT x1, CT x2, CT gamma, double epsilon, CT yOut!, CT rstdOut!, CT xOut!",
    generated=True,
)
def add_rms_norm(
    x1: Value, x2: Value, gamma: Value, epsilon: float, y: Value, rstd: Value, total: Value
) -> None:
    total[...] = x1 + x2
    rms_norm.maths(total, gamma, epsilon, y, rstd)


@add_rms_norm.limits
def _(
    x1: Value, x2: Value, gamma: Value, epsilon: float, y: Value, rstd: Value, total: Value
) -> None:
    _check_rms_norm(x1, gamma, epsilon, y, rstd)
    has_dtype(x1.dtype, gamma=gamma)
    are_like(x1, x2=x2, xOut=total)


def _check_affine(x: Descriptor, shape: list[int], weight: Value, bias: Value) -> None:
    has_dtype((x.dtype, "float32"), weightOptional=weight, biasOptional=bias)
    has_shape(shape, weightOptional=weight, biasOptional=bias)
    if weight is not None:
        has_dtype(weight.dtype, biasOptional=bias)


@builtin(
    "aclnnLayerNorm",
    "CT input, const aclIntArray* normalizedShape, CT weightOptional?, CT biasOptional?, "
    "double eps, T out!, T meanOutOptional!?, T rstdOutOptional!?",
    empty=True,
    workspace=_WORKSPACE,
)
def layer_norm(
    x: Value, shape: list[int], weight: Value, bias: Value, eps: float, *outputs: Value
) -> None:
    mean = _row_mean(x, len(shape))
    rstd = 1 / np.sqrt(_row_mean((x - mean) ** 2, len(shape)) + np.float32(eps))
    y = (x - mean) * rstd * (1 if weight is None else weight) + (0 if bias is None else bias)
    for output, value in zip(outputs, (y, mean, rstd), strict=True):
        if output is not None:
            output[...] = value


# What torch_npu calls in its compatible mode. It differs only in how it sums.
fast_layer_norm = dataclasses.replace(layer_norm, name="aclnnFastLayerNorm")


@layer_norm.limits
@fast_layer_norm.limits
def _(x: Value, shape: list[int], weight: Value, bias: Value, eps: float, *outputs: Value) -> None:
    out, mean, rstd = outputs
    has_shape(_statistics_shape(x, shape), meanOutOptional=mean, rstdOutOptional=rstd)
    has_dtype(F3, meanOutOptional=mean, rstdOutOptional=rstd)
    _check_affine(x, shape, weight, bias)
    are_like(x, out=out)


@builtin(
    "aclnnLayerNormBackward",
    "CT gradOut, CT input, const aclIntArray* normalizedShape, CT mean, CT rstd, "
    "CT weightOptional?, CT biasOptional?, const aclBoolArray* outputMask, "
    "T gradInputOut!?, T gradWeightOut!?, T gradBiasOut!?",
    workspace=_WORKSPACE,
)
def layer_norm_backward(
    grad: Value, x: Value, shape: list[int], mean: Value, rstd: Value, *rest: Value
) -> None:
    weight, _, mask, *outputs = rest
    rank = len(shape)
    n, h = (x - mean) * rstd, grad if weight is None else grad * weight
    dx = rstd * (h - _row_mean(h, rank) - n * _row_mean(h * n, rank))
    values = dx, _over_rows(grad * n, rank), _over_rows(grad, rank)
    for wanted, output, value in zip(mask, outputs, values, strict=True):
        if wanted:
            output[...] = value


@layer_norm_backward.limits
def _(grad: Value, x: Value, shape: list[int], mean: Value, rstd: Value, *rest: Value) -> None:
    weight, bias, mask, dx, dw, db = rest
    require(len(mask) == 3, f"outputMask has {len(mask)} entries, but must have 3")
    if any(wanted and output is None for wanted, output in zip(mask, (dx, dw, db), strict=True)):
        raise RefusalError(f"an output is null, though outputMask is {mask}", NULL_ARGUMENT)
    has_shape(_statistics_shape(x, shape), mean=mean, rstd=rstd)
    _check_affine(x, shape, weight, bias)
    are_like(x, gradOut=grad, gradInputOut=dx)
    has_dtype(F3, mean=mean, rstd=rstd, gradWeightOut=dw, gradBiasOut=db)
    has_shape(shape, gradWeightOut=dw, gradBiasOut=db)


@builtin(
    "aclnnDynamicQuant",
    "CT x, CT smoothScalesOptional?, CT yOut!, CT scaleOut!",
    workspace=_WORKSPACE,
)
def dynamic_quant(x: Value, smooth: Value, y: Value, scale: Value) -> None:
    v = x if smooth is None else x * smooth
    largest = np.abs(v).max(-1)
    scale[...] = largest / np.float32(127)
    # A row of zeros makes 0 * inf, and the device casts NaN to 0.
    y[...] = np.rint(np.nan_to_num(v * (np.float32(127) / largest)[..., None]).clip(-128, 127))


@dynamic_quant.limits
def _check_dynamic_quant(x: Value, smooth: Value, y: Value, scale: Value) -> None:
    has_dtype(("float16", "bfloat16"), x=x)
    has_rank(2, 8, x=x)
    has_dtype(x.dtype, smoothScalesOptional=smooth)
    has_shape(x.shape[-1:], smoothScalesOptional=smooth)
    has_dtype("int8", yOut=y)
    has_shape(x.shape, yOut=y)
    has_dtype("float32", scaleOut=scale)
    has_shape(x.shape[:-1], scaleOut=scale)


@builtin(
    "aclnnDynamicQuantV2",
    "CT x, CT smoothScalesOptional?, CT groupIndexOptional?, int64_t dstType, CT yOut!, "
    "CT scaleOut!, CT offsetOut!?",
    workspace=_WORKSPACE,
)
def dynamic_quant_v2(x: Value, smooth: Value, groups: Value, dtype: int, *outputs: Value) -> None:
    dynamic_quant.maths(x, smooth, *outputs[:2])


@dynamic_quant_v2.limits
def _(x: Value, smooth: Value, groups: Value, dtype: int, *outputs: Value) -> None:
    y, scale, offset = outputs
    require(groups is None and offset is None, "groups and offsets are not simulated")
    require(
        encodings.ACL_DTYPES.get(dtype) == y.dtype, f"dstType is {dtype}, but yOut is {y.dtype}"
    )
    _check_dynamic_quant(x, smooth, y, scale)
