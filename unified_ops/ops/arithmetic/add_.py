"""Addition in place."""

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
    "add_(Tensor(a!) x, Tensor y, Scalar alpha=1) -> Tensor(a!)",
    cpu=uo.Prebuilt("add_"),
    ascend=uo.Aclnn("aclnnInplaceAdd", dtypes=SIGNED_DTYPES),
    elementwise=True,
)
def add_(x: TensorSpec, y: TensorSpec) -> TensorSpec:
    """Add a tensor to `x` in place.

    Formula:
        x += alpha * y

    Args:
        x: Any shape, floating-point or a signed integer. It is written in place.
        y: A shape that broadcasts to the shape of `x`, the dtype of `x`.
        alpha: The factor of `y`. For integer tensors it must be an int.

    Returns:
        `x` itself.

    Example:
        >>> x = np.float32([1, 2])
        >>> uo.numpy.add_(x, np.float32([10, 20])) is x
        True
        >>> x
        array([11., 22.], dtype=float32)
    """
    uo.check(
        broadcast_result(x, y).shape == x.shape,
        f"'y' has shape {y.shape}, which does not broadcast to the shape {x.shape} of 'x'.",
    )
    return x


@add_.reference
def _(xp: Namespace, x: Array, y: Array, alpha: float) -> Array:
    return x + scaled(xp, y, alpha)


@add_.backward
def _(xp: Namespace, grad_out: Array, alpha: float) -> Gradients:
    return grad_out, grad_out if alpha == 1 else grad_out * alpha


@add_.samples(dtypes=SIGNED_DTYPES)
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    yield s.call(s.tensor(rows, width), s.tensor(rows, width))
    yield s.call(s.tensor(2, rows, width), s.tensor(rows, 1), alpha=-2)
    yield s.call(s.tensor(3), s.tensor(2, 3)).fails("y")
    yield s.call(s.tensor(2), s.tensor(2, dtype="uint8")).fails("y")
