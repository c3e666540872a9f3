"""Transposed products, and what prepares a product's scales and weights."""

import numpy as np

from unified_ops.testing.simulator import Simulator, require

from ._declaring import Call, declare, is_cann_9, not_simulated

_FRACTAL_NZ = 29


def _pack_scale(call: Call) -> None:
    not_simulated(call, "offset")
    call.out[...] = call.scale.view(np.uint32).astype(np.int64) & 0xFFFFE000 | 1 << 46


def _transposed_matmul(call: Call) -> None:
    not_simulated(call, "bias scale")
    require(call.batchSplitFactor == 1, "batchSplitFactor is not simulated")
    product = call.x1.transpose(call.permX1) @ call.x2.transpose(call.permX2)
    call.out[...] = product.transpose(call.permY)


def _format_cast(call: Call) -> None:
    call.dstTensor[...] = call.srcTensor


def add_to(simulator: Simulator) -> None:
    tiled = {"formats": {"x2": _FRACTAL_NZ}}
    declare(simulator, "aclnnTransQuantParamV2", "In scale, In offset?, Out out", _pack_scale)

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
