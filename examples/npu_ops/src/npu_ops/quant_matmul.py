"""The product of two quantised matrices, scaled by row and by column."""

from typing import Any

import unified_ops as uo
from unified_ops.typing import Calls, Operand, TensorSpec

from ._checks import FRACTAL_NZ, HALVES, covers_format, has_dtype, has_rank, has_shape, not_covered
from ._dtypes import FLOAT4, FLOAT8, held, named, relabelled
from ._packing import columns, numbers_in_element

_PLAIN, _TILED = "aclnnQuantMatmulV5", "aclnnQuantMatmulWeightNz"
_E8M0 = "float8_e8m0"


def _kernel(pack_scale: str, *round_mode: int) -> uo.Aclnn:
    def calls(x1: Operand, x2: Operand, scale: Operand, out: Operand, **given: Any) -> Calls:
        row_scale, offset = given["pertoken_scale"], given["offset"]
        # Without row scales, ACLNN mostly wants each float32 scale packed in 64 bits.
        is_integer = x1.dtype in ("int8", "int32")
        takes_floats = out.dtype == "int32" or (out.dtype == "bfloat16" and is_integer)
        packs = scale.dtype == "float32" and row_scale is None and not takes_floats
        if packs:
            longest = scale if offset is None or offset.numel < scale.numel else offset
            packed = uo.Aclnn.scratch(longest.shape, "int64")
            yield pack_scale, (scale, offset, *round_mode, packed)
            scale = packed
        tiled = x2.format == FRACTAL_NZ and (packs or x2.dtype != "int32")
        m, n, k = given["group_sizes"] or (0, 0, 0)
        nothing = uo.Aclnn.scratch([0], out.dtype)
        factors = relabelled(x1, given["x1_dtype"]), relabelled(x2, given["x2_dtype"])
        scales = (
            relabelled(row_scale, given["pertoken_scale_dtype"]),
            relabelled(scale, given["scale_dtype"]),
            None,
        )
        rest = nothing, offset, nothing, given["bias"], False, False, m << 32 | n << 16 | k, out
        yield _TILED if tiled else _PLAIN, (*factors, *scales, *rest)

    return uo.Aclnn.sequence([_PLAIN, _TILED, pack_scale], calls, formats={"x2": "FRACTAL_NZ"})


@uo.op(
    "npu_ops::npu_quant_matmul(Tensor x1, Tensor x2, Tensor scale, *, Tensor? offset=None, "
    "Tensor? pertoken_scale=None, Tensor? bias=None, int? output_dtype=None, int? x1_dtype=None, "
    "int? x2_dtype=None, int? pertoken_scale_dtype=None, int? scale_dtype=None, "
    "int[]? group_sizes=None, Tensor? y_scale=None) -> Tensor",
    ascend=[_kernel("aclnnTransQuantParamV3", 0), _kernel("aclnnTransQuantParamV2")],
)
def npu_quant_matmul(
    x1: TensorSpec,
    x2: TensorSpec,
    scale: TensorSpec,
    offset: TensorSpec | None,
    pertoken_scale: TensorSpec | None,
    bias: TensorSpec | None,
    output_dtype: int | None,
    x1_dtype: int | None,
    x2_dtype: int | None,
    pertoken_scale_dtype: int | None,
    scale_dtype: int | None,
    group_sizes: tuple[int, ...] | None,
    y_scale: TensorSpec | None,
) -> TensorSpec:
    """x1 @ x2 * scale * pertoken_scale + bias. An int32 bias is added before the scales.

    An int32 factor holds eight int4 numbers in each element. `x2` may be in FRACTAL_NZ.
    """
    not_covered(y_scale=y_scale)
    left, right = held(FLOAT4[:1], x1, x1_dtype=x1_dtype), held(FLOAT4[:1], x2, x2_dtype=x2_dtype)
    if x1_dtype is None:
        has_dtype(["int8", "int32", *FLOAT8], x1=x1)
    if x2_dtype is None:
        has_dtype(FLOAT8 if left in FLOAT8 else [left], x2=x2)
    else:
        message = f"'x2_dtype' is {right}, which does not go with 'x1', {x1}"
        uo.check(left in (*FLOAT4, *FLOAT8), message, error=TypeError)
    covers_format([FRACTAL_NZ] if x2_dtype is None else [], x2=x2)
    has_rank(range(2, 7), x1=x1, x2=x2)
    depth = x1.shape[-1] * numbers_in_element(left)
    count = columns(depth, numbers_in_element(right), x2=x2)
    batch = uo.broadcast_shapes(x1=x1.shape[:-2], x2=x2.shape[:-2])

    held([_E8M0], pertoken_scale, pertoken_scale_dtype=pertoken_scale_dtype)
    if held([_E8M0], scale, scale_dtype=scale_dtype) != _E8M0:
        has_dtype(["float32", "bfloat16", "int64", "uint64"], scale=scale)
        has_dtype(["float32"], pertoken_scale=pertoken_scale)
    if scale.ndim == 1 and scale.shape[0] != 1:
        has_shape([count], scale=scale)
    if pertoken_scale is not None and pertoken_scale.ndim == 1 and pertoken_scale.shape[0] != 1:
        has_shape(x1.shape[-2:-1], pertoken_scale=pertoken_scale)
    has_dtype(["float32"], offset=offset)
    has_dtype(["int32", "float32", *HALVES], bias=bias)
    if bias is not None:
        has_shape((*batch, 1, count) if bias.ndim == 3 else [count], bias=bias)
    if group_sizes:
        uo.check(
            len(group_sizes) == 3 and all(0 <= size < 1 << 16 for size in group_sizes),
            f"'group_sizes' is {group_sizes}, but must be three numbers from 0 to 65535",
        )
    dtype = named(["int8", "int32", "float32", *HALVES], "int8", output_dtype=output_dtype)
    return uo.TensorSpec((*batch, x1.shape[-2], count), dtype)


OPS = [npu_quant_matmul]
