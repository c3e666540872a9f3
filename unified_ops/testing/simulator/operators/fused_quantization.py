"""A norm or a gated unit, and the dynamic quantisation of its result."""

from __future__ import annotations

import numpy as np

from unified_ops.testing.simulator.declaration import require
from unified_ops.testing.simulator.operators import norms
from unified_ops.testing.simulator.operators._rules import (
    Value,
    are_like,
    builtin,
    has_dtype,
    has_rank,
    has_shape,
)

LIBRARY = "libopapi_nn.so"


def _check_results(x: Value, width: int, y: Value, scale: Value) -> None:
    has_dtype(("float16", "bfloat16"), x=x)
    has_rank(2, 8, x=x)
    has_dtype("int8", yOut=y)
    has_shape((*x.shape[:-1], width), yOut=y)
    has_dtype("float32", scaleOut=scale)
    has_shape(x.shape[:-1], scaleOut=scale)


def _norm(x: Value, residual: Value, gamma: Value, smooth: Value, *rest: Value) -> None:
    second_smooth, eps, y, second_y, total, scale, second_scale = rest
    total[...] = added = x + residual
    normalized = added / np.sqrt(np.mean(added**2, -1, keepdims=True) + np.float32(eps)) * gamma
    norms.dynamic_quant.maths(normalized, smooth, y, scale)
    if second_smooth is not None:
        norms.dynamic_quant.maths(normalized, second_smooth, second_y, second_scale)


def _check_norm(x: Value, residual: Value, gamma: Value, smooth: Value, *rest: Value) -> None:
    second_smooth, _, y, second_y, total, scale, second_scale = rest
    _check_results(x, x.shape[-1], y, scale)
    are_like(x, x2=residual, xOut=total)
    factors = {"gamma": gamma, "smoothScale1": smooth, "smoothScale2": second_smooth}
    has_dtype(x.dtype, **factors)
    has_shape(x.shape[-1:], **factors)
    has_dtype("int8", y2Out=second_y)
    has_dtype("float32", scale2Out=second_scale)
    if second_smooth is None:
        require(second_y.numel == second_scale.numel == 1, "unused results must have one element")
    else:
        require(smooth is not None, "smoothScale2Optional needs smoothScale1Optional")
        _check_results(x, x.shape[-1], second_y, second_scale)


_NORM_INPUTS = "CT x1, CT x2, CT gamma, CT smoothScale1Optional?, CT smoothScale2Optional?"
_NORM_RESULTS = "CT y1Out!, CT y2Out!, CT xOut!, CT scale1Out!, CT scale2Out!"
norm = builtin(
    "aclnnAddRmsNormDynamicQuant",
    f"{_NORM_INPUTS}, double epsilon, {_NORM_RESULTS}",
    generated=True,
    dense=("x1", "x2", "gamma", "smoothScale1Optional", "smoothScale2Optional"),
)(_norm)
norm.limits(_check_norm)


@builtin(
    "aclnnAddRmsNormDynamicQuantV2",
    f"{_NORM_INPUTS}, CT betaOptional?, double epsilon, const aclBoolArray* outputMask?, "
    f"{_NORM_RESULTS}",
    generated=True,
)
def norm_v2(*values: Value) -> None:
    _norm(*values[:5], values[6], *values[8:])


@norm_v2.limits
def _(*values: Value) -> None:
    require(values[5] is None and values[7] is None, "beta and outputMask are not simulated")
    _check_norm(*values[:5], values[6], *values[8:])


@builtin(
    "aclnnDequantSwigluQuant",
    "CT x, CT weightScaleOptional?, CT activationScaleOptional?, CT biasOptional?, "
    "CT quantScaleOptional?, CT quantOffsetOptional?, CT groupIndexOptional?, bool activateLeft, "
    "char* quantModeOptional?, CT yOut!, CT scaleOut!",
    generated=True,
    dense=("x", "quantScaleOptional"),
)
def swiglu(x: Value, *rest: Value) -> None:
    *_, smooth, _, _, activates_left, _, y, scale = rest
    gate, up = np.split(x, 2, -1)[:: 1 if activates_left else -1]
    norms.dynamic_quant.maths(gate / (1 + np.exp(-gate)) * up, smooth, y, scale)


@swiglu.limits
def _(x: Value, *rest: Value) -> None:
    *dequantizing, smooth, offset, groups, _, mode, y, scale = rest
    require(
        mode == "dynamic" and all(each is None for each in (*dequantizing, offset, groups)),
        "only the dynamic quantisation of half-precision rows is simulated",
    )
    width = x.shape[-1] // 2
    _check_results(x, width, y, scale)
    require(x.shape[-1] % 128 == 0 and width <= 10496, f"x has rows of {x.shape[-1]}")
    has_dtype("float32", quantScaleOptional=smooth)
    has_shape((width,), quantScaleOptional=smooth)
