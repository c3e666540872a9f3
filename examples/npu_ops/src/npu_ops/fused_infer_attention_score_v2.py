"""The newer form of fused attention, which adds sinks and a quantised query."""

from typing import Any

from unified_ops.typing import TensorSpec

from ._checks import not_covered
from ._fused_attention import key_heads_for, overloads, results, written

_ARGUMENTS = (
    "Tensor query, Tensor key, Tensor value, *, Tensor? query_rope=None, Tensor? key_rope=None, "
    "Tensor? pse_shift=None, Tensor? atten_mask=None, SymInt[]? actual_seq_qlen=None, "
    "SymInt[]? actual_seq_kvlen=None, Tensor? block_table=None, Tensor? dequant_scale_query=None, "
    "Tensor? dequant_scale_key=None, Tensor? dequant_offset_key=None, "
    "Tensor? dequant_scale_value=None, Tensor? dequant_offset_value=None, "
    "Tensor? dequant_scale_key_rope=None, Tensor? quant_scale_out=None, "
    "Tensor? quant_offset_out=None, Tensor? quant_scale_p=None, Tensor? learnable_sink=None, "
    "int num_query_heads=1, int num_key_value_heads=0, float softmax_scale=1.0, "
    'int pre_tokens=2147483647, int next_tokens=2147483647, str input_layout="BSH", '
    "int sparse_mode=0, int block_size=0, int query_quant_mode=0, int key_quant_mode=0, "
    "int value_quant_mode=0, int inner_precise=0, bool return_softmax_lse=False, "
    "int? query_dtype=None, int? key_dtype=None, int? value_dtype=None, "
    "int? query_rope_dtype=None, int? key_rope_dtype=None, int? key_shared_prefix_dtype=None, "
    "int? value_shared_prefix_dtype=None, int? dequant_scale_query_dtype=None, "
    "int? dequant_scale_key_dtype=None, int? dequant_scale_value_dtype=None, "
    "int? dequant_scale_key_rope_dtype=None, int? out_dtype=None"
)
_FIRST_NAMES = {
    "actual_seq_qlen": "actual_seq_lengths",
    "actual_seq_kvlen": "actual_seq_lengths_kv",
    "dequant_scale_key": "key_antiquant_scale",
    "dequant_offset_key": "key_antiquant_offset",
    "dequant_scale_value": "value_antiquant_scale",
    "dequant_offset_value": "value_antiquant_offset",
    "dequant_scale_key_rope": "key_rope_antiquant_scale",
    "quant_scale_out": "quant_scale2",
    "quant_offset_out": "quant_offset2",
    "num_query_heads": "num_heads",
    "softmax_scale": "scale",
    "key_quant_mode": "key_antiquant_mode",
    "value_quant_mode": "value_antiquant_mode",
    "return_softmax_lse": "softmax_lse_flag",
}


def _translate(given: dict[str, Any]) -> dict[str, Any]:
    # Checked here because an inference function that took `**given` would name the lengths too,
    # and each new length would need a new plan.
    not_covered(**{name: given[name] for name in given if name.endswith("_dtype")})
    return {_FIRST_NAMES.get(name, name): value for name, value in given.items()}


def _infer(
    query: TensorSpec,
    key: TensorSpec,
    value: TensorSpec,
    query_rope: TensorSpec | None,
    key_rope: TensorSpec | None,
    atten_mask: TensorSpec | None,
    block_table: TensorSpec | None,
    quant_scale_out: TensorSpec | None,
    quant_scale_p: TensorSpec | None,
    num_query_heads: int,
    num_key_value_heads: int,
    input_layout: str,
    return_softmax_lse: bool,
    attention_out: TensorSpec | None = None,
    softmax_lse: TensorSpec | None = None,
) -> tuple[TensorSpec, TensorSpec]:
    """softmax(softmax_scale * query @ key.T) @ value, and the logarithms of the softmax's sums.

    `learnable_sink` gives each head one more score, which has no value.
    """
    not_covered(quant_scale_p=quant_scale_p)
    tensors = query, key, value, query_rope, key_rope, atten_mask, block_table
    heads = num_query_heads, key_heads_for(num_key_value_heads, num_query_heads=num_query_heads)
    specs = results(*tensors, *heads, input_layout, return_softmax_lse, quant_scale_out is not None)
    return written(specs, attention_out, softmax_lse)


OPS = overloads("npu_fused_infer_attention_score_v2", _ARGUMENTS, _infer, 4, _translate)
