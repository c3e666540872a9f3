"""An activation of one tensor, multiplied by another: the middle of a gated feed-forward layer."""

import unified_ops as uo
from unified_ops.typing import (
    Array,
    Calls,
    Gradients,
    Namespace,
    Operand,
    Parameters,
    Sampler,
    Samples,
    TensorSpec,
)

from .._ascend import ACLNN_FLOATS, with_a_dimension
from .._checks import check_alike
from ._gelu import gelu_slope, gelu_value
from ._logistic import logistic, silu_slope

# The `approximate` argument of gelu for each of its two forms.
_GELUS = {"gelu": "none", "gelu_tanh": "tanh"}
_ACTIVATIONS = ("silu", *_GELUS)


def _check_activation(activation: str) -> None:
    uo.check(
        activation in _ACTIVATIONS,
        f"'activation' is {activation!r}, but must be 'silu', 'gelu' or 'gelu_tanh'.",
    )


def _activated(xp: Namespace, gate: Array, activation: str) -> Array:
    if activation == "silu":
        return gate * logistic(xp, gate)
    return gelu_value(xp, gate, _GELUS[activation])


def _activation_call(gate: Operand, activation: str, out: Operand) -> tuple[str, Parameters]:
    if activation == "silu":
        return "aclnnSilu", (gate, out)
    return "aclnnGeluV2", (gate, int(activation == "gelu_tanh"), out)


def _forward_calls(gate: Operand, up: Operand, activation: str, out: Operand) -> Calls:
    yield _activation_call(gate, activation, out)
    yield "aclnnInplaceMul", (out, up)


@uo.op(
    'gated_activation(Tensor gate, Tensor up, str activation="silu") -> Tensor',
    cpu=uo.Prebuilt("gated_activation"),
    ascend=uo.Aclnn.sequence(
        ("aclnnSilu", "aclnnGeluV2", "aclnnInplaceMul"), _forward_calls, dtypes=ACLNN_FLOATS
    ),
    elementwise=True,
)
def gated_activation(gate: TensorSpec, up: TensorSpec, activation: str) -> TensorSpec:
    """Apply an activation to `gate`, and multiply the result by `up`.

    Formula:
        out = activation(gate) * up

    The backward saves only `gate` and `up`, and computes the activation again. If the two are
    halves of one tensor and the activation is `"silu"`, `swiglu` does the same.

    Args:
        gate: Any shape, floating-point.
        up: The shape and dtype of `gate`.
        activation: `"silu"`, `"gelu"` for the exact GELU, or `"gelu_tanh"` for its approximation.

    Returns:
        The shape and dtype of `gate`.

    Example:
        >>> gate, up = np.array([0, 1, 20], np.float32), np.array([5, 2, -3], np.float32)
        >>> uo.numpy.gated_activation(gate, up)
        array([  0.    ,   1.4621, -60.    ], dtype=float32)
    """
    check_alike(gate=gate, up=up)
    _check_activation(activation)
    return gate


@gated_activation.reference
def _(xp: Namespace, gate: Array, up: Array, activation: str) -> Array:
    return _activated(xp, gate, activation) * up


@gated_activation.backward
def _(xp: Namespace, grad_out: Array, gate: Array, up: Array, activation: str) -> Gradients:
    grad_gate, grad_up = xp.ops.gated_activation_backward(grad_out, gate, up, activation)
    return grad_gate, grad_up


@gated_activation.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    for activation in _ACTIVATIONS:
        yield s.call(s.tensor(rows, width), s.tensor(rows, width), activation)
        yield s.call(s.array([-200, -6, -2.7, 0, 2.7, 200]), s.tensor(6), activation)
    yield s.call(s.tensor(), s.tensor())
    yield s.call(s.tensor(2), s.tensor(2), "relu").fails("activation")
    yield s.call(s.tensor(3, 8), s.tensor(3, 4)).fails("up")
    yield s.call(s.tensor(2, dtype="int32"), s.tensor(2, dtype="int32")).fails("gate")


def _backward_calls(
    grad_out: Operand,
    gate: Operand,
    up: Operand,
    activation: str,
    grad_gate: Operand,
    grad_up: Operand,
) -> Calls:
    # `grad_up` first holds the gradient of the activation's result, so no scratch is needed.
    yield "aclnnMul", (grad_out, up, grad_up)
    if activation == "silu":
        yield "aclnnSiluBackward", tuple(map(with_a_dimension, (grad_up, gate, grad_gate)))
    else:
        yield "aclnnGeluBackwardV2", (grad_up, gate, _GELUS[activation], grad_gate)
    yield _activation_call(gate, activation, grad_up)
    yield "aclnnInplaceMul", (grad_up, grad_out)


@uo.op(
    "gated_activation_backward(Tensor grad_out, Tensor gate, Tensor up, str activation) "
    "-> (Tensor grad_gate, Tensor grad_up)",
    cpu=uo.Prebuilt("gated_activation_backward"),
    ascend=uo.Aclnn.sequence(
        (
            *("aclnnSiluBackward", "aclnnGeluBackwardV2"),
            *("aclnnSilu", "aclnnGeluV2", "aclnnMul", "aclnnInplaceMul"),
        ),
        _backward_calls,
        dtypes=ACLNN_FLOATS,
    ),
    elementwise=True,
    private=True,
)
def gated_activation_backward(
    grad_out: TensorSpec, gate: TensorSpec, up: TensorSpec, activation: str
) -> tuple[TensorSpec, TensorSpec]:
    """The gradients of `gated_activation`."""
    check_alike(gate=gate, up=up, grad_out=grad_out)
    _check_activation(activation)
    return gate, up


@gated_activation_backward.reference
def _(xp: Namespace, grad_out: Array, gate: Array, up: Array, activation: str) -> tuple[Array, ...]:
    is_silu = activation == "silu"
    slope = silu_slope(xp, gate) if is_silu else gelu_slope(xp, gate, _GELUS[activation])
    return grad_out * up * slope, grad_out * _activated(xp, gate, activation)
