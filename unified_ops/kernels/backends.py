"""The built-in backends: the CPU and Ascend."""

from __future__ import annotations

from collections.abc import Mapping

from unified_ops.core.definition.backend import Backend
from unified_ops.core.plugins.hooks import hookimpl


def _describe_ascend(index: int) -> Mapping[str, str]:
    from unified_ops.kernels.ascend import device

    return device.describe(index)


@hookimpl
def unified_ops_backends() -> list[Backend]:
    return [Backend("cpu"), Backend("ascend", device_types=("npu",), describe=_describe_ascend)]
