"""Grouped matrix products, with groups either of rows or along the summed dimension."""

from __future__ import annotations

import numpy as np

from unified_ops.testing.simulator.declaration import require
from unified_ops.testing.simulator.descriptor import FRACTAL_NZ
from unified_ops.testing.simulator.operators._products import (
    HALVES,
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
from unified_ops.testing.simulator.operators._rules import F3, Value, has_dtype, has_rank, has_shape

LIBRARY = "libopapi_transformer.so"

_BY_ROWS, _BY_TERMS = 0, 2


def _multiply(call: Call) -> None:
    """Rows past the last group are not written."""
    not_simulated(call, "offset activationInput activationQuantScale activationQuantOffset")
    require(call.groupListType < 2, "only running totals and counts are simulated")
    (x,), (out,) = call.x, call.out
    ends = np.cumsum(call.groupList) if call.groupListType == 1 else call.groupList
    total = x.shape[call.groupType == _BY_TERMS]
    require(np.all(np.diff([0, *ends, total]) >= 0), f"the groups end at {ends}")

    def of(tensors: Value, group: int) -> Value:
        return tensors and (tensors[0] if call.weight[0].ndim == 3 else tensors)[group]

    for group, part in enumerate(map(slice, [0, *ends], ends)):
        if call.groupType == _BY_TERMS:
            out[group] = np.matmul(*factors(x[:, part], call.weight[0][part]))
        elif part.start < part.stop:
            rows, weight = factors(x[part], of(call.weight, group))
            if call.antiquantScale:
                offset = of(call.antiquantOffset, group)
                weight = widened(weight, of(call.antiquantScale, group), offset)
            scales = call.perTokenScale and call.perTokenScale[0][part], of(call.scale, group)
            out[part] = product(rows, weight, *scales, of(call.bias, group))


def _check(call: Call) -> None:
    require(call.splitItem in (2, 3) and len(call.x) == 1, "only one x and one out are simulated")
    require(call.groupType in (_BY_ROWS, _BY_TERMS), f"groupType is {call.groupType}")
    require(call.groupList is not None, "groupList is null")
    x, weight, out, groups = call.x[0], call.weight[0], call.out[0], call.groupList.shape[0]
    has_dtype("int64", groupList=call.groupList)
    require(groups <= 1024, "there are more than 1024 groups")
    has_rank(2, 2, x=x)
    check_layout(x=x, weight=weight)
    check_packing(x, weight)
    if call.groupType == _BY_TERMS:
        require(is_transposed(x) or x.numel == 1, "with groupType 2, x must be transposed")
        require(not is_transposed(weight), "with groupType 2, weight must not be transposed")
        require(call.bias is None, "with groupType 2, there is no bias")
        has_shape((x.shape[1], out.shape[-1]), weight=weight)
        has_shape((groups, x.shape[0], weight.shape[1]), out=out)
    else:
        require(not is_transposed(x), "with groupType 0, x must not be transposed")
        if len(call.weight) == 1 and weight.ndim == 3 and weight.dtype in (*F3, "int8"):
            has_shape((groups, x.shape[1], out.shape[-1]), weight=weight)
            has_shape((x.shape[0], weight.shape[2]), out=out)
    _check_dtypes(call, x, weight, out)


def _check_dtypes(call: Call, x: Value, weight: Value, out: Value) -> None:
    bias, scale, row_scale = (
        each and each[0] for each in (call.bias, call.scale, call.perTokenScale)
    )
    if weight.dtype in F3:
        has_dtype(weight.dtype, x=x, out=out)
        has_dtype(("float32", *["float16"] * (x.dtype == "float16")), bias=bias)
        require(scale is None and row_scale is None, "floating factors take no scales")
    elif x.dtype == weight.dtype == "int8":
        has_dtype((*HALVES, "int8", "int32"), out=out)
        has_dtype("int32", bias=bias)
        if out.dtype in HALVES:
            require(scale is not None, "scale is null")
            has_dtype("bfloat16" if out.dtype == "bfloat16" else "float32", scale=scale)
            has_shape((*weight.shape[:-2], out.shape[-1]), scale=scale)
            has_dtype("float32", perTokenScale=row_scale)
            has_shape(x.shape[:1], perTokenScale=row_scale)


versions = [
    declared(
        f"aclnnGroupedMatmul{version}",
        "CL x, CL weight, CL biasOptional?, CL scaleOptional?, CL offsetOptional?, "
        "CL antiquantScaleOptional?, CL antiquantOffsetOptional?, CL perTokenScaleOptional?, "
        "CT groupListOptional?, CL activationInputOptional?, CL activationQuantScaleOptional?, "
        "CL activationQuantOffsetOptional?, int64_t splitItem, int64_t groupType, "
        f"int64_t groupListType, int64_t actType, {more}L out!, "
        "L activationFeatureOutOptional!?, L dynQuantScaleOutOptional!?",
        _multiply,
        _check,
        inplace=("out",),
        formats={"weight": FRACTAL_NZ} if version == "WeightNz" else {},
        empty=True,
    )
    for version, more in {
        "V4": "",
        "V5": "CI tuningConfigOptional?, ",
        "WeightNz": "CI tuningConfigOptional?, int64_t quantGroupSize, ",
    }.items()
]
