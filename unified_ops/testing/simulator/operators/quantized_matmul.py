"""Matrix products in which one or both factors are quantised."""

from __future__ import annotations

import numpy as np

from unified_ops.testing.simulator.declaration import require
from unified_ops.testing.simulator.descriptor import FRACTAL_NZ
from unified_ops.testing.simulator.operators._products import (
    HALVES,
    MX_BLOCK,
    Call,
    check_layout,
    check_packing,
    declared,
    factors,
    is_transposed,
    not_simulated,
    product,
    widened,
)
from unified_ops.testing.simulator.operators._rules import Value, has_dtype, has_rank, has_shape

LIBRARY = "libopapi_nn.so"


def _multiply(call: Call, row_scale: Value, scale: Value) -> None:
    require(not call.transposeX1 and not call.transposeX2, "transposeX is not simulated")
    if call.out.dtype == np.int32:
        row_scale = scale = None
    y = product(*factors(call.x1, call.x2), row_scale, scale, call.bias)
    call.out[...] = np.rint(y).clip(-128, 127) if call.out.dtype == np.int8 else y


def _check_factors(call: Call, row_scale: Value, scale: Value) -> None:
    has_rank(2, 6, x1=call.x1, x2=call.x2)
    check_packing(call.x1, call.x2)
    if row_scale is None and call.out.dtype in ("float16", "int8"):
        require(scale.dtype.endswith("int64"), "with no scale for each row, scale must be packed")


def _version_4(call: Call) -> None:
    not_simulated(call, "offset")
    _multiply(call, call.pertokenScale, call.scale)


def _check_version_4(call: Call) -> None:
    x1, x2, out = call.x1, call.x2, call.out
    _check_factors(call, call.pertokenScale, call.scale)
    check_layout(x1=x1, x2=x2)
    has_dtype(("int8", "int32"), x1=x1)
    has_dtype(x1.dtype, x2=x2)
    has_dtype((*HALVES, "int8", "int32"), out=out)
    if x1.dtype == "int8":
        require(x1.shape[-1] == x2.shape[-2], f"{x1.shape} and {x2.shape} have no product")
        batch = np.broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
        has_shape((*batch, x1.shape[-2], x2.shape[-1]), out=out)
    require(call.scale.shape in (out.shape[-1:], (1,)), f"scale has shape {call.scale.shape}")
    has_shape(out.shape[-1:], bias=call.bias)
    if call.pertokenScale is None:
        has_dtype(("int32", *["bfloat16", "float32"] * (out.dtype == "bfloat16")), bias=call.bias)
        return
    has_dtype(HALVES, out=out)
    has_dtype("float32", pertokenScale=call.pertokenScale)
    has_shape(x1.shape[-2:-1], pertokenScale=call.pertokenScale)
    has_dtype(("float32", *["bfloat16"] * (out.dtype == "bfloat16")), scale=call.scale)
    has_dtype(("int32", "float32", out.dtype), bias=call.bias)


version_4 = declared(
    "aclnnQuantMatmulV4",
    "CT x1, CT x2, CT scale, CT offset?, CT pertokenScaleOptional?, CT bias?, bool transposeX1, "
    "bool transposeX2, CT out!",
    _version_4,
    _check_version_4,
    dense=("scale", "pertokenScaleOptional", "bias"),
)


def _version_5(call: Call) -> None:
    not_simulated(call, "yScale x1Offset x2Offset yOffset")
    is_simulated = call.x2Scale.ndim == 1 or call.groupSize % 65536 == MX_BLOCK
    require(is_simulated, "groups are not simulated")
    _multiply(call, call.x1Scale, call.x2Scale)


later_versions = [
    declared(
        name,
        "CT x1, CT x2, CT x1Scale?, CT x2Scale, CT yScale?, CT x1Offset?, CT x2Offset?, "
        "CT yOffset?, CT bias?, bool transposeX1, bool transposeX2, int64_t groupSize, T out!",
        _version_5,
        lambda call: _check_factors(call, call.x1Scale, call.x2Scale),
        empty=("x1Offset", "yOffset"),
        formats={"x2": FRACTAL_NZ},
    )
    for name in ("aclnnQuantMatmulV5", "aclnnQuantMatmulWeightNz")
]


def _weight_only(call: Call) -> None:
    not_simulated(call, "quantScale quantOffset")
    x, weight = factors(call.x, call.weight)
    weight = widened(weight, call.antiquantScale, call.antiquantOffset, call.antiquantGroupSize)
    call.y[...] = product(x, weight, None, None, call.bias)


def _check_weight_only(call: Call) -> None:
    x, weight, scale, size = call.x, call.weight, call.antiquantScale, call.antiquantGroupSize
    scales = {"antiquantScale": scale, "antiquantOffset": call.antiquantOffset}
    has_rank(2, 2, x=x, weight=weight)
    check_layout(x=x, weight=weight)
    has_dtype(HALVES, x=x)
    has_dtype(("int8", "int32"), weight=weight)
    has_dtype(x.dtype, y=call.y, **scales)
    has_dtype("float32" if x.dtype == "bfloat16" else "float16", bias=call.bias)

    # The strides say along which axis the values are packed.
    (depth, columns), packed = weight.shape, 8 if weight.dtype == "int32" else 1
    depth, columns = (
        (depth * packed, columns) if is_transposed(weight) else (depth, columns * packed)
    )
    require(x.shape[1] == depth, f"x has rows of {x.shape[1]}, but weight needs {depth}")
    require(max(depth, columns) <= 65535, "k and n must be at most 65535")
    has_shape((x.shape[0], columns), y=call.y)
    has_shape((columns,), bias=call.bias)

    require(size == 0 or (size % 32 == 0 and 0 < size < depth), f"antiquantGroupSize is {size}")
    shapes = [(-(-depth // size), columns)] if size else [(columns,), (1, columns), (1,), (1, 1)]
    require(scale.shape in shapes, f"antiquantScale has shape {scale.shape}, not one of {shapes}")
    has_shape(scale.shape, **scales)
    for name, each in scales.items():
        if each is not None:
            is_along = size and is_transposed(weight) and 1 not in each.shape
            fits = is_transposed(each) if is_along else each.dense
            require(fits, f"{name} must lie as weight does")


weight_only = declared(
    "aclnnWeightQuantBatchMatmulV2",
    "CT x, CT weight, CT antiquantScale, CT antiquantOffsetOptional?, CT quantScaleOptional?, "
    "CT quantOffsetOptional?, CT biasOptional?, int antiquantGroupSize, CT y!",
    _weight_only,
    _check_weight_only,
    dense=("biasOptional",),
)
