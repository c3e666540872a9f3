"""Products of matrices and vectors. Computed in float32, whatever `cubeMathType` allows."""

from __future__ import annotations

import numpy as np

from unified_ops.testing.simulator.declaration import Operator, RefusalError, require
from unified_ops.testing.simulator.operators._rules import (
    F3,
    Value,
    broadcast,
    composite,
    has_dtype,
    has_rank,
    has_shape,
)

LIBRARY = "libopapi_nn.so"

_CUBE = "int8_t cubeMathType"


def _check_product(x: Value, y: Value, out: Value, ranks: tuple[int, int] | None) -> None:
    has_dtype(F3, self=x, mat2=y, out=out)
    has_rank(*(ranks[:1] * 2 if ranks else (1, 6)), self=x)
    has_rank(*(ranks[1:] * 2 if ranks else (1, 6)), mat2=y)
    shapes = f"the shapes {x.shape} and {y.shape}"
    require(x.shape[-1] == y.shape[-min(y.ndim, 2)], f"{shapes} have no product")
    try:
        batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    except ValueError:
        raise RefusalError(f"{shapes} have batches that do not broadcast") from None
    has_shape((*batch, *x.shape[-2:-1], *y.shape[1:][-1:]), out=out)


def _product(name: str, text: str, ranks: tuple[int, int] | None = None) -> Operator:
    @composite(name, text, workspace=1024)
    def operator(x: Value, y: Value, out: Value, cube: int = 0) -> None:
        out[...] = x @ y

    operator.limits(lambda x, y, out, cube=0: _check_product(x, y, out, ranks))
    return operator


products = [
    _product("aclnnMatmul", f"CT self, CT mat2, T out!, {_CUBE}"),
    _product("aclnnMm", f"CT self, CT mat2, T out!, {_CUBE}", (2, 2)),
    _product("aclnnBatchMatMul", f"CT self, CT mat2, T out!, {_CUBE}", (3, 3)),
    _product("aclnnMv", f"CT self, CT vec, T out!, {_CUBE}", (2, 1)),
    _product("aclnnDot", "CT self, CT tensor, T out!", (1, 1)),
]


def _sum_with_product(name: str, factors: str, rank: int) -> Operator:
    @composite(name, f"CT self, {factors}, CS beta, CS alpha, T out!, {_CUBE}", aliases=True)
    def operator(
        bias: Value, x: Value, y: Value, beta: float, alpha: float, out: Value, cube: int
    ) -> None:
        # If beta is 0, the bias is ignored, even if it holds NaN.
        out[...] = alpha * (x @ y) + (beta * bias if beta else 0)

    @operator.limits
    def _(
        bias: Value, x: Value, y: Value, beta: float, alpha: float, out: Value, cube: int
    ) -> None:
        _check_product(x, y, out, (rank, rank))
        has_dtype(F3, self=bias)
        has_shape(broadcast(bias, out), out=out)

    return operator


sums_with_products = [
    _sum_with_product("aclnnAddmm", "CT mat1, CT mat2", 2),
    _sum_with_product("aclnnBaddbmm", "CT batch1, CT batch2", 3),
]
