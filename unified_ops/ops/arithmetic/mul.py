"""Multiplication."""

import unified_ops as uo
from unified_ops.typing import (
    Array,
    Gradients,
    Namespace,
    Sampler,
    Samples,
    TensorSpec,
)

from ._operands import SIGNED_DTYPES, broadcast_result


@uo.op(
    "mul(Tensor x, Tensor y) -> Tensor",
    cpu=uo.Prebuilt("mul"),
    ascend=uo.Aclnn("aclnnMul", dtypes=SIGNED_DTYPES),
    elementwise=True,
)
def mul(x: TensorSpec, y: TensorSpec) -> TensorSpec:
    """Multiply two tensors element by element, with broadcasting.

    Formula:
        out = x * y

    Args:
        x: Any shape, floating-point or a signed integer.
        y: A shape that broadcasts with `x`, the dtype of `x`.

    Returns:
        The broadcast shape, the dtype of `x`.

    Example:
        >>> uo.numpy.mul(np.float32([[1, 2], [3, 4]]), np.float32([10, -1]))
        array([[10., -2.],
               [30., -4.]], dtype=float32)
    """
    return broadcast_result(x, y)


@mul.reference
def _(xp: Namespace, x: Array, y: Array) -> Array:
    return x * y


@mul.backward
def _(xp: Namespace, grad_out: Array, x: Array, y: Array, needs_grad: tuple[str, ...]) -> Gradients:
    return (
        xp.ops.mul(grad_out, y) if "x" in needs_grad else None,
        xp.ops.mul(grad_out, x) if "y" in needs_grad else None,
    )


@mul.samples(dtypes=SIGNED_DTYPES)
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    yield s.call(s.tensor(rows, width), s.tensor(rows, width))
    yield s.call(s.tensor(rows, 1), s.tensor(2, 1, width))
    yield s.call(s.tensor(), s.tensor())
    yield s.call(s.tensor(2, 3), s.tensor(4)).fails("y")
    yield s.call(s.tensor(2), s.tensor(2, dtype="uint8")).fails("y")
