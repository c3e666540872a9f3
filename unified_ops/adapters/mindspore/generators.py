"""Draw a seed and an offset from one of MindSpore's generators, as its own random ops do."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import mindspore
import numpy as np
from mindspore import Tensor, ops

from unified_ops.adapters.mindspore import internals, target
from unified_ops.adapters.mindspore.graph import compiler
from unified_ops.core.errors import OpNotImplementedError, OpTypeError, describe

_STEP = 0  # The command of the primitive `Generator` that advances it.


def drawn(generator: object) -> Tensor:
    """Both numbers, in a tensor on the host."""
    # Those tensors are the generator's own memory, which an op on a device would take from it.
    pair = internals.step(_checked(generator), _stride())
    return Tensor(np.array([each.asnumpy() for each in pair], np.int64))


def in_graph(generator: object) -> tuple[Any, ...]:
    """A primitive whose first two results are those numbers, and then its arguments."""
    if compiler.export_format():
        raise OpNotImplementedError(
            "mindspore.export cannot save a call that draws random numbers, because it cannot save "
            "a generator. Leave the call out of the cell that you export"
        )
    state = internals.state_for_graphs(_checked(generator), _waiting())
    primitive = ops.Primitive("Generator").add_prim_attr("side_effect_mem", True).set_device("CPU")
    # A cell that is recomputed would otherwise draw again, and so get another gradient.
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
    """What waits for the graphs that are queued. On Ascend it need not wait for the device."""
    runner = target.runner() if target.is_ascend() else None
    return runner.wait_for_backend if runner else internals.synchronize
