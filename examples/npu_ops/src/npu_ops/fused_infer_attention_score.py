"""Attention for prefill and decoding, over plain keys or a paged cache."""

from unified_ops.typing import TensorSpec

from ._checks import HALVES, has_dtype
from ._fused_attention import key_heads_for, overloads, results, written

_ARGUMENTS = (
    "Tensor query, Tensor key, Tensor value, *, Tensor? pse_shift=None, Tensor? atten_mask=None, "
    "SymInt[]? actual_seq_lengths=None, SymInt[]? actual_seq_lengths_kv=None, "
    "Tensor? dequant_scale1=None, Tensor? quant_scale1=None, Tensor? dequant_scale2=None, "
    "Tensor? quant_scale2=None, Tensor? quant_offset2=None, Tensor? antiquant_scale=None, "
    "Tensor? antiquant_offset=None, Tensor? key_antiquant_scale=None, "
    "Tensor? key_antiquant_offset=None, Tensor? value_antiquant_scale=None, "
    "Tensor? value_antiquant_offset=None, Tensor? block_table=None, "
    "Tensor? query_padding_size=None, Tensor? kv_padding_size=None, "
    "Tensor? key_shared_prefix=None, Tensor? value_shared_prefix=None, "
    "SymInt[]? actual_shared_prefix_len=None, Tensor? query_rope=None, Tensor? key_rope=None, "
    "Tensor? key_rope_antiquant_scale=None, int num_heads=1, float scale=1.0, "
    'int pre_tokens=2147483647, int next_tokens=2147483647, str input_layout="BSH", '
    "int num_key_value_heads=0, int sparse_mode=0, int inner_precise=0, int block_size=0, "
    "int antiquant_mode=0, int key_antiquant_mode=0, int value_antiquant_mode=0, "
    "bool softmax_lse_flag=False"
)


def _infer(
    query: TensorSpec,
    key: TensorSpec,
    value: TensorSpec,
    query_rope: TensorSpec | None,
    key_rope: TensorSpec | None,
    atten_mask: TensorSpec | None,
    block_table: TensorSpec | None,
    quant_scale2: TensorSpec | None,
    num_heads: int,
    num_key_value_heads: int,
    input_layout: str,
    softmax_lse_flag: bool,
    attention_out: TensorSpec | None = None,
    softmax_lse: TensorSpec | None = None,
) -> tuple[TensorSpec, TensorSpec]:
    """softmax(scale * query @ key.T) @ value, and the logarithms of the softmax's sums.

    Every option goes to ACLNN as it is. New lengths need no new plan.
    """
    has_dtype([*HALVES, "int8"], query=query)
    tensors = query, key, value, query_rope, key_rope, atten_mask, block_table
    heads = num_heads, key_heads_for(num_key_value_heads, num_heads=num_heads)
    specs = results(*tensors, *heads, input_layout, softmax_lse_flag, quant_scale2 is not None)
    return written(specs, attention_out, softmax_lse)


OPS = overloads("npu_fused_infer_attention_score", _ARGUMENTS, _infer, 3, dict)
