"""Draw a seed and an offset from one of MindSpore's generators, as its own random ops do."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import mindspore
import numpy as np
from mindspore import Tensor, ops

from unified_ops.adapters.mindspore import compiler, internals, target
from unified_ops.core.errors import OpNotImplementedError, OpTypeError, describe

_STEP = 0  # The command of the primitive `Generator` that advances it.


def drawn(generator: object) -> Tensor:
    """Advance the generator, and return the seed and the offset in a host tensor."""
    # Copy them. They are the generator's own memory, which an op would move to the device.
    pair = internals.step(_checked(generator), _stride())
    return Tensor(np.array([each.asnumpy().item() for each in pair], np.int64))


def in_graph(generator: object) -> tuple[Any, ...]:
    """Return a primitive and its arguments. Its first two results are the seed and the offset."""
    if compiler.export_format():
        raise OpNotImplementedError(
            "mindspore.export cannot save a call that draws random numbers, because it cannot save "
            "a generator. Leave the call out of the cell that you export"
        )
    if not internals.DRAWS_IN_GRAPHS:
        raise OpNotImplementedError(
            f"a graph of {internals.RELEASE} may draw again when it recomputes a call, and then "
            "give a wrong gradient. Call a random op in PyNative mode, or upgrade to 2.10"
        )
    state = internals.state_for_graphs(_checked(generator), _waiting())
    primitive = ops.Primitive("Generator").add_prim_attr("side_effect_mem", True).set_device("CPU")
    # Otherwise a recomputed cell would draw again, and get a wrong gradient.
    return primitive.recompute(False), _STEP, (*state, _stride())


def _checked(generator: object) -> mindspore.Generator:
    internals.require(internals.RANDOM)
    if generator is None:
        return mindspore.default_generator
    if not isinstance(generator, mindspore.Generator):
        raise OpTypeError(f"a generator must be a mindspore.Generator, got {describe(generator)}")
    return generator


@functools.cache
def _stride() -> Tensor:
    return Tensor(12, mindspore.int64)


def _waiting() -> Callable[[], None]:
    """A function that waits for the queued graphs. On Ascend it does not wait for the device."""
    runner = target.runner() if target.is_ascend() else None
    return runner.wait_for_backend if runner else internals.synchronize
