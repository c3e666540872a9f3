"""A bad argument, or an option that is not covered, gets an error that names it and the op."""

import pytest
from cases import CASES
from cases.attention import FIRST, SECOND
from data import DType, floats, given, integers

ANY = floats(2, 2)

# Each changes the first argument that it lists, in the op's first case or in the one named.
BAD = [
    ("npu_swiglu", {"input": floats(5, 31)}),
    ("npu_swiglu", {"dim": 2}),
    ("npu_rms_norm", {"gamma": floats(31)}),
    ("npu_rms_norm", {"input": integers(5, 32)}),
    ("npu_add_rms_norm", {"x2": floats(4, 32, dtype="bfloat16")}),
    ("npu_add_rms_norm", {"gamma": floats(32)}),
    ("npu_rotary_mul", {"r2": floats(1, 3, 1, 32)}),
    ("npu_rotary_mul", {"r1": floats(1, 2, 1, 64), "r2": floats(1, 2, 1, 64)}),
    ("npu_interleave_rope", {"cos": floats(3, 2, 1, 64)}),
    ("npu_dynamic_quant", {"input": floats(96)}),
    ("npu_dynamic_quant", {"dst_type": DType("float32")}),
    ("npu_dynamic_mx_quant: float4", {"axis": 2}),
    ("npu_dynamic_mx_quant: float4", {"block_size": 48}),
    ("npu_convert_weight_to_int4pack", {"weight": integers(3, 12, dtype="int32")}),
    ("npu_format_cast", {"input": integers(20)}),
    ("npu_quant_matmul", {"x2": integers(60, 32)}),
    ("npu_quant_matmul", {"x1": floats(6, 64)}),
    ("npu_quant_matmul", {"pertoken_scale": floats(5, dtype="float32")}),
    ("npu_quant_matmul", {"scale_dtype": 293}),
    ("npu_quant_matmul", {"group_sizes": (1, 1)}),
    ("npu_grouped_matmul: int8", {"group_list": given([6], "int64")}),
    ("npu_grouped_matmul: int8", {"group_list": None}),
    ("npu_grouped_matmul: int8", {"weight": [integers(3, 60, 32)]}),
    ("npu_grouped_matmul: int8", {"scale": [floats(3, 31)]}),
    ("npu_transpose_batchmatmul", {"weight": floats(2, 32, 16)}),
    ("npu_scatter_pa_kv_cache", {"key_cache": floats(3, 4, 2, 16)}),
    ("npu_scatter_pa_kv_cache", {"key_cache": floats(3, 4, 2, 32), "cache_mode": "PA_NZ"}),
    ("npu_scatter_pa_kv_cache", {"slot_mapping": given([1])}),
    ("npu_gather_pa_kv_cache", {"seq_lens": given([5, 2, 1])}),
    ("npu_kv_rmsnorm_rope_cache", {"index": given([9, 2, 1, 7])}),
    ("npu_kv_rmsnorm_rope_cache", {"ckv_cache": floats(3, 4, 1, 32)}),
    (FIRST, {"num_heads": 0}),
    (FIRST, {"num_key_value_heads": 3}),
    (FIRST, {"key": floats(27, 2, 16)}),
    (FIRST, {"query": floats(5, 128)}),
    (f"{FIRST}: paged, out", {"attention_out": floats(4, 4, 32)}),
    (SECOND, {"block_table": given([[3, 1], [0, 2]], "int64")}),
    (SECOND, {"key_rope": ANY}),
    ("npu_fusion_attention", {"actual_seq_qlen": (3, 6)}),
    ("npu_fusion_attention", {"head_num": 2}),
    ("_npu_paged_attention", {"out": floats(2, 4, 16)}),
]
NOT_COVERED = [
    ("npu_swiglu", {"input": integers(5, 32)}),
    ("npu_rotary_mul", {"rotate": ANY}),
    ("npu_rotary_mul", {"rotary_mode": "quarter"}),
    ("npu_dynamic_quant", {"quant_mode": "perchannel"}),
    ("npu_dynamic_quant", {"group_index": given([4])}),
    ("npu_dynamic_mx_quant: float4", {"dst_type_max": 6.0}),
    ("npu_format_cast", {"customize_dtype": DType("bfloat16")}),
    ("npu_format_cast", {"acl_format": 3}),
    ("npu_quant_matmul", {"y_scale": ANY}),
    ("npu_grouped_matmul: int8", {"split_item": 0}),
    ("npu_grouped_matmul: int8", {"act_type": 1}),
    ("npu_grouped_matmul: int8", {"activation_input": [ANY]}),
    ("npu_transpose_batchmatmul", {"batch_split_factor": 3}),
    ("npu_scatter_pa_kv_cache", {"compress_lens": given([1])}),
    ("npu_kv_rmsnorm_rope_cache", {"cache_mode": "PA_BLK_NZ"}),
    (FIRST, {"input_layout": "NSD"}),
    (SECOND, {"key_dtype": 290}),
    (SECOND, {"quant_scale_p": ANY}),
    ("npu_fusion_attention", {"keep_prob": 0.5}),
    ("npu_fusion_attention", {"input_layout": "BSH"}),
]


def refuses(framework, name, changes, errors):
    case = CASES.get(name) or next(case for case in CASES.values() if case.op == name)
    arguments = framework.arguments({**case.arguments, **changes})
    # A YAML entry names an argument within the expression that refused it.
    quote = r"\b" if case.op == "npu_swiglu" else "'"
    with pytest.raises(errors, match=rf"npu_ops::{case.op}\b.*{quote}{next(iter(changes))}{quote}"):
        getattr(framework.ops, case.op)(**arguments)


def label(value):
    return value if isinstance(value, str) else next(iter(value))


@pytest.mark.parametrize(("name", "changes"), BAD, ids=label)
def test_a_bad_argument(framework, name, changes):
    refuses(framework, name, changes, (TypeError, ValueError, IndexError))


@pytest.mark.parametrize(("name", "changes"), NOT_COVERED, ids=label)
def test_an_option_that_is_not_covered(framework, name, changes):
    refuses(framework, name, changes, NotImplementedError)
