"""The built-in backends: the CPU, Ascend, CUDA and XPU."""

from __future__ import annotations

from collections.abc import Mapping

from unified_ops.core.definition.backend import Backend
from unified_ops.core.plugins.hooks import hookimpl


def _describe_ascend(index: int) -> Mapping[str, str]:
    from unified_ops.kernels.ascend import device

    return device.describe(index)


def _describe_cuda(index: int) -> Mapping[str, object]:
    from unified_ops.kernels.cuda import device

    return device.describe(index)


@hookimpl
def unified_ops_backends() -> list[Backend]:
    return [
        Backend("cpu"),
        Backend("ascend", device_types=("npu",), describe=_describe_ascend),
        Backend("cuda", describe=_describe_cuda),
        Backend("xpu"),
    ]
