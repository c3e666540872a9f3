"""Dropout."""

import unified_ops as uo
from unified_ops.typing import (
    Array,
    Calls,
    Draw,
    Generator,
    Gradients,
    Namespace,
    Operand,
    Sampler,
    Samples,
    TensorSpec,
)

from .._ascend import ACLNN_FLOATS, a2_or_later
from .._checks import check_floating


def _mask_for(x: TensorSpec, p: float) -> TensorSpec:
    check_floating(x=x)
    uo.check(0 <= p <= 1, f"'p' is {p}, but must be from 0 to 1.")
    return TensorSpec(((x.numel + 127) // 128 * 16,), "uint8")


def _bit_values(xp: Namespace) -> Array:
    return xp.asarray([1 << place for place in range(8)], dtype=xp.int32)


def _thinned(xp: Namespace, x: Array, kept: Array, p: float) -> Array:
    return xp.where(xp.reshape(kept, x.shape), x * (1 / (1 - p) if p < 1 else 0.0), 0.0)


def _aclnn_calls(x: Operand, p: float, generator: Draw, y: Operand, mask: Operand) -> Calls:
    draw = generator.seed, generator.offset
    yield "aclnnDropoutGenMaskV2", (x.shape or (1,), p, *draw, x.dtype, mask)
    yield "aclnnDropoutDoMask", (x, mask, p, y)


@uo.op(
    "dropout(Tensor x, float p=0.5, Generator? generator=None) -> (Tensor y, Tensor mask)",
    cpu=uo.Prebuilt("dropout"),
    ascend=uo.Aclnn.sequence(
        ("aclnnDropoutGenMaskV2", "aclnnDropoutDoMask"),
        _aclnn_calls,
        dtypes=ACLNN_FLOATS,
        when=a2_or_later,
        empty="skip",
    ),
)
def dropout(x: TensorSpec, p: float) -> tuple[TensorSpec, TensorSpec]:
    """Set random elements to zero, and scale up the others.

    Formula:
        kept = uniform(0, 1) >= p    # Drawn for each element.
        y = x / (1 - p) if kept else 0

    The same seed gives the same mask on the same kind of device. The CPU and Ascend give
    different masks.

    Args:
        x: Any shape with `N` elements, floating-point.
        p: The probability that an element is set to zero, from 0 to 1.
        generator: A random generator of the framework. By default, its global generator.

    Returns:
        y: The shape and dtype of `x`.
        mask: `[16 * ceil(N / 128)]`, uint8. It has one bit for each element, lowest bit first. The
            bit is 1 if the element was kept.

    Example:
        >>> y, mask = uo.numpy.dropout(np.ones(100, np.float32), 0.75, np.random.default_rng(0))
        >>> np.unique(y)
        array([0., 4.], dtype=float32)
        >>> kept = np.unpackbits(mask, bitorder="little")[:100]
        >>> np.array_equal(y, 4 * kept)
        True
    """
    return x, _mask_for(x, p)


@dropout.reference
def _(xp: Namespace, x: Array, p: float, generator: Generator) -> tuple[Array, Array]:
    count = (x.size + 127) // 128 * 128
    kept = (xp.random_uniform(generator, (count,)) >= p) & (xp.arange(count) < x.size)
    bits = xp.reshape(xp.astype(kept, xp.int32), (count // 8, 8))
    return _thinned(xp, x, kept[: x.size], p), xp.sum(bits * _bit_values(xp), axis=1)


@dropout.backward
def _(xp: Namespace, grad_y: Array, mask: Array, p: float) -> Array:
    return xp.ops.dropout_by_mask(grad_y, mask, p)


@dropout.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=50)
    yield s.call(s.tensor(rows, width), 0.3)
    yield s.call(s.tensor(rows, 2), 0.0)
    yield s.call(s.tensor(rows, 2), 1.0)
    yield s.call(s.tensor())
    yield s.call(s.tensor(2), 1.5).fails("p")
    yield s.call(s.tensor(2, dtype="int32")).fails("x")


@uo.op(
    "dropout_by_mask(Tensor x, Tensor mask, float p) -> Tensor",
    cpu=uo.Prebuilt("dropout_by_mask"),
    ascend=uo.Aclnn("aclnnDropoutDoMask", dtypes=ACLNN_FLOATS, when=a2_or_later, empty="skip"),
    private=True,
)
def dropout_by_mask(x: TensorSpec, mask: TensorSpec, p: float) -> TensorSpec:
    """Apply a mask that `dropout` returned. This is also the gradient of `dropout`."""
    expected = _mask_for(x, p)
    uo.check(mask.dtype == "uint8", f"'mask' is {mask}, but must be uint8.", error=TypeError)
    uo.check(mask.shape == expected.shape, f"'mask' is {mask}, but 'x' needs {expected}.")
    return x


@dropout_by_mask.reference
def _(xp: Namespace, x: Array, mask: Array, p: float) -> Array:
    bits = xp.expand_dims(xp.astype(mask, xp.int32), axis=1) & _bit_values(xp)
    return _thinned(xp, x, xp.reshape(bits != 0, (8 * mask.size,))[: x.size], p)


@dropout_by_mask.backward
def _(xp: Namespace, grad_out: Array, mask: Array, p: float) -> Gradients:
    return xp.ops.dropout_by_mask(grad_out, mask, p), None


@dropout_by_mask.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=50)
    mask = s.tensor((rows * width + 127) // 128 * 16, dtype="uint8", high=256)
    yield s.call(s.tensor(rows, width), mask, 0.3)
    yield s.call(s.tensor(200), s.tensor(16, dtype="uint8"), 0.3).fails("mask")
