"""The softmax."""

import unified_ops as uo
from unified_ops.typing import Array, Cuts, Namespace, Sampler, Samples, TensorSpec

from .._ascend import ACLNN_FLOATS
from .._checks import check_alike, check_floating, normalize_dim
from .._layout import cuts_beside


@uo.op(
    "softmax(Tensor x, int dim=-1) -> Tensor",
    cpu=uo.Prebuilt("softmax"),
    ascend=uo.Aclnn("aclnnSoftmax", dtypes=(*ACLNN_FLOATS, "float64")),
)
def softmax(x: TensorSpec, dim: int) -> TensorSpec:
    """Turn the values along one dimension into probabilities.

    Formula:
        out = exp(x) / sum(exp(x))    # The sum is along dim.

    Args:
        x: Any shape, floating-point.
        dim: The dimension along which the results add up to 1.

    Returns:
        The shape and dtype of `x`.

    Example:
        >>> uo.numpy.softmax(np.log(np.float32([[1, 3], [2, 2]])))
        array([[0.25, 0.75],
               [0.5 , 0.5 ]], dtype=float32)
    """
    check_floating(x=x)
    normalize_dim(dim, x)
    return x


@softmax.reference
def _(xp: Namespace, x: Array, dim: int) -> Array:
    if x.ndim == 0 or x.shape[dim] == 0:
        return xp.exp(x - x)
    powers = xp.exp(x - xp.max(x, axis=dim, keepdims=True))
    return powers / xp.sum(powers, axis=dim, keepdims=True)


@softmax.backward
def _(xp: Namespace, grad_out: Array, out: Array, dim: int) -> Array:
    return xp.ops.softmax_backward(grad_out, out, dim)


@softmax.independent
def _(x: TensorSpec, dim: int) -> Cuts:
    return cuts_beside(x, dim, "x", "out")


@softmax.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    yield s.call(s.tensor(rows, width))
    yield s.call(s.tensor(2, rows, width), dim=1)
    yield s.call(s.tensor())
    yield s.call(s.array([[1000, 1000, -float("inf")], [-500, 0, 500]])).without_gradient()
    yield s.call(s.tensor(3, 8), dim=-3).fails("dim")
    yield s.call(s.tensor(2, dtype="int32")).fails("x")


@uo.op(
    "softmax_backward(Tensor grad_out, Tensor out, int dim) -> Tensor grad_x",
    cpu=uo.Prebuilt("softmax_backward"),
    ascend=uo.Aclnn("aclnnSoftmaxBackward", dtypes=ACLNN_FLOATS),
    private=True,
)
def softmax_backward(grad_out: TensorSpec, out: TensorSpec, dim: int) -> TensorSpec:
    """The gradient of `softmax`, from its result."""
    check_alike(out=out, grad_out=grad_out)
    normalize_dim(dim, out)
    return out


@softmax_backward.reference
def _(xp: Namespace, grad_out: Array, out: Array, dim: int) -> Array:
    axis = dim if out.ndim else None
    return out * (grad_out - xp.sum(grad_out * out, axis=axis, keepdims=True))


@softmax_backward.independent
def _(out: TensorSpec, dim: int) -> Cuts:
    return cuts_beside(out, dim, "grad_out", "out", "grad_x")
