"""Ascend operators that compute and communicate in one launch.

They have the names and arguments of torch_npu's ops, without the options for quantisation, masks,
shared experts and tensor parallelism. Each takes the name of a process group, which you get from
`uo.communicator_name(group)`.
"""

import unified_ops as uo

from .matmul import matmul_reduce_scatter
from .moe import combine, dispatch


@uo.hookimpl
def unified_ops_operators() -> list[uo.Op]:
    return [combine, dispatch, matmul_reduce_scatter]
