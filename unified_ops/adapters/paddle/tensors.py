"""Paddle's tensors and dtypes."""

from typing import Any, TypeAlias

import paddle

from unified_ops.adapters.common.call_values import Tensors
from unified_ops.adapters.paddle import build, internals
from unified_ops.core.dtypes import DTYPES
from unified_ops.core.shapes.spec import TensorSpec

Tensor: TypeAlias = paddle.Tensor

_DTYPES = {
    dtype: getattr(paddle, dtype)
    for dtype in DTYPES.values()
    if isinstance(getattr(paddle, dtype, None), paddle.dtype)
}


def format_of(tensor: Tensor) -> int:
    """The private storage format of a tensor on Ascend, or 0. It is always 0 in a graph."""
    bridge = build.module("eager")
    return bridge.storage_format(tensor) if bridge else 0


def in_rows(tensor: Tensor) -> Tensor:
    """`tensor` in the plain format. Most of Paddle's own ops can read no other format."""
    return build.module("eager").in_rows(tensor) if format_of(tensor) else tensor


def device_of(place: internals.Place) -> tuple[str, int]:
    """The runtime's name for the kind of device, and the device's index."""
    if place.is_custom_place():
        return place.custom_device_type(), place.custom_device_id()
    if place.is_gpu_place():
        return "cuda", place.gpu_device_id()
    return ("xpu", place.xpu_device_id()) if place.is_xpu_place() else ("cpu", 0)


class _Tensors(Tensors):
    def spec(self, tensor: Any) -> TensorSpec:
        spec = super().spec(tensor)
        spec.format = format_of(tensor)
        return spec


TENSORS = _Tensors("Paddle", (Tensor,), _DTYPES)
with internals.trying(internals.GRAPHS):
    TENSORS.classes += (internals.VALUE_CLASS,)
