"""The private names of Paddle that differ between the releases that we support: 3.2 and 3.3."""

import paddle

from unified_ops.adapters.common.bridges import release_of

IS_3_2 = release_of(paddle.__version__) == (3, 2)

# What a trace has noted so far, filed under the address of its program.
if IS_3_2:
    from paddle.jit.pir_dy2static import parameter_recorder
else:
    from paddle.jit.dy2static import parameter_recorder

WRITES = parameter_recorder._global_inplace_map
PARAMETERS = parameter_recorder._global_parameter_recorder
