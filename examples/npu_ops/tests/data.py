"""Tensors and calls as plain data, which each framework turns into its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

_random = np.random.default_rng(0)
_CODES = np.arange(128)
_E4M3 = np.where(_CODES < 8, _CODES / 512, (8 + _CODES % 8) * 2.0 ** (_CODES // 8 - 10))
E4M3 = np.concatenate([_E4M3, -_E4M3])
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


@dataclass(frozen=True)
class Data:
    """`values` are bytes for float8. With `swapped`, it is stored with those axes exchanged."""

    values: np.ndarray
    dtype: str
    swapped: tuple[int, int] | None = None
    tiled: bool = False
    on_host: bool = False

    def but(self, **changes):
        return replace(self, **changes)


@dataclass(frozen=True)
class DType:
    """Stands for the framework's own object."""

    name: str


@dataclass(frozen=True)
class Case:
    """`expected` has the results, and then the arguments in `written`. None is not compared.

    Results go through `decode` first. `tolerance` is relative to the largest expected value.
    """

    op: str
    arguments: dict
    expected: list
    written: tuple[str, ...] = ()
    decode: Callable = lambda *outputs: outputs
    tolerance: float = 0.01
    chips: tuple[str, ...] = ("a2",)

    @property
    def has_tiles(self):
        values = [each[0] if isinstance(each, list) else each for each in self.arguments.values()]
        tiled = any(isinstance(each, Data) and each.tiled for each in values)
        return tiled or self.arguments.get("acl_format") == 29


def floats(*shape, dtype="float16", low=-2, high=2):
    """Multiples of 1/32, which every floating dtype holds exactly."""
    return Data(_random.integers(32 * low, 32 * high, shape) / 32, dtype)


def scales(*shape, dtype="float32"):
    return Data(_random.integers(8, 64, shape) / 1024, dtype)


def integers(*shape, dtype="int8", low=-8, high=8):
    return Data(_random.integers(low, high, shape), dtype)


def given(values, dtype="int32"):
    return Data(np.array(values), dtype)


def zeros(*shape, dtype="float16"):
    return Data(np.zeros(shape), dtype)


def packed(numbers, bits, axis=-1):
    """Four-bit numbers, packed along an axis in int32 or in uint8."""
    rows = np.moveaxis(numbers, axis, -1) % 16
    words = rows.reshape(*rows.shape[:-1], -1, bits // 4) @ 16 ** np.arange(bits // 4)
    dtype = "int32" if bits == 32 else "uint8"
    return Data(np.moveaxis(words.astype(dtype), -1, axis), dtype)


def digits(words, count):
    """The four-bit digits of each element, from 0 to 15."""
    words = words.astype(np.int64)
    return np.stack([words // 16**i % 16 for i in range(count)], -1).reshape(len(words), -1)
