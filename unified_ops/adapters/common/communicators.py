"""`uo.communicator_name`: HCCL's name for a framework's group of ranks."""

from __future__ import annotations

import sys

from unified_ops.core.errors import OpTypeError, describe
from unified_ops.core.plugins import extensions


def communicator_name(group: object) -> str:
    """Get HCCL's name for a group of ranks. An ACLNN collective takes that name.

    Call it on every rank of the group, because it may create the communicator. Call it outside
    compiled or captured code. The name is valid only while this process has the group, so do not
    save it.

    Args:
        group: A torch `ProcessGroup` or one-dimensional `DeviceMesh`, the name of a MindSpore
            group, or a Paddle `Group`.

    Returns:
        The name. It is not the framework's own name for the group.

    Raises:
        TypeError: If `group` is none of those.
        ValueError: If the group has no HCCL communicator.

    Example:
        >>> hcom = uo.communicator_name(torch.distributed.group.WORLD)  # doctest: +SKIP
    """
    # A framework that is not imported has no groups.
    for framework in filter(sys.modules.__contains__, extensions.adapter_names()):
        name = extensions.load_adapter(framework)._communicator_name(group)
        if name is not None:
            return name
    raise OpTypeError(
        "communicator_name: 'group' must be a torch ProcessGroup or DeviceMesh, the name of a "
        f"MindSpore group, or a Paddle Group, got {describe(group)}"
    )
