"""Sigmoid, ReLU, SiLU, GELU, softmax and SwiGLU, with their gradients."""

from __future__ import annotations

import math

import numpy as np

from unified_ops.testing.simulator.declaration import require
from unified_ops.testing.simulator.descriptor import Descriptor
from unified_ops.testing.simulator.operators._elementwise import elementwise
from unified_ops.testing.simulator.operators._rules import (
    F3,
    FLOATS,
    INDICES,
    NUMBERS,
    Value,
    are_like,
    axis_of,
    broadcast,
    builtin,
    has_dtype,
    has_rank,
    has_shape,
)

LIBRARY = "libopapi_nn.so"

_CUBIC = 0.044715
_ROOT = math.sqrt(2 / math.pi)
_erfc = np.vectorize(math.erfc, otypes=[np.float64])


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _silu_slope(x: np.ndarray) -> np.ndarray:
    s = _sigmoid(x)
    return s * (1 + x * (1 - s))


def _gelu_gate(x: np.ndarray, tanh: bool) -> np.ndarray:
    """What GELU multiplies `x` by."""
    if tanh:
        return _sigmoid(2 * _ROOT * (x + _CUBIC * x**3))
    return _erfc(-x / math.sqrt(2)) / 2


simple = [
    *elementwise("Sigmoid", "CT self", _sigmoid, NUMBERS, gives="float", ref="T selfRef"),
    *elementwise(
        "SigmoidBackward",
        "CT gradOutput, CT output",
        lambda g, y: g * y * (1 - y),
        FLOATS,
        out="T gradInput",
    ),
    *elementwise(
        "Relu",
        "CT self",
        lambda x: np.maximum(x, 0),
        (*F3, "int8", "uint8", *INDICES),
        out="CT out",
        ref="T selfRef",
    ),
    *elementwise(
        "Threshold",
        "CT self, CS threshold, CS value",
        lambda x, threshold, value: np.where(x <= threshold, value, x),
        (*F3, "int8", "uint8", "int16", "int32", "int64"),
    ),
    *elementwise(
        "ThresholdBackward",
        "CT gradOutput, CT self, CS threshold",
        lambda g, x, threshold: np.where(x <= threshold, 0, g),
        (*F3, "int8", "uint8", "int32"),
    ),
]


@builtin("aclnnSilu", "CT self, T out!", empty=True, aliases=True)
def silu(x: Value, out: Value) -> None:
    out[...] = x * _sigmoid(x)


@builtin("aclnnGelu", "CT self, T out!", empty=True)
def gelu(x: Value, out: Value) -> None:
    out[...] = x * _gelu_gate(x, tanh=True)


@silu.limits
@gelu.limits
def _(x: Value, out: Value) -> None:
    has_dtype(F3, self=x)
    are_like(x, out=out)


@builtin("aclnnSiluBackward", "CT gradOutput, CT self, T gradInput!", empty=True)
def silu_backward(grad: Value, x: Value, out: Value) -> None:
    out[...] = grad * _silu_slope(x)


@silu_backward.limits
def _(grad: Value, x: Value, out: Value) -> None:
    has_dtype(F3, self=x)
    are_like(x, gradOutput=grad, gradInput=out)


@builtin("aclnnGeluV2", "CT x, int64_t approximate, T y!", empty=True)
def gelu_v2(x: Value, approximate: int, y: Value) -> None:
    y[...] = x * _gelu_gate(x, tanh=approximate == 1)


@gelu_v2.limits
def _(x: Value, approximate: int, y: Value) -> None:
    has_dtype(F3, x=x)
    are_like(x, y=y)
    require(approximate in (0, 1), f"approximate is {approximate}, but must be 0 or 1")


@builtin(
    "aclnnGeluBackwardV2", "CT gradOutput, CT self, char* approximate, T gradInput!", empty=True
)
def gelu_backward(grad: Value, x: Value, approximate: str, out: Value) -> None:
    x = x.astype(np.float64)  # The square of a large float32 would make 0 * inf.
    gate = _gelu_gate(x, tanh=approximate == "tanh")
    if approximate == "tanh":
        slope = 2 * gate * (1 - gate) * _ROOT * (1 + 3 * _CUBIC * x * x)
    else:
        slope = np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    out[...] = grad * (gate + x * slope)


@gelu_backward.limits
def _check_gelu_backward(grad: Value, x: Value, approximate: str, out: Value) -> None:
    has_dtype(F3, self=x)
    has_dtype(x.dtype, gradOutput=grad, gradInput=out)
    has_shape(broadcast(grad, x), gradInput=out)
    require(approximate in ("none", "tanh"), f"approximate is {approximate!r}, not none or tanh")


@builtin("aclnnGeluBackward", "CT gradOutput, CT self, CT gradInput!", empty=True)
def tanh_gelu_backward(grad: Value, x: Value, out: Value) -> None:
    gelu_backward.maths(grad, x, "tanh", out)


tanh_gelu_backward.limits(lambda grad, x, out: _check_gelu_backward(grad, x, "tanh", out))


@builtin("aclnnLogSoftmax", "CT self, int64_t dim, T out!", empty=True)
def log_softmax(x: Value, dim: int, out: Value) -> None:
    axis = dim if x.ndim else None
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    out[...] = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@builtin("aclnnSoftmax", "CT self, int64_t dim, T out!", empty=True, workspace=1024)
def softmax(x: Value, dim: int, out: Value) -> None:
    axis = dim if x.ndim else None
    weights = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    out[...] = weights / weights.sum(axis, keepdims=True)


@log_softmax.limits
@softmax.limits
def _(x: Value, dim: int, out: Value) -> None:
    has_dtype((*F3, "float64"), self=x)
    are_like(x, out=out)
    axis_of(dim, x)


@builtin("aclnnSoftmaxBackward", "CT gradOutput, CT output, int64_t dim, T out!", empty=True)
def softmax_backward(grad: Value, y: Value, dim: int, out: Value) -> None:
    out[...] = y * (grad - np.sum(grad * y, dim if y.ndim else None, keepdims=True))


@builtin("aclnnLogSoftmaxBackward", "CT gradOutput, CT output, int64_t dim, T out!", empty=True)
def log_softmax_backward(grad: Value, y: Value, dim: int, out: Value) -> None:
    out[...] = grad - np.exp(y) * np.sum(grad, dim if y.ndim else None, keepdims=True)


@log_softmax_backward.limits
@softmax_backward.limits
def _(grad: Value, y: Value, dim: int, out: Value) -> None:
    has_dtype(F3, output=y)
    are_like(y, gradOutput=grad, out=out)
    axis_of(dim, y)


def _halved(x: Descriptor, dim: int) -> tuple[int, ...]:
    has_dtype(F3, x=x)
    has_rank(1, 8, x=x)
    axis = axis_of(dim, x)
    require(x.shape[axis] % 2 == 0, f"x has the odd size {x.shape[axis]} along dim {dim}")
    return (*x.shape[:axis], x.shape[axis] // 2, *x.shape[axis + 1 :])


@builtin("aclnnSwiGlu", "CT x, int64_t dim, CT out!", generated=True, dense=("x",), empty=True)
def swiglu(x: Value, dim: int, out: Value) -> None:
    gate, up = np.split(x, 2, dim)
    out[...] = gate * _sigmoid(gate) * up


@swiglu.limits
def _(x: Value, dim: int, out: Value) -> None:
    has_shape(_halved(x, dim), out=out)
    has_dtype(x.dtype, out=out)


@builtin(
    "aclnnSwiGluGrad", "CT yGrad, CT x, int64_t dim, CT out!", generated=True, dense=("yGrad", "x")
)
def swiglu_grad(grad: Value, x: Value, dim: int, out: Value) -> None:
    gate, up = np.split(x, 2, dim)
    out[...] = np.concatenate([grad * up * _silu_slope(gate), grad * gate * _sigmoid(gate)], dim)


@swiglu_grad.limits
def _(grad: Value, x: Value, dim: int, out: Value) -> None:
    has_shape(_halved(x, dim), yGrad=grad)
    has_dtype(x.dtype, yGrad=grad)
    are_like(x, out=out)
