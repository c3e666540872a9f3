"""Draw a seed and an offset from torch's generators, as one op that graphs can hold."""

from __future__ import annotations

import threading
from typing import Any

import torch
from torch import Tensor

from unified_ops.adapters.torch import internals, names
from unified_ops.adapters.torch.graph import onnx
from unified_ops.adapters.torch.tensors import is_capturing
from unified_ops.core.errors import OpNotImplementedError, wrong_type
from unified_ops.core.limits import MAX_INT64

# How much torch_npu's own random ops advance the offset.
_STEP = 12
_lock = threading.Lock()

DRAW = names.define_own(
    "_draw(Tensor nonce, str op, str place, Generator? generator=None) -> Tensor",
    (torch.Tag.nondeterministic_seeded, *names.NOT_CAPTURED),
)


def draw(op: str, argument: str, device: torch.device, generator: object) -> Tensor:
    """Draw a seed and an offset, as two CPU int64, from `generator` or the default of `device`."""
    if not isinstance(generator, torch.Generator | None):
        raise wrong_type(op, argument, "a torch.Generator", generator)
    if onnx.is_exporting():  # ONNX draws in float32, which holds whole numbers up to 2**24.
        return torch.randint(2**24, (2,), device="cpu") * 4
    with internals.never_recomputed(op, above_budget=0):
        try:
            # The draw takes an empty `torch.rand` result as an input. torch knows that `rand` is
            # random, so no compiler merges two draws, and vmap batches them.
            nonce = torch.rand(0, device="cpu")
        except RuntimeError as error:
            raise RuntimeError(f"{op}: {error}") from None
        return DRAW(nonce, op, str(device), generator)


def _drawn(nonce: Tensor, op: str, place: str, generator: torch.Generator | None = None) -> Tensor:
    device = torch.device(place)
    if is_capturing(device):
        raise OpNotImplementedError(
            f"{op}: it draws random numbers on the host, so every replay of a captured graph would "
            "repeat them. Call it outside the capture"
        )
    generator = generator or _default_generator(device)
    if generator.device.type == "cpu":  # A CPU generator has no seed and offset to read.
        seed, offset = int(torch.randint(MAX_INT64, (), generator=generator, device="cpu")), 0
    else:
        with _lock:
            seed, offset = generator.initial_seed(), generator.get_offset()
            generator.set_offset(offset + _STEP)
    return torch.tensor([seed - 2**64 * (seed > MAX_INT64), offset], device="cpu")


def _default_generator(device: torch.device) -> torch.Generator:
    """The device's default generator, or the CPU's if that kind of device has none."""
    generators = getattr(getattr(torch, device.type, None), "default_generators", ())
    return generators[device.index] if generators else torch.default_generator


def _fake(nonce: Tensor, *_: Any) -> Tensor:
    return nonce.new_empty(2, dtype=torch.int64)


def _batched(info: Any, in_dims: object, nonce: Tensor, *rest: Any) -> tuple[Tensor, int]:
    """The vmap rule. It runs under `randomness="different"`, where the nonce is batched."""
    samples = nonce.unbind(0)
    if not samples:
        return nonce.new_empty((0, 2), dtype=torch.int64), 0
    return torch.stack([DRAW(sample, *rest) for sample in samples]), 0


names.own_library().impl(DRAW, _drawn, "CompositeExplicitAutograd")
torch.library.register_fake(DRAW, _fake, lib=names.own_library())
torch.library.register_vmap(DRAW, _batched, lib=names.own_library())
internals.hide_from_dynamo(_drawn, _fake, _batched)
