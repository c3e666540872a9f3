"""The absolute value."""

import unified_ops as uo
from unified_ops.typing import Array, Calls, Namespace, Operand, Sampler, Samples, TensorSpec

from .._ascend import with_a_dimension
from .._checks import check_alike
from ._operands import FLOAT_DTYPES, SIGNED_DTYPES, check_signed


@uo.op(
    "abs(Tensor x) -> Tensor",
    cpu=uo.Prebuilt("abs"),
    ascend=uo.Aclnn("aclnnAbs", dtypes=SIGNED_DTYPES),
    elementwise=True,
)
def abs(x: TensorSpec) -> TensorSpec:
    """Take the absolute value of each element.

    Formula:
        out = |x|

    The gradient at 0 is 0.

    Args:
        x: Any shape, floating-point or a signed integer.

    Returns:
        The shape and dtype of `x`.

    Example:
        >>> uo.numpy.abs(np.float32([-2, 0, 3]))
        array([2., 0., 3.], dtype=float32)
    """
    check_signed(x=x)
    return x


@abs.reference
def _(xp: Namespace, x: Array) -> Array:
    return xp.abs(x)


@abs.backward
def _(xp: Namespace, grad_out: Array, x: Array) -> Array:
    return xp.ops.abs_backward(grad_out, x)


@abs.samples(dtypes=SIGNED_DTYPES)
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    yield s.call(s.tensor(rows, width))
    yield s.call(s.array(-2))
    yield s.call(s.array([-2, 0, 3])).without_gradient()
    yield s.call(s.array([True], dtype="bool")).fails("x")


def _backward_calls(grad_out: Operand, x: Operand, grad_x: Operand) -> Calls:
    grad_out, x, grad_x = map(with_a_dimension, (grad_out, x, grad_x))
    yield "aclnnSign", (x, grad_x)
    yield "aclnnInplaceMul", (grad_x, grad_out)


@uo.op(
    "abs_backward(Tensor grad_out, Tensor x) -> Tensor grad_x",
    cpu=uo.Prebuilt("abs_backward"),
    ascend=uo.Aclnn.sequence(
        ("aclnnSign", "aclnnInplaceMul"), _backward_calls, dtypes=FLOAT_DTYPES
    ),
    elementwise=True,
    private=True,
)
def abs_backward(grad_out: TensorSpec, x: TensorSpec) -> TensorSpec:
    """The gradient of `abs`."""
    check_alike(x=x, grad_out=grad_out)
    return x


@abs_backward.reference
def _(xp: Namespace, grad_out: Array, x: Array) -> Array:
    return grad_out * xp.sign(x)
