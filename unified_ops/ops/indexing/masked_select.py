"""Selection by a mask."""

import math

import unified_ops as uo
from unified_ops.typing import Array, Gradients, Namespace, Sampler, Samples, TensorSpec

from .._ascend import a2_or_later

_DTYPES = ("float32", "float16", "bfloat16", "float64", "int8", "int16", "int32", "int64")


@uo.op(
    "masked_select(Tensor x, Tensor mask) -> Tensor",
    cpu=uo.Prebuilt("masked_select"),
    ascend=uo.Aclnn(
        "aclnnMaskedSelect", dtypes=(*_DTYPES, "uint8", "bool"), when=a2_or_later, empty="skip"
    ),
)
def masked_select(x: TensorSpec, mask: TensorSpec) -> TensorSpec:
    """Collect the elements of `x` where `mask` is true.

    Formula:
        out = x[mask]    # After both are broadcast to one shape.

    The length of the result depends on the data, so on a device the call waits for the stream.

    Args:
        x: Any shape and dtype.
        mask: A shape that broadcasts with `x`, bool.

    Returns:
        `[number of true elements]`, the dtype of `x`. The elements are in row-major order.

    Example:
        >>> x = np.float32([[1, -2], [-3, 4]])
        >>> uo.numpy.masked_select(x, x > 0)
        array([1., 4.], dtype=float32)
    """
    uo.check(
        mask.dtype == "bool", f"'mask' has dtype {mask.dtype}, but must be bool.", error=TypeError
    )
    shape = uo.broadcast_shapes(x=x.shape, mask=mask.shape)
    return TensorSpec((uo.at_most(math.prod(shape)),), x.dtype)


def _spread(xp: Namespace, x: Array, mask: Array) -> Array:
    """Broadcast `mask` to the common shape of `x` and `mask`."""
    return mask | xp.zeros_like(x, dtype=xp.bool)


@masked_select.reference
def _(xp: Namespace, x: Array, mask: Array) -> Array:
    mask = _spread(xp, x, mask)
    (positions,) = xp.nonzero(xp.reshape(mask, (mask.size,)))
    return xp.take(xp.reshape(xp.broadcast_to(x, mask.shape), (mask.size,)), positions, axis=0)


@masked_select.backward
def _(xp: Namespace, grad_out: Array, x: Array, mask: Array) -> Gradients:
    mask = _spread(xp, x, mask)
    chosen = xp.astype(xp.reshape(mask, (mask.size,)), xp.int64)
    after_zero = xp.concat([xp.zeros((1,), dtype=grad_out.dtype), grad_out])
    spread = xp.take(after_zero, xp.cumulative_sum(chosen) * chosen, axis=0)
    return xp.reshape(spread, mask.shape), None


@masked_select.samples(dtypes=_DTYPES)
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    yield s.call(s.tensor(rows, width), s.tensor(rows, width, dtype="bool"))
    yield s.call(s.tensor(rows, 1), s.tensor(2, 1, width, dtype="bool"))
    yield s.call(s.tensor(4), s.array([False] * 4, "bool"))
    yield s.call(s.tensor(), s.array(True, "bool"))
    yield s.call(s.tensor(2, 3), s.tensor(4, dtype="bool")).fails("mask")
    yield s.call(s.tensor(2), s.tensor(2, dtype="uint8")).fails("mask")
