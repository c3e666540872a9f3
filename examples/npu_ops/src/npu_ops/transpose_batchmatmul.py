"""A batched product whose result has its rows first, and its batch second."""

import unified_ops as uo
from unified_ops.typing import Calls, Operand, TensorSpec

from ._checks import FLOATS, FRACTAL_NZ, covers, has_dtype, has_rank, not_covered

Order = tuple[int, ...] | None
_PLAIN, _TILED = "aclnnTransposeBatchMatMul", "aclnnTransposeBatchMatMulWeightNz"
_AS_GIVEN, _ROWS_FIRST = (0, 1, 2), (1, 0, 2)
_KEEP_DTYPE = 0


def _calls(input: Operand, weight: Operand, perm_x1: Order, perm_x2: Order, out: Operand) -> Calls:
    orders = perm_x1 or _AS_GIVEN, perm_x2 or _AS_GIVEN, _ROWS_FIRST
    numbers = uo.Aclnn.typed(_KEEP_DTYPE, "int8_t"), uo.Aclnn.typed(1, "int32_t")
    function = _TILED if weight.format == FRACTAL_NZ else _PLAIN
    yield function, (input, weight, None, None, *orders, *numbers, out)


@uo.op(
    "npu_ops::npu_transpose_batchmatmul(Tensor input, Tensor weight, *, Tensor? bias=None, "
    "Tensor? scale=None, int[]? perm_x1=None, int[]? perm_x2=None, int[]? perm_y=None, "
    "int? batch_split_factor=1) -> Tensor",
    ascend=uo.Aclnn.sequence([_PLAIN, _TILED], _calls, formats={"weight": "FRACTAL_NZ"}),
)
def npu_transpose_batchmatmul(
    input: TensorSpec,
    weight: TensorSpec,
    bias: TensorSpec | None,
    scale: TensorSpec | None,
    perm_x1: Order,
    perm_x2: Order,
    perm_y: Order,
    batch_split_factor: int | None,
) -> TensorSpec:
    """(input.permute(perm_x1) @ weight.permute(perm_x2)).permute(1, 0, 2)."""
    not_covered(bias=bias, scale=scale)
    covers([1, None], batch_split_factor=batch_split_factor)
    covers([_AS_GIVEN, _ROWS_FIRST, None], perm_x1=perm_x1)
    covers([_AS_GIVEN, (0, 2, 1), None], perm_x2=perm_x2)
    covers([_ROWS_FIRST, None], perm_y=perm_y)
    has_dtype(FLOATS, input=input)
    has_dtype([input.dtype], weight=weight)
    has_rank([3], input=input, weight=weight)
    batch, rows, depth = (input.shape[axis] for axis in perm_x1 or _AS_GIVEN)
    weights, weight_depth, count = (weight.shape[axis] for axis in perm_x2 or _AS_GIVEN)
    message = f"'weight' is {weight}, but 'input' has {batch} matrices with rows of {depth}"
    uo.check(weights == batch, message)
    uo.check(weight_depth == depth, message)
    return uo.TensorSpec((rows, batch, count), input.dtype)


OPS = [npu_transpose_batchmatmul]
