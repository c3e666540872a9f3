"""The numbers behind `xp.random_uniform`. kernel/random.h describes the stream."""

import unified_ops as uo
from unified_ops.typing import Array, Namespace, Sampler, Samples, TensorSpec

_WORD = 0xFFFFFFFF


@uo.op(
    "philox_uniform(Tensor like, Tensor drawn, int stream) -> Tensor",
    cpu=uo.Prebuilt("philox_uniform"),
    host=("drawn",),
    nondifferentiable=("out",),
    private=True,
)
def philox_uniform(like: TensorSpec, drawn: TensorSpec, stream: int) -> TensorSpec:
    """Uniform float32 in [0, 1), in the shape of `like`. `drawn` holds a seed and an offset."""
    uo.check(drawn.dtype == "int64", f"'drawn' is {drawn}, but must be int64", error=TypeError)
    uo.check(drawn.shape == (2,), f"'drawn' is {drawn}, but must hold two numbers")
    uo.check(0 <= stream < 1 << 16, f"'stream' is {stream}, but must be from 0 to 65535")
    return TensorSpec(like.shape, "float32")


def _product(factor: int, word: Array) -> tuple[Array, Array]:
    """The high and low 32 bits of factor * word. It multiplies 16 bits at a time to fit int64."""
    low = (word & 0xFFFF) * factor
    high = (word >> 16) * factor + (low >> 16)
    return high >> 16, (high & 0xFFFF) << 16 | low & 0xFFFF


@philox_uniform.reference
def _(xp: Namespace, like: Array, drawn: Array, stream: int) -> Array:
    blocks = xp.arange((like.size + 3) // 4)
    # The sums bring the two numbers from the host to the device.
    seed, offset = (xp.zeros((1,), dtype=xp.int64) + drawn[index] for index in (0, 1))
    keys = seed & _WORD, seed >> 32 & _WORD
    a, b = offset >> 2 & _WORD, offset >> 34 & _WORD >> 2
    c, d = blocks & _WORD, (blocks >> 32) + (stream << 16)
    for _ in range(10):
        (left_high, left_low), (right_high, right_low) = (
            _product(0xD2511F53, a),
            _product(0xCD9E8D57, c),
        )
        a, b, c, d = right_high ^ b ^ keys[0], right_low, left_high ^ d ^ keys[1], left_low
        keys = keys[0] + 0x9E3779B9 & _WORD, keys[1] + 0xBB67AE85 & _WORD
    bits = xp.reshape(xp.stack([a, b, c, d], axis=1), (4 * blocks.size,))[: like.size]
    return xp.reshape(xp.astype(bits >> 8, xp.float32) * 2.0**-24, like.shape)


@philox_uniform.samples(dtypes=("uint8",))
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=7)
    yield s.call(s.tensor(rows, width), s.array([20111112, 0], "int64"), 0)
    yield s.call(s.tensor(), s.array([-5 << 40, 3 << 36], "int64"), 65535)
    yield s.call(s.tensor(2), s.array([1, 0], "int32"), 0).fails("drawn")
    yield s.call(s.tensor(2), s.array([1, 0], "int64"), -1).fails("stream")
