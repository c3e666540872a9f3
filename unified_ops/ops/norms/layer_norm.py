"""Layer normalization."""

import unified_ops as uo
from unified_ops.typing import (
    Array,
    Cuts,
    Gradients,
    Namespace,
    Operand,
    Parameters,
    Sampler,
    Samples,
    TensorSpec,
)

from .._ascend import ACLNN_FLOATS
from .._checks import check_alike, check_same_dtype, check_statistics
from .._layout import check_shape
from ._normalization import (
    check_parameter,
    row_cuts,
    row_mean,
    statistic_of,
    sum_of_rows,
)


def _checked_statistic(
    x: TensorSpec, normalized_shape: tuple[int, ...], **parameters: TensorSpec | None
) -> TensorSpec:
    statistic = statistic_of(x, "normalized_shape", normalized_shape)
    given = {name: each for name, each in parameters.items() if each is not None}
    for name, parameter in given.items():
        check_parameter(x, name, parameter)
        check_shape(name, parameter, normalized_shape, "the value of 'normalized_shape'")
    if given:
        check_same_dtype(**given)
    return statistic


@uo.op(
    "layer_norm(Tensor x, int[] normalized_shape, Tensor? weight=None, Tensor? bias=None, "
    "float eps=1e-5) -> (Tensor y, Tensor mean, Tensor rstd)",
    cpu=uo.Prebuilt("layer_norm"),
    ascend=uo.Aclnn("aclnnLayerNorm", dtypes=ACLNN_FLOATS, empty="skip"),
    nondifferentiable=("mean", "rstd"),
)
def layer_norm(
    x: TensorSpec,
    normalized_shape: tuple[int, ...],
    weight: TensorSpec | None,
    bias: TensorSpec | None,
) -> tuple[TensorSpec, TensorSpec, TensorSpec]:
    """Normalize each row to mean 0 and variance 1, then scale and shift it.

    Formula:
        mean = sum(x) / H
        rstd = 1 / sqrt(sum((x - mean)^2) / H + eps)
        y = (x - mean) * rstd * weight + bias

    A row is the last dimensions of `x`, which `normalized_shape` lists. It has `H` elements.

    Args:
        x: `[..., *normalized_shape]`, floating-point.
        normalized_shape: The sizes of the last dimensions of `x`. There must be at least one.
        weight, bias: The shape `normalized_shape`, the dtype of `x` or float32. If both are given,
            they must have the same dtype.
        eps: Added to the variance.

    Returns:
        y: The shape and dtype of `x`.
        mean, rstd: The shape of `x` with 1 for each normalized dimension, float32 (float64 if `x`
            is float64).

    Example:
        >>> y, mean, rstd = uo.numpy.layer_norm(np.float32([[1, 5]]), [2])
        >>> y
        array([[-1.,  1.]], dtype=float32)
        >>> mean.item(), round(rstd.item(), 4)
        (3.0, 0.5)
    """
    statistic = _checked_statistic(x, normalized_shape, weight=weight, bias=bias)
    return x, statistic, statistic


@layer_norm.reference
def _(
    xp: Namespace,
    x: Array,
    normalized_shape: tuple[int, ...],
    weight: Array,
    bias: Array,
    eps: float,
) -> tuple[Array, Array, Array]:
    mean = row_mean(xp, x, len(normalized_shape))
    centred = x - mean
    rstd = 1 / xp.sqrt(row_mean(xp, centred * centred, len(normalized_shape)) + eps)
    y = centred * rstd
    if weight is not None:
        y = y * weight
    if bias is not None:
        y = y + bias
    return y, mean, rstd


@layer_norm.backward
def _(
    xp: Namespace,
    grad_y: Array,
    x: Array,
    normalized_shape: tuple[int, ...],
    mean: Array,
    rstd: Array,
    weight: Array,
) -> Gradients:
    return xp.ops.layer_norm_backward(grad_y, x, normalized_shape, mean, rstd, weight)


@layer_norm.independent
def _(x: TensorSpec, normalized_shape: tuple[int, ...]) -> Cuts:
    return row_cuts(x, len(normalized_shape), ("x", "y", "mean", "rstd"))


@layer_norm.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    yield s.call(s.tensor(rows, width), [width], s.tensor(width), s.tensor(width))
    yield s.call(s.tensor(rows, 2, width), [2, width], eps=0.1)
    yield s.call(s.tensor(rows, width), [width], None, s.tensor(width, dtype="float32"), eps=0.1)
    yield s.call(s.tensor(width), [width], s.tensor(width), eps=0.1)
    yield s.call(s.tensor(3, 8), [7]).fails("normalized_shape")
    yield s.call(s.tensor(3, 8), []).fails("normalized_shape")
    yield s.call(s.tensor(3, 8), [8], s.tensor(7)).fails("weight")
    yield s.call(s.tensor(3, 8), [8], None, s.tensor(8, dtype="int32")).fails("bias")


def _aclnn_parameters(
    grad_y: Operand,
    x: Operand,
    normalized_shape: tuple[int, ...],
    mean: Operand,
    rstd: Operand,
    weight: Operand,
    grad_x: Operand,
    grad_weight: Operand,
    grad_bias: Operand,
) -> Parameters:
    inputs = grad_y, x, normalized_shape, mean, rstd, weight, None
    return *inputs, (True, True, True), grad_x, grad_weight, grad_bias


@uo.op(
    "layer_norm_backward(Tensor grad_y, Tensor x, int[] normalized_shape, Tensor mean, "
    "Tensor rstd, Tensor? weight) -> (Tensor grad_x, Tensor grad_weight, Tensor grad_bias)",
    cpu=uo.Prebuilt("layer_norm_backward"),
    ascend=uo.Aclnn("aclnnLayerNormBackward", _aclnn_parameters, dtypes=ACLNN_FLOATS, empty="zero"),
    private=True,
)
def layer_norm_backward(
    grad_y: TensorSpec,
    x: TensorSpec,
    normalized_shape: tuple[int, ...],
    mean: TensorSpec,
    rstd: TensorSpec,
    weight: TensorSpec | None,
) -> tuple[TensorSpec, TensorSpec, TensorSpec]:
    """The gradients of `layer_norm`. `grad_weight` and `grad_bias` have the dtype of `rstd`."""
    check_alike(x=x, grad_y=grad_y)
    check_statistics(_checked_statistic(x, normalized_shape, weight=weight), mean=mean, rstd=rstd)
    parameter = TensorSpec(normalized_shape, rstd.dtype)
    return x, parameter, parameter


@layer_norm_backward.reference
def _(
    xp: Namespace,
    grad_y: Array,
    x: Array,
    normalized_shape: tuple[int, ...],
    mean: Array,
    rstd: Array,
    weight: Array,
) -> tuple[Array, Array, Array]:
    rank, normal = len(normalized_shape), (x - mean) * rstd
    grad = grad_y if weight is None else grad_y * weight
    grad_x = rstd * (grad - row_mean(xp, grad, rank) - normal * row_mean(xp, grad * normal, rank))
    return grad_x, sum_of_rows(xp, grad_y * normal, rank), sum_of_rows(xp, grad_y, rank)


@layer_norm_backward.independent
def _(x: TensorSpec, normalized_shape: tuple[int, ...]) -> Cuts:
    names = ("grad_y", "x", "mean", "rstd", "grad_x")
    return row_cuts(x, len(normalized_shape), names, sums=("grad_weight", "grad_bias"))
