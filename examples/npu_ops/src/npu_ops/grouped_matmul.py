"""Multiply each group of rows by its own expert's weight."""

from collections.abc import Sequence
from typing import Any

import unified_ops as uo
from unified_ops.typing import Calls, Operand, TensorSpec

from ._checks import FLOATS, FRACTAL_NZ, covers, covers_format, has_dtype, has_rank, not_covered
from ._dtypes import FLOAT4, FLOAT8, held, named, relabelled
from ._packing import columns, numbers_in_element

Specs = Sequence[TensorSpec]
_V4, _V5, _TILED = "aclnnGroupedMatmulV4", "aclnnGroupedMatmulV5", "aclnnGroupedMatmulWeightNz"
_LISTS = "x weight bias scale offset antiquant_scale antiquant_offset per_token_scale"
_E8M0 = "float8_e8m0"


def _kernel(newest: str) -> uo.Aclnn:
    def calls(x: list[Operand], weight: list[Operand], **given: Any) -> Calls:
        given.update(x=x, weight=weight)
        lists = [
            [relabelled(each, given.get(f"{name}_dtype")) for each in given[name] or ()] or None
            for name in _LISTS.split()
        ]
        modes = given["split_item"], given["group_type"], given["group_list_type"] or 0, 0
        inputs = *lists, given["group_list"], None, None, None, *modes
        tuning, outputs = list(given["tuning_config"] or ()), (given["out"], None, None)
        if weight[0].format == FRACTAL_NZ:
            scales = [each.dtype for each in given["scale"] or ()]
            is_a8w4 = (x[0].dtype, weight[0].dtype) == ("int8", "int32")
            by_group = is_a8w4 and scales[:1] in (["int64"], ["uint64"]) and not given["offset"]
            yield _TILED, (*inputs, tuning, 256 if by_group else 0, *outputs)
        elif newest == _V4 or x[0].dtype in FLOAT8 or given["x_dtype"] or given["weight_dtype"]:
            uo.Aclnn.require(not tuning, f"{_V4} takes no 'tuning_config'")
            yield _V4, (*inputs, *outputs)
        else:
            yield _V5, (*inputs, tuning, *outputs)

    names = list(dict.fromkeys([newest, _V4, _TILED]))
    return uo.Aclnn.sequence(names, calls, formats={"weight": "FRACTAL_NZ"})


def _check_last_size(size: int, **lists: Specs | None) -> None:
    for name, specs in lists.items():
        for spec in specs or ():
            message = f"'{name}' holds {spec}, but the result has {size} columns"
            uo.check(spec.ndim > 0 and spec.shape[-1] == size, message)


@uo.op(
    "npu_ops::npu_grouped_matmul(Tensor[] x, Tensor[] weight, *, Tensor[]? bias=None, "
    "Tensor[]? scale=None, Tensor[]? offset=None, Tensor[]? antiquant_scale=None, "
    "Tensor[]? antiquant_offset=None, Tensor[]? per_token_scale=None, Tensor? group_list=None, "
    "Tensor[]? activation_input=None, Tensor[]? activation_quant_scale=None, "
    "Tensor[]? activation_quant_offset=None, int? split_item=0, int? group_type=None, "
    "int? group_list_type=0, int? act_type=0, int[]? tuning_config=None, int? output_dtype=None, "
    "int? x_dtype=None, int? weight_dtype=None, int? scale_dtype=None, "
    "int? per_token_scale_dtype=None) -> Tensor[]",
    ascend=[_kernel(_V5), _kernel(_V4)],
)
def npu_grouped_matmul(
    x: Specs, weight: Specs, group_list: TensorSpec | None, **given: Any
) -> list[TensorSpec]:
    """One result, whose rows are those of `x[0]` times the weights of their groups.

    `group_list` holds the groups' running totals, or with `group_list_type=1` their sizes. The
    weights are one tensor or one for each group, and may be in FRACTAL_NZ.
    """
    not_covered(**{name: given[name] or None for name in given if name.startswith("activation_")})
    covers([2, 3], split_item=given["split_item"])
    covers([0], group_type=given["group_type"])
    covers([0, None], act_type=given["act_type"])
    covers([0, 1, 2, None], group_list_type=given["group_list_type"])
    message = f"'x' holds {len(x)} tensors, but only one is covered"
    uo.check(len(x) == 1, message, error=NotImplementedError)
    uo.check(len(weight) > 0, "'weight' is empty")
    uo.check(group_list is not None, "'group_list' is None, but group_type=0 needs it")
    has_dtype(["int64"], group_list=group_list)
    has_rank([2 if given["group_list_type"] == 2 else 1], group_list=group_list)
    has_rank([2], x=x[0])
    has_rank([2, 3] if len(weight) == 1 else [2], weight=weight[0])
    for each in weight:
        message = f"'weight' holds {weight[0]} and {each}, which must be alike, in format too"
        uo.check(each.dtype == weight[0].dtype and each.format == weight[0].format, message)
        uo.check(each.shape == weight[0].shape, message)
    experts = weight[0].shape[0] if weight[0].ndim == 3 else len(weight)
    message = f"'group_list' is {group_list}, but 'weight' has {experts} experts"
    uo.check(group_list.shape[0] == experts, message)

    left = held([*FLOAT4, *FLOAT8], x[0], x_dtype=given["x_dtype"])
    right = held([*FLOAT4, *FLOAT8], weight[0], weight_dtype=given["weight_dtype"])
    covers_format([] if right in FLOAT4 else [FRACTAL_NZ], weight=weight[0])
    if given["x_dtype"] is None:
        has_dtype([*FLOATS, "int8", "int32", *FLOAT8], x=x[0])
    if given["weight_dtype"] is None:
        has_dtype(dict.fromkeys([left, "int8", "int32", *FLOAT8]), weight=weight[0])
    for name in ("scale", "per_token_scale"):
        for each in given[name] or [None]:
            held([_E8M0], each, **{f"{name}_dtype": given[f"{name}_dtype"]})
    for each in given["antiquant_scale"] or ():
        has_dtype([x[0].dtype], antiquant_scale=each)
    depth = x[0].shape[1] * numbers_in_element(left)
    count = columns(depth, numbers_in_element(right), weight=weight[0])
    _check_last_size(count, bias=given["bias"], antiquant_offset=given["antiquant_offset"])
    if left not in (*FLOAT4, *FLOAT8):
        _check_last_size(count, scale=given["scale"], antiquant_scale=given["antiquant_scale"])
    dtype = named([*FLOATS, "int8", "int32"], x[0].dtype, output_dtype=given["output_dtype"])
    return [uo.TensorSpec((x[0].shape[0], count), dtype)]


OPS = [npu_grouped_matmul]
