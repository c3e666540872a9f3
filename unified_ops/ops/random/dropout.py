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
    """Zeroes each element with probability `p`, and divides the others by 1 - p.

    `mask` has a bit for each element, lowest first, which is set if it was kept. It is padded to
    128 bits. A seed gives the same mask again on one kind of device.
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
    """`dropout` with a mask that it gave before, which is also its gradient."""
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
