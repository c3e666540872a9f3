"""Random fills and dropout. The same seed and offset give the same numbers, but not a device's."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection

import numpy as np

from unified_ops.testing.simulator.declaration import Operator, require
from unified_ops.testing.simulator.operators._rules import (
    F3,
    FLOATS,
    REAL,
    Value,
    are_like,
    composite,
    has_dtype,
    has_shape,
)

_STATE = "int64_t seed, int64_t offset"
# A captured graph reads the state from tensors, and adds the call's own offset.
_CAPTURED = "CT seedTensor, CT offsetTensor, int64_t offset"
_MASK_BLOCK = 128


def _generator(seed: Value, *offsets: Value) -> np.random.Generator:
    key = [np.asarray(seed).item(), sum(np.asarray(each).item() for each in offsets)]
    return np.random.default_rng([each % 2**64 for each in key])


def _fill(
    name: str, settings: str, state: str, draw: Callable[..., Value], dtypes: Collection[str]
) -> Operator:
    count = settings.count(",") + 1

    @composite(f"aclnnInplace{name}", f"CT selfRef!, {settings}, {state}")
    def operator(x: Value, *values: Value) -> None:
        x[...] = draw(_generator(*values[count:]), *values[:count], x.shape)

    operator.limits(lambda x, *values: has_dtype(dtypes, selfRef=x))
    return operator


def _uniform(rng: np.random.Generator, low: float, high: float, shape: Value) -> Value:
    return low + (high - low) * rng.random(shape, np.float32)


def _bernoulli(rng: np.random.Generator, chance: Value, shape: Value) -> Value:
    return rng.random(shape) < chance


_normal, _integers = np.random.Generator.normal, np.random.Generator.integers

fills = [
    _fill("Normal", "float mean, float std", _STATE, _normal, REAL),
    _fill("NormalTensor", "float mean, float std", _CAPTURED, _normal, REAL),
    _fill("Uniform", "double from, double to", _STATE.replace("int", "uint"), _uniform, REAL),
    _fill(
        "UniformTensor", "double from, double to", _CAPTURED.replace("int", "uint"), _uniform, REAL
    ),
    _fill("Random", "int64_t from, int64_t to", _STATE, _integers, REAL),
    _fill("RandomTensor", "int64_t from, int64_t to", _CAPTURED, _integers, REAL),
    _fill("Bernoulli", "CS prob", _STATE, _bernoulli, REAL),
    _fill("BernoulliTensor", "CT prob", _STATE, _bernoulli, REAL),
]


@composite("aclnnNormalFloatFloat", f"float mean, float std, {_STATE}, T out!")
def normal(mean: float, spread: float, seed: int, offset: int, out: Value) -> None:
    out[...] = _generator(seed, offset).normal(mean, spread, out.shape)


normal.limits(lambda *values: has_dtype(FLOATS, out=values[-1]))


@composite("aclnnRandperm", f"int64_t n, {_STATE}, T out!")
def permutation(count: int, seed: int, offset: int, out: Value) -> None:
    out[...] = _generator(seed, offset).permutation(count)


permutation.limits(lambda count, seed, offset, out: has_shape((count,), out=out))


def _check_mask(shape: Value, chance: float, **mask: Value) -> None:
    """A mask has one bit for each element, in whole blocks."""
    require(0 <= chance <= 1, f"prob is {chance}, but must be from 0 to 1")
    has_dtype("uint8", **mask)
    has_shape((-(-math.prod(shape) // _MASK_BLOCK) * _MASK_BLOCK // 8,), **mask)


def _mask_maker(name: str, state: str) -> Operator:
    @composite(name, f"CI shape, double prob, {state}, aclDataType probDataType, T out!")
    def operator(shape: list[int], chance: float, *values: Value) -> None:
        *state, _, out = values
        out[...] = np.packbits(_generator(*state).random(out.size * 8) >= chance, bitorder="little")

    operator.limits(lambda shape, chance, *values: _check_mask(shape, chance, out=values[-1]))
    return operator


mask_makers = [
    _mask_maker("aclnnDropoutGenMaskV2", _STATE),
    _mask_maker("aclnnDropoutGenMaskV2Tensor", _CAPTURED),
]


@composite("aclnnDropoutDoMask", "CT self, CT mask, double prob, T out!")
def drop(x: Value, mask: Value, chance: float, out: Value) -> None:
    kept = np.unpackbits(mask, count=x.size, bitorder="little").reshape(x.shape)
    # CANN does not read the mask if the probability is 0 or 1.
    out[...] = np.where(kept if 0 < chance < 1 else chance == 0, x / (1 - chance), 0)


@drop.limits
def _(x: Value, mask: Value, chance: float, out: Value) -> None:
    has_dtype(F3, self=x)
    are_like(x, out=out)
    _check_mask(x.shape, chance, mask=mask)


@composite(
    "aclnnDropoutV3", f"CT input, CT optionalNoiseShape?, double p, {_STATE}, T out!, T maskOut!"
)
def draw_and_drop(
    x: Value, noise: None, chance: float, seed: int, offset: int, *outputs: Value
) -> None:
    out, mask = outputs
    mask_makers[0].maths(x.shape, chance, seed, offset, None, mask)
    drop.maths(x, mask, chance, out)


@draw_and_drop.limits
def _(x: Value, noise: Value, chance: float, seed: int, offset: int, *outputs: Value) -> None:
    require(noise is None, "optionalNoiseShape must be null")
    has_dtype(F3, input=x)
    are_like(x, out=outputs[0])
    _check_mask(x.shape, chance, maskOut=outputs[1])
