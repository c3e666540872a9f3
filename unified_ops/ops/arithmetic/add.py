"""Addition."""

import unified_ops as uo
from unified_ops.typing import (
    Array,
    Gradients,
    Namespace,
    Sampler,
    Samples,
    TensorSpec,
)

from ._operands import SIGNED_DTYPES, broadcast_result, scaled


@uo.op(
    "add(Tensor x, Tensor y, Scalar alpha=1) -> Tensor",
    cpu=uo.Prebuilt("add"),
    ascend=uo.Aclnn("aclnnAdd", dtypes=SIGNED_DTYPES),
    elementwise=True,
)
def add(x: TensorSpec, y: TensorSpec) -> TensorSpec:
    """Add two tensors, with broadcasting.

    Formula:
        out = x + alpha * y

    Args:
        x: Any shape, floating-point or a signed integer.
        y: A shape that broadcasts with `x`, the dtype of `x`.
        alpha: The factor of `y`. For integer tensors it must be an int.

    Returns:
        The broadcast shape, the dtype of `x`.

    Example:
        >>> uo.numpy.add(np.float32([[1, 2], [3, 4]]), np.float32([10, 20]), alpha=2)
        array([[21., 42.],
               [23., 44.]], dtype=float32)
    """
    return broadcast_result(x, y)


@add.reference
def _(xp: Namespace, x: Array, y: Array, alpha: float) -> Array:
    return x + scaled(xp, y, alpha)


@add.backward
def _(xp: Namespace, grad_out: Array, alpha: float) -> Gradients:
    return grad_out, grad_out if alpha == 1 else grad_out * alpha


@add.samples(dtypes=SIGNED_DTYPES)
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    yield s.call(s.tensor(rows, width), s.tensor(rows, width))
    yield s.call(s.tensor(rows, 1), s.tensor(2, 1, width), alpha=-2)
    yield s.call(s.tensor(), s.tensor(width), alpha=0.1 if s.dtype.is_floating else 3)
    yield s.call(s.tensor(2, 3), s.tensor(4)).fails("y")
    yield s.call(s.tensor(2), s.tensor(2, dtype="uint8")).fails("y")
    if s.dtype.is_integer:
        yield s.call(s.tensor(2), s.tensor(2), alpha=0.5).fails("alpha", in_kernel=True)
