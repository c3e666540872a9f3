"""The sigmoid linear unit."""

import unified_ops as uo
from unified_ops.typing import Array, Namespace, Sampler, Samples, TensorSpec

from .._ascend import ACLNN_FLOATS, with_a_dimension
from .._checks import check_alike, check_floating
from ._logistic import logistic, silu_slope


@uo.op(
    "silu(Tensor x) -> Tensor",
    cpu=uo.Prebuilt("silu"),
    ascend=uo.Aclnn("aclnnSilu", dtypes=ACLNN_FLOATS),
    elementwise=True,
)
def silu(x: TensorSpec) -> TensorSpec:
    """Apply the sigmoid linear unit (SiLU, or swish) to each element.

    Formula:
        out = x / (1 + exp(-x))

    Args:
        x: Any shape, floating-point.

    Returns:
        The shape and dtype of `x`.

    Example:
        >>> uo.numpy.silu(np.float32([-1, 0, 1]))
        array([-0.2689,  0.    ,  0.7311], dtype=float32)
    """
    check_floating(x=x)
    return x


@silu.reference
def _(xp: Namespace, x: Array) -> Array:
    return x * logistic(xp, x)


@silu.backward
def _(xp: Namespace, grad_out: Array, x: Array) -> Array:
    return xp.ops.silu_backward(grad_out, x)


@silu.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    yield s.call(s.tensor(rows, width))
    yield s.call(s.array([-200, -20, 0, 20, 200]))
    yield s.call(s.tensor())
    yield s.call(s.tensor(2, dtype="int32")).fails("x")


@uo.op(
    "silu_backward(Tensor grad_out, Tensor x) -> Tensor grad_x",
    cpu=uo.Prebuilt("silu_backward"),
    ascend=uo.Aclnn(
        "aclnnSiluBackward",
        lambda grad_out, x, grad_x: tuple(map(with_a_dimension, (grad_out, x, grad_x))),
        dtypes=ACLNN_FLOATS,
    ),
    elementwise=True,
    private=True,
)
def silu_backward(grad_out: TensorSpec, x: TensorSpec) -> TensorSpec:
    """The gradient of `silu`."""
    check_alike(x=x, grad_out=grad_out)
    return x


@silu_backward.reference
def _(xp: Namespace, grad_out: Array, x: Array) -> Array:
    return grad_out * silu_slope(xp, x)
