"""The end of a row-parallel linear layer: multiply, sum over the ranks, and keep some rows."""

import unified_ops as uo

STOP_ON_FAILURE = 1


def parameters(self, x2, hcom, out):
    bias, turn = None, 0
    return self, x2, bias, hcom, "sum", turn, STOP_ON_FAILURE, out


@uo.op(
    "collectives::npu_mm_reduce_scatter_base(Tensor self, Tensor x2, str hcom, int world_size) "
    "-> Tensor",
    ascend=uo.Aclnn(
        "aclnnMatmulReduceScatter", parameters, dtypes=["float16", "bfloat16"], dense=["self"]
    ),
    effect=True,
)
def matmul_reduce_scatter(self, x2, world_size):
    """This rank's rows of the sum of `self @ x2` over all ranks of the group `hcom`."""
    uo.check(self.ndim == 2, f"'self' must be a matrix, got the shape {self.shape}")
    uo.check(
        x2.ndim == 2 and x2.shape[0] == self.shape[1],
        f"'x2' must be a matrix of {self.shape[1]} rows, got the shape {x2.shape}",
    )
    uo.check(x2.dtype == self.dtype, f"'x2' must be {self.dtype}, got {x2.dtype}", error=TypeError)
    uo.check(
        world_size > 0 and self.shape[0] % world_size == 0,
        f"'world_size' must divide the {self.shape[0]} rows of 'self', got {world_size}",
    )
    return uo.TensorSpec((self.shape[0] // world_size, x2.shape[1]), self.dtype)
