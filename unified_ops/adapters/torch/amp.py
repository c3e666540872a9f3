"""Cast an op's inputs under `torch.autocast`."""

from __future__ import annotations

import contextlib

import torch

from unified_ops.adapters.common import precision
from unified_ops.adapters.torch.tensors import TENSORS, device_of
from unified_ops.core.definition.definition import Definition
from unified_ops.core.dtypes import DType
from unified_ops.core.schema.binding import Values


def cast(op: Definition, values: Values, low: DType | None) -> Values:
    """`values` with the dtypes that the op gets when autocast has the precision `low`."""
    dtypes = precision.cast_dtypes(op, TENSORS.specs(op, values), low)
    return precision.with_casts(op, values, dtypes, lambda x, to: x.to(TENSORS.native_dtypes[to]))


def cast_if_on(op: Definition, values: Values) -> Values:
    """`cast`, for a call that does not pass through the bridge's own kernel for autocast."""
    device = device_of(op, values)
    if device is None or not _is_on(device.type):
        return values
    return cast(op, values, TENSORS.our_dtypes[torch.get_autocast_dtype(device.type)])


def turned_off(device: torch.device) -> contextlib.AbstractContextManager[object]:
    """For a reference or a backward, whose author has already chosen the dtypes."""
    is_on = _is_on(device.type)
    return torch.autocast(device.type, enabled=False) if is_on else contextlib.nullcontext()


def _is_on(kind: str) -> bool:
    return torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
