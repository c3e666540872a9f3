"""PyTorch's tensors and dtypes, and inference on its symbolic shapes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from unified_ops.adapters.common.call_values import Tensors
from unified_ops.core import lowering
from unified_ops.core.definition.definition import Definition
from unified_ops.core.dtypes import DTYPES, DType
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.schema.binding import Values, items_of

_NAMES = {dtype: dtype.name for dtype in DTYPES.values() if dtype.bits >= 8}
_NAMES[DTYPES["float8_e8m0"]] = "float8_e8m0fnu"

TENSORS = Tensors(
    "PyTorch",
    (torch.Tensor,),
    {dtype: getattr(torch, name) for dtype, name in _NAMES.items() if hasattr(torch, name)},
    (torch.SymInt, torch.SymFloat, torch.SymBool),
)
# Dynamo in torch 2.6 and 2.10 cannot look up a DType, or find a plain string among DTypes.
_BY_NAME = {dtype.name: native for dtype, native in TENSORS.native_dtypes.items()}
_BY_CODE = {dtype.code: native for dtype, native in TENSORS.native_dtypes.items()}


def native_dtypes(value: Any) -> Any:
    """Convert the value of a ScalarType argument, which may be a dtype's name, to torch's dtype."""
    if isinstance(value, (list, tuple)):  # Dynamo in torch 2.6 cannot trace `list | tuple`.
        return [native_dtypes(item) for item in value]
    if isinstance(value, DType):
        return _BY_CODE.get(value.code, value)
    return _BY_NAME.get(value, value) if isinstance(value, str) else value


def bound(op: Definition, args: Values, kwargs: Mapping[str, Any]) -> Values:
    """A checked value for each argument, from what the dispatcher passes."""
    return TENSORS.checked(op, op.bind(args, kwargs))


def device_of(op: Definition, values: Values) -> torch.device | None:
    """The device of the first tensor that is not a host tensor, or None."""
    for index in op.tensor_arguments:
        for item in items_of(values[index]) if index not in op.host else ():
            if isinstance(item, torch.Tensor):
                return item.device
    return None


def is_capturing(device: torch.device) -> bool:
    """Whether the device's current stream is being recorded for a replay."""
    if device.type not in ("cuda", "npu"):
        return False
    module = getattr(torch, device.type)
    with module.device(device):
        return module.is_current_stream_capturing()


def with_numbers_read(op: Definition, values: Values, device: torch.device) -> list[Any]:
    """Replace each tensor that was passed for a number by its contents, for a call on `device`."""
    if is_capturing(device):
        name = op.schema.arguments[TENSORS.runtime_numbers(op, values)[0]].name
        raise OpNotImplementedError(
            f"{op.name}: '{name}' is a tensor, which the replays of a captured graph would not "
            "read again. Pass a number"
        )
    return TENSORS.with_numbers_read(op, values)


def infer(op: Definition, values: Values) -> tuple[Any, ...]:
    """The specs of a call's outputs. Its tensors may be fake, and its sizes symbols."""
    return op.infer(TENSORS.specs(op, values), assume)


def decided_by_data(op: Definition, specs: Values) -> str | None:
    """A message naming the first output whose size or value depends on the data, or None."""
    for output, spec in zip(op.outputs, op.infer(specs), strict=True):
        if output.holds_number and spec is not None:
            return f"the value of '{output.name}' depends on the data"
        if lowering.is_bounded([spec]):
            return f"the size of '{output.name}' depends on the data"
    return None


def assume(condition: bool | torch.SymBool) -> bool:
    """Evaluate a condition on sizes. Assume that it is true if it depends on a tensor's data."""
    if not isinstance(condition, torch.SymBool):
        return bool(condition)
    from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

    try:
        return bool(condition)
    except GuardOnDataDependentSymNode:
        return True  # Inference runs again on the real shapes.
