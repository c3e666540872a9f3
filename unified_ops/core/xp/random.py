"""Random numbers in a reference or a backward, computed from the call's seed and offset."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Any

from unified_ops.core.errors import OpTypeError, describe


class Generator:
    """A schema's Generator, as a reference or a backward sees it.

    Pass it to `xp.random_uniform`, or on to another random op. Each use gives new numbers, and a
    backward that makes the same uses in the same order gets the same ones.
    """

    def __init__(self, drawn: Any, owner: str) -> None:
        # An array of the seed and the offset.
        self._drawn, self._owner = drawn, owner
        self._streams = self._uses = 0
        self._is_handed_on = False

    def _next_stream(self, xp: Any) -> tuple[Any, int]:
        if self._is_handed_on:
            self._move_on(xp)
        self._streams += 1
        return self._drawn, self._streams - 1

    def _handed_on(self, xp: Any) -> Any:
        """The seed and offset to pass to another op, which may use all their streams.

        If this is the generator's first use, they are passed on unchanged.
        """
        if self._is_handed_on or self._streams:
            self._move_on(xp)
        self._is_handed_on = True
        return self._drawn

    def _move_on(self, xp: Any) -> None:
        self._uses += 1
        # Hashing the op's name makes this offset differ from those that another op derives from the
        # same seed and offset. An offset must stay a multiple of 4.
        step = 4 * (zlib.crc32(f"{self._owner} {self._uses}".encode()) + 1)
        self._drawn = xp.ops.add(self._drawn, step)
        self._streams, self._is_handed_on = 0, False


def checked(generator: object) -> Generator:
    if not isinstance(generator, Generator):
        raise OpTypeError(
            "in a reference or a backward, random numbers come from the op's own Generator "
            f"argument, got {describe(generator)}"
        )
    return generator


def uniform(xp: Any, generator: object, shape: Sequence[int]) -> Any:
    """`xp.random_uniform`, for any `xp`."""
    drawn, stream = checked(generator)._next_stream(xp)
    return xp.ops.philox_uniform(xp.zeros(shape, dtype=xp.uint8), drawn, stream)
