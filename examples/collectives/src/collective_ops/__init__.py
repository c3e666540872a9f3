"""Ascend operators that compute and communicate in one launch.

Their names and arguments are torch_npu's, less the options for quantisation, masks, shared experts
and tensor parallelism. Each takes a group by the name that `uo.communicator_name` gives.
"""

import unified_ops as uo

from .matmul import matmul_reduce_scatter
from .moe import combine, dispatch


@uo.hookimpl
def unified_ops_operators() -> list[uo.Op]:
    return [combine, dispatch, matmul_reduce_scatter]
