"""Root-mean-square normalization."""

import unified_ops as uo
from unified_ops.typing import (
    Array,
    Cuts,
    GeNode,
    Gradients,
    Namespace,
    Operand,
    Parameters,
    Sampler,
    Samples,
    TensorSpec,
)

from .._ascend import ACLNN_FLOATS, a2_or_later
from .._checks import check_alike, check_statistics
from ._normalization import (
    check_parameter,
    rms_normalized,
    row_cuts,
    row_mean,
    statistic_of,
    sum_of_rows,
)


def _ge_node(x: Operand, gamma: Operand, eps: float, y: Operand, rstd: Operand) -> GeNode:
    return "RmsNorm", {"x": x, "gamma": gamma}, {"epsilon": eps}, {"y": y, "rstd": rstd}


@uo.op(
    "rms_norm(Tensor x, Tensor gamma, float eps=1e-6) -> (Tensor y, Tensor rstd)",
    cpu=uo.Prebuilt("rms_norm"),
    ascend=uo.Aclnn(
        "aclnnRmsNorm", dtypes=ACLNN_FLOATS, when=a2_or_later, empty="skip", ge=_ge_node
    ),
    nondifferentiable=("rstd",),
)
def rms_norm(x: TensorSpec, gamma: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
    """Divide each row by its root mean square, then scale it by `gamma`.

    Formula:
        rstd = 1 / sqrt(mean(x^2) + eps)
        y = x * rstd * gamma

    `gamma` may have several dimensions. The mean is then over as many last dimensions of `x`, and
    each of them has size 1 in `rstd`.

    Args:
        x: `[..., H]`, floating-point.
        gamma: `[H]`, the dtype of `x` or float32.
        eps: Added to the mean square.

    Returns:
        y: The shape and dtype of `x`.
        rstd: `[..., 1]`, float32 (float64 if `x` is float64).

    Example:
        >>> y, rstd = uo.numpy.rms_norm(np.float32([[1, -7]]), np.float32([1, 2]))
        >>> y
        array([[ 0.2, -2.8]], dtype=float32)
        >>> rstd
        array([[0.2]], dtype=float32)
    """
    rstd = statistic_of(x, "gamma", gamma.shape)
    check_parameter(x, "gamma", gamma)
    return x, rstd


@rms_norm.reference
def _(xp: Namespace, x: Array, gamma: Array, eps: float) -> tuple[Array, Array]:
    return rms_normalized(xp, x, gamma, eps)


@rms_norm.backward
def _(xp: Namespace, grad_y: Array, x: Array, gamma: Array, rstd: Array) -> Gradients:
    return xp.ops.rms_norm_backward(grad_y, x, gamma, rstd)


@rms_norm.independent
def _(x: TensorSpec, gamma: TensorSpec) -> Cuts:
    return row_cuts(x, gamma.ndim, ("x", "y", "rstd"))


@rms_norm.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    yield s.call(s.tensor(rows, width), s.tensor(width))
    yield s.call(s.tensor(2, rows, 2, width), s.tensor(2, width), eps=0.1)
    yield s.call(s.tensor(width), s.tensor(width, dtype="float32"), eps=0.1)
    yield s.call(s.array([[100, 700], [-3000, 40000]]), s.array([1, 2]), eps=0.0)
    yield s.call(s.tensor(3, 8), s.tensor(7)).fails("gamma")
    yield s.call(s.tensor(3, 8), s.tensor(8, dtype="int32")).fails("gamma")
    yield s.call(s.tensor(3, 8, dtype="int32"), s.tensor(8)).fails("x")


def _aclnn_parameters(
    grad_y: Operand, x: Operand, gamma: Operand, rstd: Operand, grad_x: Operand, grad_gamma: Operand
) -> Parameters:
    if x.ndim == 1:
        grad_y, x, rstd, grad_x = (
            uo.Aclnn.view(each, (1, *each.shape)) for each in (grad_y, x, rstd, grad_x)
        )
    return grad_y, x, rstd, gamma, grad_x, grad_gamma


def _backward_ge_node(
    grad_y: Operand, x: Operand, gamma: Operand, rstd: Operand, grad_x: Operand, grad_gamma: Operand
) -> GeNode:
    uo.Aclnn.require(x.ndim > 1, "RmsNormGrad needs rows")
    inputs = {"dy": grad_y, "x": x, "rstd": rstd, "gamma": gamma}
    return "RmsNormGrad", inputs, {}, {"dx": grad_x, "dgamma": grad_gamma}


@uo.op(
    "rms_norm_backward(Tensor grad_y, Tensor x, Tensor gamma, Tensor rstd) "
    "-> (Tensor grad_x, Tensor grad_gamma)",
    cpu=uo.Prebuilt("rms_norm_backward"),
    ascend=uo.Aclnn(
        "aclnnRmsNormGrad",
        _aclnn_parameters,
        dtypes=ACLNN_FLOATS,
        when=a2_or_later,
        empty="zero",
        ge=_backward_ge_node,
    ),
    private=True,
)
def rms_norm_backward(
    grad_y: TensorSpec, x: TensorSpec, gamma: TensorSpec, rstd: TensorSpec
) -> tuple[TensorSpec, TensorSpec]:
    """The gradients of `rms_norm`. `grad_gamma` has the dtype of `rstd`."""
    check_alike(x=x, grad_y=grad_y)
    check_statistics(statistic_of(x, "gamma", gamma.shape), rstd=rstd)
    check_parameter(x, "gamma", gamma)
    return x, TensorSpec(gamma.shape, rstd.dtype)


@rms_norm_backward.reference
def _(xp: Namespace, grad_y: Array, x: Array, gamma: Array, rstd: Array) -> tuple[Array, Array]:
    normal, grad = x * rstd, grad_y * gamma
    grad_x = rstd * (grad - normal * row_mean(xp, grad * normal, gamma.ndim))
    return grad_x, sum_of_rows(xp, grad_y * normal, gamma.ndim)


@rms_norm_backward.independent
def _(x: TensorSpec, gamma: TensorSpec) -> Cuts:
    return row_cuts(x, gamma.ndim, ("grad_y", "x", "rstd", "grad_x"), sums=("grad_gamma",))
