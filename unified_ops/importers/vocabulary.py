"""What the constants, helpers and methods in OpPlugin's expressions mean."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from unified_ops.core.dtypes import DTYPES, DType
from unified_ops.core.shapes.checks import check
from unified_ops.importers import result_types, sizes

T = TypeVar("T")

_DTYPE_NAMES = {
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "Float": "float32",
    "Double": "float64",
    "BFloat16": "bfloat16",
    "Bool": "bool",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
    "Float8_e4m3fn": "float8_e4m3fn",
    "Float8_e5m2": "float8_e5m2",
}
CONSTANTS: dict[str, int | DType | None] = {
    "true": True,
    "false": False,
    "True": True,
    "False": False,
    "nullptr": None,
    "nullopt": None,
    "Reduction::None": 0,
    "Reduction::Mean": 1,
    "Reduction::Sum": 2,
    **{f"k{name}": DTYPES[ours] for name, ours in _DTYPE_NAMES.items()},
    **{f"ScalarType::{name}": DTYPES[ours] for name, ours in _DTYPE_NAMES.items()},
}


def plain_name(name: str) -> str:
    """`name` without its C++ namespaces."""
    namespaces = ("", "at", "c10", "std", "torch", "native", "op_infer", "op_plugin", "at_npu")
    return "::".join(part for part in name.split("::") if part not in namespaces)


def _sequence(items: int | Sequence[int] = ()) -> tuple[int, ...]:
    return (items,) if isinstance(items, int) else tuple(items)


def _same(value: T) -> T:
    return value


def _approximation(name: str) -> str:
    check(name in ("none", "tanh"), f"the approximation must be 'none' or 'tanh', not {name!r}")
    return name


def _has_cann(release: str) -> bool:
    # Imported late, because it loads the kernel library, which defining an op does not need.
    from unified_ops.kernels.ascend.device import cann_version

    return cann_version() >= release


_SIZES: dict[str, Callable[..., object]] = {
    **dict.fromkeys(
        ("broadcast_ops_npu_output_size", "clamp_npu_output_size", "infer_size"), sizes.broadcast
    ),
    **dict.fromkeys(("input_same_output_size", "array_to_small_vector"), sizes.shape_of),
    **dict.fromkeys(("reduce_ops_npu_output_size", "sum_npu_output_size"), sizes.reduced),
    **dict.fromkeys(
        ("glu_npu_output_size", "npu_gelu_mul_output_size", "swiglu_backward_infershape"),
        sizes.halved,
    ),
    **{
        f"{mode}_pad{spatial}d_npu_out_size": partial(sizes.padded, spatial)
        for mode in ("reflection", "replication")
        for spatial in (1, 2, 3)
    },
    "adaptive_avg_pool3d_npu_output_size": partial(sizes.resized, 3),
    "addr_npu_output_size": sizes.plus_outer_product,
    "cdist_npu_output_size": sizes.distances,
    "im2col_backward_npu_output_size": sizes.folded,
    "isclose_output_size": sizes.closeness,
    "max_pool2d_out_size": partial(sizes.resized, 2),
    "max_pool3d_output_size": partial(sizes.resized, 3),
    "npu_cross_entropy_loss_loss_output_size": sizes.loss,
    "npu_cross_entropy_loss_lse_for_zloss_output_size": sizes.log_sum_exp,
    "npu_cross_entropy_loss_zloss_output_size": sizes.loss,
    "npu_gather_sparse_index_out_size": sizes.gathered_rows,
    "npu_group_quant_out_size": sizes.group_quantized,
    "npu_moe_token_permute_grad_out_size": sizes.permute_gradient,
    "npu_moe_token_permute_grad_v2_out_size": sizes.token_gradient,
    "npu_moe_token_permute_out_size": sizes.permuted_tokens,
    "npu_moe_token_unpermute_grad_permuted_tokens_out_size": sizes.unpermute_gradient,
    "npu_moe_token_unpermute_grad_probs_out_size": (
        lambda tokens, grad, order, probs: sizes.probs_gradient(probs)
    ),
    "npu_moe_token_unpermute_grad_v2_permuted_tokens_out_size": sizes.token_gradient,
    "npu_moe_token_unpermute_grad_v2_probs_out_size": (
        lambda grad, order, probs: sizes.probs_gradient(probs)
    ),
    "npu_nsa_compress_attention_infer_out_size": sizes.nsa_compressed_attention,
    "npu_nsa_compress_attention_infer_topk_out_size": sizes.nsa_chosen_blocks,
    "npu_nsa_compress_out_size": sizes.nsa_compressed,
    "npu_nsa_select_attention_infer_out_size": sizes.nsa_selected_attention,
    "reduce_lastdim_output_size": lambda x: sizes.reduced(x, -1, False),
    "repeat_npu_output_size": sizes.repeated,
    "rms_norm_npu_output_size": sizes.rms_norm,
    "stack_output_size": sizes.stacked,
    "triangular_solve_output_size": sizes.triangular_solution,
}

FUNCTIONS: dict[str, Callable[..., object]] = {
    **_SIZES,
    **dict.fromkeys(("SmallVector", "ArrayRef", "IntArrayRef", "vector", "array"), _sequence),
    **dict.fromkeys(("const_cast", "typeMetaToScalarType"), _same),
    **dict.fromkeys(("clamp_out_dtype", "clamp_scalar_out_dtype"), result_types.clamped),
    "abs_out_dtype": result_types.magnitude,
    "angle_out_dtype": result_types.angle,
    "npu_group_quant_dst_type": result_types.group_quantized,
    "polar_out_dtype": result_types.polar,
    "promoteTypes": result_types.promoted,
    "result_type": result_types.result_type,
    "npu_gelu_approximate_mode": lambda name: int(_approximation(name) == "tanh"),
    "npu_gelu_approximate_str": _approximation,
    "is_gte_cann_version_820rc1": partial(_has_cann, "8.2.RC1"),
    "get_dimlist_for_tensor": lambda x: tuple(range(len(x.shape))),
    "isIntegralType": lambda dtype, with_bool=False: (
        dtype.is_integer or (with_bool and dtype == "bool")
    ),
    "isFloatingType": lambda dtype: dtype.is_floating,
    "isComplexType": lambda dtype: dtype.is_complex,
    "abs": abs,
    "max": max,
    "min": min,
}

METHODS: dict[str, Callable[..., object]] = {
    **dict.fromkeys(("sizes", "sym_sizes"), sizes.shape_of),
    **dict.fromkeys(
        ("size", "sym_size"), lambda x, dim=None: len(x) if dim is None else x.shape[dim]
    ),
    **dict.fromkeys(("dim", "ndimension"), lambda x: len(x.shape)),
    **dict.fromkeys(("numel", "sym_numel"), lambda x: math.prod(x.shape)),
    **dict.fromkeys(("scalar_type", "dtype"), result_types.dtype_of),
    **dict.fromkeys(("has_value", "defined"), lambda x: x is not None),
    **dict.fromkeys(("value", "data", "c_str", "vec", "expect_int"), _same),
    "value_or": lambda x, other: other if x is None else x,
    "empty": lambda x: len(x) == 0,
    "toDouble": float,
    "toLong": int,
}
