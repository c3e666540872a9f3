"""The sign."""

import unified_ops as uo
from unified_ops.typing import Array, Calls, Namespace, Operand, Sampler, Samples, TensorSpec

from .._ascend import cast, deliver, stand_in, with_a_dimension
from ._operands import SIGNED_DTYPES, check_signed


def _aclnn_calls(x: Operand, out: Operand) -> Calls:
    # aclnnSign takes no narrower integer than int32.
    dtype = "int32" if x.dtype in ("int8", "int16") else x.dtype
    x, out = with_a_dimension(x), with_a_dimension(out)
    x = yield from cast(x, dtype)
    signs = stand_in(out, dtype)
    yield "aclnnSign", (x, signs)
    yield from deliver(signs, out)


@uo.op(
    "sign(Tensor x) -> Tensor",
    cpu=uo.Prebuilt("sign"),
    ascend=uo.Aclnn.sequence(("aclnnSign", "aclnnCast"), _aclnn_calls, dtypes=SIGNED_DTYPES),
    elementwise=True,
)
def sign(x: TensorSpec) -> TensorSpec:
    """Take the sign of each element.

    Formula:
        out = 1 if x > 0, -1 if x < 0, else 0

    A NaN gives 0. The gradient is 0 everywhere.

    Args:
        x: Any shape, floating-point or a signed integer.

    Returns:
        The shape and dtype of `x`.

    Example:
        >>> uo.numpy.sign(np.float32([-2, 0, 3, np.nan]))
        array([-1.,  0.,  1.,  0.], dtype=float32)
    """
    check_signed(x=x)
    return x


@sign.reference
def _(xp: Namespace, x: Array) -> Array:
    return xp.where(x != x, xp.zeros_like(x), xp.sign(x))


@sign.backward
def _(xp: Namespace, grad_out: Array) -> Array:
    return xp.zeros_like(grad_out)


@sign.samples(dtypes=SIGNED_DTYPES)
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    yield s.call(s.tensor(rows, width))
    yield s.call(s.array(-2))
    yield s.call(s.array([-2, 0, 3])).without_gradient()
    yield s.call(s.array([True], dtype="bool")).fails("x")
