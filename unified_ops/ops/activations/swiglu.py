"""The gated unit of a transformer's feed-forward layer."""

import unified_ops as uo
from unified_ops.typing import Array, Cuts, GeNode, Namespace, Operand, Sampler, Samples, TensorSpec

from .._ascend import ACLNN_FLOATS, a2_or_later
from .._checks import check_same_dtype
from .._layout import check_shape, cuts_beside
from ._halves import gated, halved, halves
from ._logistic import logistic, silu_slope


@uo.op(
    "swiglu(Tensor x, int dim=-1) -> Tensor",
    cpu=uo.Prebuilt("swiglu"),
    ascend=uo.Aclnn(
        "aclnnSwiGlu",
        dtypes=ACLNN_FLOATS,
        when=a2_or_later,
        dense="x",
        empty="skip",
        ge=lambda x, dim, out: ("SwiGlu", {"x": x}, {"dim": dim}, {"y": out}),
    ),
)
def swiglu(x: TensorSpec, dim: int) -> TensorSpec:
    """Multiply the second half of `x` by the SiLU of its first half.

    Formula:
        gate, up = split(x, 2, dim)
        out = silu(gate) * up

    Args:
        x: `[..., 2 * H, ...]`, floating-point. The size of dimension `dim` must be even.
        dim: The dimension to split.

    Returns:
        `[..., H, ...]`, the dtype of `x`.

    Example:
        >>> uo.numpy.swiglu(np.float32([0, 1, 5, 10]))
        array([0.    , 7.3106], dtype=float32)
    """
    return halved(x, dim)


@swiglu.reference
def _(xp: Namespace, x: Array, dim: int) -> Array:
    return gated(xp, x, dim)


@swiglu.backward
def _(xp: Namespace, grad_out: Array, x: Array, dim: int) -> Array:
    return xp.ops.swiglu_backward(grad_out, x, dim)


@swiglu.independent
def _(x: TensorSpec, dim: int) -> Cuts:
    return cuts_beside(x, dim, "x", "out")


@swiglu.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    yield s.call(s.tensor(rows, width + width % 2))
    yield s.call(s.tensor(rows, 4, width), dim=1)
    yield s.call(s.tensor(3, 7)).fails("x")
    yield s.call(s.tensor(3, 8), dim=2).fails("dim")


def _backward_ge_node(grad_out: Operand, x: Operand, dim: int, grad_x: Operand) -> GeNode:
    return "SwiGluGrad", {"y_grad": grad_out, "x": x}, {"dim": dim}, {"y": grad_x}


@uo.op(
    "swiglu_backward(Tensor grad_out, Tensor x, int dim) -> Tensor grad_x",
    cpu=uo.Prebuilt("swiglu_backward"),
    ascend=uo.Aclnn(
        "aclnnSwiGluGrad",
        dtypes=ACLNN_FLOATS,
        when=a2_or_later,
        dense=("grad_out", "x"),
        empty="zero",
        ge=_backward_ge_node,
    ),
    private=True,
)
def swiglu_backward(grad_out: TensorSpec, x: TensorSpec, dim: int) -> TensorSpec:
    """The gradient of `swiglu`."""
    check_shape("grad_out", grad_out, halved(x, dim).shape, "like the result of swiglu")
    check_same_dtype(x=x, grad_out=grad_out)
    return x


@swiglu_backward.reference
def _(xp: Namespace, grad_out: Array, x: Array, dim: int) -> Array:
    gate, up = halves(xp, x, dim)
    parts = [grad_out * up * silu_slope(xp, gate), grad_out * gate * logistic(xp, gate)]
    return xp.concat(parts, axis=dim)


@swiglu_backward.independent
def _(x: TensorSpec, dim: int) -> Cuts:
    return cuts_beside(x, dim, "grad_out", "x", "grad_x")
