"""Dynamic quantisation, by row and by block."""

import numpy as np

from unified_ops.testing.simulator import Simulator, require

from ._declaring import Call, declare, is_cann_9, not_simulated

# By aclDataType. 3 is int32, which holds eight int4 numbers.
_LARGEST = {2: 127, 3: 7, 35: 57344, 36: 448, 40: 6, 41: 1.75}
_FLOAT4 = {40: np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6]), 41: np.arange(8) / 4}


def _by_row(call: Call) -> None:
    not_simulated(call, "groupIndexOptional offsetOut")
    x = call.x if call.smoothScalesOptional is None else call.x * call.smoothScalesOptional
    largest, limit = np.abs(x).max(-1), np.float32(_LARGEST[call.dstType])
    call.scaleOut[...] = largest / limit
    y = np.nan_to_num(x * (limit / largest)[..., None])
    if call.dstType == 3:
        digits = np.rint(y).astype(np.int8).view(np.uint8) & 15
        y = np.ascontiguousarray(digits[..., 0::2] | digits[..., 1::2] << 4).view("<i4")
    call.yOut[...] = np.rint(y) if call.dstType == 2 else y


def _rounded(y: np.ndarray, magnitudes: np.ndarray, mode: str) -> np.ndarray:
    if mode == "floor":
        values = np.concatenate([-magnitudes[:0:-1], magnitudes])
        return values[np.maximum(np.searchsorted(values, y, "right") - 1, 0)]
    middles = (magnitudes[1:] + magnitudes[:-1]) / 2
    return np.copysign(magnitudes[np.searchsorted(middles, np.abs(y), "right")], y)


def _by_block(call: Call) -> None:
    require(not getattr(call, "dstTypeMax", 0), "dstTypeMax is not simulated")
    axis, limit = call.axis % call.x.ndim, _LARGEST[call.dstType]
    x = np.moveaxis(call.x, axis, -1).astype(np.float64)
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % (2 * call.blocksize))])
    largest = np.abs(padded).reshape(*x.shape[:-1], -1, call.blocksize).max(-1)
    if call.scaleAlg == 1:
        exponents = np.ceil(np.log2(largest / limit))
    else:
        exponents = np.floor(np.log2(largest)) - np.floor(np.log2(limit))
    scales = 2.0 ** exponents.clip(-127, 127)
    y = x / np.repeat(scales, call.blocksize, -1)[..., : x.shape[-1]]
    if call.roundMode != "rint":  # The simulator itself rounds what is written in that way.
        y = _rounded(y, _FLOAT4[call.dstType], call.roundMode)
    call.yOut[...] = np.moveaxis(y, -1, axis)
    call.mxscaleOut[...] = np.moveaxis(scales.reshape(*x.shape[:-1], -1, 2), -2, axis)


def add_to(simulator: Simulator) -> None:
    # It replaces the simulator's own, which gives only int8.
    declare(
        simulator,
        "aclnnDynamicQuantV2",
        "In x, In smoothScalesOptional?, In groupIndexOptional?, int64_t dstType, Out yOut, "
        "Out scaleOut, Out offsetOut?",
        _by_row,
    )
    versions = {"": ""}
    if is_cann_9(simulator):
        versions["V3"] = "double dstTypeMax, double maxLowBound, "
    for version, bounds in versions.items():
        parameters = (
            "In x, int64_t axis, char* roundMode, int64_t dstType, int64_t blocksize, "
            f"int64_t scaleAlg, {bounds}Out yOut, Out mxscaleOut"
        )
        declare(simulator, f"aclnnDynamicMxQuant{version}", parameters, _by_block)
