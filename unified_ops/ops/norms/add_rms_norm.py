"""A residual connection and the normalization that follows it, in one pass."""

import unified_ops as uo
from unified_ops.typing import (
    Array,
    Calls,
    Cuts,
    GeNode,
    Gradients,
    Namespace,
    Operand,
    Sampler,
    Samples,
    TensorSpec,
)

from .._ascend import ACLNN_FLOATS, a2_or_later
from .._checks import check_alike
from ._normalization import check_parameter, rms_normalized, row_cuts, statistic_of


def _aclnn_calls(
    x: Operand,
    residual: Operand,
    gamma: Operand,
    eps: float,
    y: Operand,
    rstd: Operand,
    total: Operand,
) -> Calls:
    if gamma.dtype == x.dtype:
        yield "aclnnAddRmsNorm", (x, residual, gamma, eps, y, rstd, total)
    else:
        yield "aclnnAdd", (x, residual, uo.Aclnn.scalar(1), total)
        yield "aclnnRmsNorm", (total, gamma, eps, y, rstd)


def _ge_node(
    x: Operand,
    residual: Operand,
    gamma: Operand,
    eps: float,
    y: Operand,
    rstd: Operand,
    total: Operand,
) -> GeNode:
    uo.Aclnn.require(gamma.dtype == x.dtype, "AddRmsNorm takes one dtype")
    inputs = {"x1": x, "x2": residual, "gamma": gamma}
    return "AddRmsNorm", inputs, {"epsilon": eps}, {"y": y, "rstd": rstd, "x": total}


@uo.op(
    "add_rms_norm(Tensor x, Tensor residual, Tensor gamma, float eps=1e-6) "
    "-> (Tensor y, Tensor rstd, Tensor total)",
    cpu=uo.Prebuilt("add_rms_norm"),
    ascend=uo.Aclnn.sequence(
        ("aclnnAddRmsNorm", "aclnnAdd", "aclnnRmsNorm"),
        _aclnn_calls,
        dtypes=ACLNN_FLOATS,
        when=a2_or_later,
        empty="skip",
        ge=_ge_node,
    ),
    nondifferentiable=("rstd",),
)
def add_rms_norm(
    x: TensorSpec, residual: TensorSpec, gamma: TensorSpec
) -> tuple[TensorSpec, TensorSpec, TensorSpec]:
    """Add a residual to `x`, and apply `rms_norm` to the sum.

    Formula:
        total = x + residual
        rstd = 1 / sqrt(mean(total^2) + eps)
        y = total * rstd * gamma

    As in `rms_norm`, `gamma` may have several dimensions.

    Args:
        x: `[..., H]`, floating-point.
        residual: The shape and dtype of `x`.
        gamma: `[H]`, the dtype of `x` or float32.
        eps: Added to the mean square.

    Returns:
        y: The shape and dtype of `x`.
        rstd: `[..., 1]`, float32 (float64 if `x` is float64).
        total: The shape and dtype of `x`. It is the residual of the next layer.

    Example:
        >>> x, residual = np.float32([[0, -4]]), np.float32([[1, -3]])
        >>> y, rstd, total = uo.numpy.add_rms_norm(x, residual, np.float32([1, 2]))
        >>> total
        array([[ 1., -7.]], dtype=float32)
        >>> y
        array([[ 0.2, -2.8]], dtype=float32)
    """
    check_alike(x=x, residual=residual)
    rstd = statistic_of(x, "gamma", gamma.shape)
    check_parameter(x, "gamma", gamma)
    return x, rstd, x


@add_rms_norm.reference
def _(
    xp: Namespace, x: Array, residual: Array, gamma: Array, eps: float
) -> tuple[Array, Array, Array]:
    total = x + residual
    y, rstd = rms_normalized(xp, total, gamma, eps)
    return y, rstd, total


@add_rms_norm.backward
def _(
    xp: Namespace, grad_y: Array, grad_total: Array, total: Array, gamma: Array, rstd: Array
) -> Gradients:
    through_norm, grad_gamma = xp.ops.rms_norm_backward(grad_y, total, gamma, rstd)
    grad = xp.ops.add(through_norm, grad_total)
    return grad, grad, grad_gamma


@add_rms_norm.independent
def _(x: TensorSpec, gamma: TensorSpec) -> Cuts:
    return row_cuts(x, gamma.ndim, ("x", "residual", "y", "rstd", "total"))


@add_rms_norm.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    yield s.call(s.tensor(rows, width), s.tensor(rows, width), s.tensor(width))
    gamma = s.tensor(2, width, dtype="float32")
    yield s.call(s.tensor(rows, 2, width), s.tensor(rows, 2, width), gamma, eps=0.1)
    yield s.call(s.tensor(3, 8), s.tensor(8), s.tensor(8)).fails("residual")
    yield s.call(s.tensor(3, 8), s.tensor(3, 8), s.tensor(7)).fails("gamma")
