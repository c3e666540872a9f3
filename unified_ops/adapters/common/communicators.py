"""`uo.communicator_name`: HCCL's name for a framework's group of ranks."""

from __future__ import annotations

import sys

from unified_ops.core.errors import OpTypeError, describe
from unified_ops.core.plugins import extensions


def communicator_name(group: object) -> str:
    """The name that an ACLNN collective takes for `group`. The framework's own will not do.

    Call it on every rank of the group, since it may create the communicator, and call it outside
    compiled or captured code. The name holds only while this process has the group, so do not
    save it.

    Args:
        group: A torch `ProcessGroup` or one-dimensional `DeviceMesh`, the name of a MindSpore
            group, or a Paddle `Group`.

    Example:
        >>> hcom = uo.communicator_name(torch.distributed.group.WORLD)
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
