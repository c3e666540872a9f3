"""HCCL's name for a process group of torch."""

from __future__ import annotations

import torch

from unified_ops.adapters.torch import internals
from unified_ops.core.errors import OpValueError


def communicator_name(group: object) -> str | None:
    """None unless `group` is a process group or a device mesh."""
    if not torch.distributed.is_available():
        return None
    from torch.distributed.device_mesh import DeviceMesh

    if isinstance(group, DeviceMesh):
        if group.ndim != 1:
            raise OpValueError(
                f"communicator_name: 'group' is a mesh of {group.ndim} dimensions. Pass one of "
                "them, as mesh.get_group(dimension)"
            )
        group = group.get_group()
    if not isinstance(group, torch.distributed.ProcessGroup):
        return None
    backends = torch.distributed.get_backend_config(group)
    if "npu:hccl" not in backends.split(","):
        raise OpValueError(
            f"communicator_name: 'group' has the backends '{backends}', and so no HCCL "
            "communicator. Make it with backend='hccl'"
        )
    return internals.hccl_name(group)
