"""A residual connection and the normalisation that follows it, in one pass."""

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
    """total = x + residual, then `rms_norm` of it."""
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
