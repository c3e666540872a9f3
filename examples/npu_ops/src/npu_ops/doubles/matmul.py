"""Quantised, grouped and transposed products."""

import numpy as np

from unified_ops.testing.simulator import Descriptor, Simulator, require

from ._declaring import Call, declare, is_cann_9, not_simulated

_FRACTAL_NZ = 29
_MX_BLOCK = 32


def _int4(packed: np.ndarray, axis: int) -> np.ndarray:
    """An int32 holds eight numbers, with the first in its lowest bits."""
    rows = np.moveaxis(packed, axis, -1)
    digits = (rows[..., None] >> np.arange(0, 32, 4) & 15 ^ 8) - 8
    return np.moveaxis(digits.reshape(*rows.shape[:-1], -1), -1, axis)


def _factors(x: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    x = _int4(x, -1) if x.dtype == np.int32 else x
    if weight.dtype == np.int32:
        weight = _int4(weight, -1 if weight.shape[-2] == x.shape[-1] else -2)
    return x.astype(np.float64), weight.astype(np.float64)


def _check_packing(x: Descriptor, weight: Descriptor) -> None:
    if weight.dtype == "int32":
        depth = x.shape[-1] * (8 if x.dtype == "int32" else 1)
        axis = -1 if weight.shape[-2] == depth else -2
        require(
            weight.strides[axis] == 1, "an int4 weight must be packed along its dense dimension"
        )


def _floats(scale: np.ndarray) -> np.ndarray:
    """A scale of 64 bits has a float32 in its lower half."""
    return scale.astype(np.uint32).view(np.float32) if scale.dtype.kind in "iu" else scale


def _along_depth(scale: np.ndarray, axis: int, depth: int) -> np.ndarray:
    """A microscaling matrix, which holds its blocks in pairs, with a scale for each element."""
    blocks = np.moveaxis(scale, axis, 1).reshape(scale.shape[1 - axis], -1)
    return np.moveaxis(np.repeat(blocks, _MX_BLOCK, 1)[:, :depth], 1, axis)


def _product(
    x: np.ndarray,
    weight: np.ndarray,
    row_scale: np.ndarray | None,
    scale: np.ndarray | None,
    bias: np.ndarray | None,
) -> np.ndarray:
    if scale is not None and scale.ndim == 3:
        depth = x.shape[-1]
        x, weight = x * _along_depth(row_scale, 1, depth), weight * _along_depth(scale, 0, depth)
        row_scale = scale = None
    is_early = bias is not None and bias.dtype == np.int32
    y = x @ weight + (bias if is_early else 0)
    y = y if scale is None else y * _floats(scale)
    y = y if row_scale is None else y * row_scale[:, None]
    return y if bias is None or is_early else y + bias


def _quant_matmul(call: Call) -> None:
    not_simulated(call, "yScale x1Offset x2Offset yOffset")
    require(not call.transposeX1 and not call.transposeX2, "transposeX is not simulated")
    require(
        call.x2Scale.ndim == 1 or call.groupSize % 65536 == _MX_BLOCK, "groups are not simulated"
    )
    scales = (None, None) if call.out.dtype == np.int32 else (call.x1Scale, call.x2Scale)
    y = _product(*_factors(call.x1, call.x2), *scales, call.bias)
    call.out[...] = np.rint(y).clip(-128, 127) if call.out.dtype == np.int8 else y


def _quant_limits(call: Call) -> None:
    _check_packing(call.x1, call.x2)
    if call.x1Scale is None and call.out.dtype in ("float16", "int8"):
        require(call.x2Scale.dtype.endswith("int64"), "without x1Scale, x2Scale must be packed")


def _pack_scale(call: Call) -> None:
    not_simulated(call, "offset")
    call.out[...] = call.scale.view(np.uint32).astype(np.int64) & 0xFFFFE000 | 1 << 46


def _grouped_matmul(call: Call) -> None:
    not_simulated(call, "offset activationInput activationQuantScale activationQuantOffset")
    require(call.groupType == 0 and call.groupListType < 2, "only groups of rows are simulated")
    ends = np.cumsum(call.groupList) if call.groupListType == 1 else call.groupList
    require(np.all(np.diff([0, *ends, len(call.x[0])]) >= 0), f"the groups end at {ends}")

    def of(tensors: list[np.ndarray] | None, group: int) -> np.ndarray | None:
        return tensors and (tensors[0] if call.weight[0].ndim == 3 else tensors)[group]

    for group, rows in enumerate(map(slice, [0, *ends], ends)):
        x, weight = _factors(call.x[0][rows], of(call.weight, group))
        if call.antiquantScale:
            scale, offset = of(call.antiquantScale, group), of(call.antiquantOffset, group)
            parts = weight.reshape(len(np.atleast_2d(scale)), -1, weight.shape[1])
            parts = parts if offset is None else parts + np.atleast_2d(offset)[:, None]
            weight = (parts * np.atleast_2d(scale)[:, None]).reshape(weight.shape)
        if len(x):
            scales = call.perTokenScale and call.perTokenScale[0][rows], of(call.scale, group)
            call.out[0][rows] = _product(x, weight, *scales, of(call.bias, group))


def _transposed_matmul(call: Call) -> None:
    not_simulated(call, "bias scale")
    require(call.batchSplitFactor == 1, "batchSplitFactor is not simulated")
    product = call.x1.transpose(call.permX1) @ call.x2.transpose(call.permX2)
    call.out[...] = product.transpose(call.permY)


def _format_cast(call: Call) -> None:
    call.dstTensor[...] = call.srcTensor


def add_to(simulator: Simulator) -> None:
    tiled = {"formats": {"x2": _FRACTAL_NZ}}
    quantised = (
        "In x1, In x2, In x1Scale?, In x2Scale, In yScale?, In x1Offset?, In x2Offset?, "
        "In yOffset?, In bias?, bool transposeX1, bool transposeX2, int64_t groupSize, Out out"
    )
    for name in ("aclnnQuantMatmulV5", "aclnnQuantMatmulWeightNz"):
        empty = ("x1Offset", "yOffset")
        declare(simulator, name, quantised, _quant_matmul, _quant_limits, empty=empty, **tiled)
    declare(simulator, "aclnnTransQuantParamV2", "In scale, In offset?, Out out", _pack_scale)

    for version, more in {
        "V4": "",
        "V5": "Ints tuningConfig?, ",
        "WeightNz": "Ints tuningConfig?, int64_t quantGroupSize, ",
    }.items():
        declare(
            simulator,
            f"aclnnGroupedMatmul{version}",
            "Ins x, Ins weight, Ins bias?, Ins scale?, Ins offset?, Ins antiquantScale?, "
            "Ins antiquantOffset?, Ins perTokenScale?, In groupList?, Ins activationInput?, "
            "Ins activationQuantScale?, Ins activationQuantOffset?, int64_t splitItem, "
            f"int64_t groupType, int64_t groupListType, int64_t actType, {more}Outs out, "
            "Outs activationFeatureOut?, Outs dynQuantScaleOut?",
            _grouped_matmul,
            lambda call: _check_packing(call.x[0], call.weight[0]),
            formats={"weight": _FRACTAL_NZ} if version == "WeightNz" else None,
            empty=True,
        )

    transposed = (
        "In x1, In x2, In bias?, In scale?, Ints permX1, Ints permX2, Ints permY, "
        "int8_t cubeMathType, int32_t batchSplitFactor, Out out"
    )
    declare(simulator, "aclnnTransposeBatchMatMul", transposed, _transposed_matmul)
    declare(simulator, "aclnnTransposeBatchMatMulWeightNz", transposed, _transposed_matmul, **tiled)
    if is_cann_9(simulator):
        parameters = "In scale, In offset?, int64_t roundMode, Out out"
        declare(simulator, "aclnnTransQuantParamV3", parameters, _pack_scale)
        both = dict.fromkeys(("srcTensor", "dstTensor"), _FRACTAL_NZ)
        parameters = "In srcTensor, Out dstTensor"
        declare(simulator, "aclnnNpuFormatCast", parameters, _format_cast, formats=both)
