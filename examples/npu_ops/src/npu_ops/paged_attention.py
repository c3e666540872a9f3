"""One decoding step over a paged cache. In torch_npu it is an operation of ATB, not of ACLNN."""

from typing import Any

import unified_ops as uo
from unified_ops.typing import TensorSpec

from ._checks import HALVES, covers_format, has_dtype, has_rank, has_shape
from ._fused_attention import kernels

_NO_LIMIT = 2**31 - 1


def _with_atb(**given: Any) -> None:
    import torch_npu

    torch_npu._npu_paged_attention(**given)


def _as_fused_attention(given: dict[str, Any]) -> dict[str, Any]:
    """Other frameworks have no ATB. They make the call that vllm-ascend itself makes without it."""
    uo.Aclnn.require(given["workspace"] is None, "'workspace' is sized for ATB: leave it out")

    def heads_merged(name: str) -> object:
        *rows, heads, width = given[name].shape
        return uo.Aclnn.view(given[name], (*[*rows, 1][:2], heads * width))

    return {
        "query": heads_merged("query"),
        "key": heads_merged("key_cache"),
        "value": heads_merged("value_cache"),
        "actual_seq_lengths_kv": uo.Aclnn.typed(given["context_lens"], "aclIntArray*"),
        "block_table": given["block_table"],
        "num_heads": given["num_heads"],
        "scale": given["scale_value"],
        "pre_tokens": _NO_LIMIT,
        "next_tokens": _NO_LIMIT,
        "input_layout": "BSH",
        "num_key_value_heads": given["num_kv_heads"],
        "block_size": given["key_cache"].shape[1],
        "softmax_lse_flag": False,
        "out0": heads_merged("out"),
        "out1": uo.Aclnn.scratch([0], "float32"),
    }


@uo.op(
    "npu_ops::_npu_paged_attention(Tensor query, Tensor key_cache, Tensor value_cache, "
    "int num_kv_heads, int num_heads, float scale_value, Tensor block_table, Tensor context_lens, "
    "Tensor(a!) out, *, Tensor? workspace=None) -> ()",
    ascend=[uo.Python(_with_atb, framework="torch"), *kernels(3, _as_fused_attention)],
    host=["context_lens"],
)
def paged_attention(
    query: TensorSpec,
    key_cache: TensorSpec,
    value_cache: TensorSpec,
    num_kv_heads: int,
    num_heads: int,
    block_table: TensorSpec,
    context_lens: TensorSpec,
    out: TensorSpec,
) -> None:
    """Write to `out` the attention of each query over the first `context_lens` keys of its blocks.

    `context_lens` stays on the CPU.
    """
    covers_format([], key_cache=key_cache, value_cache=value_cache)
    has_dtype(HALVES, query=query)
    has_dtype([query.dtype], key_cache=key_cache, value_cache=value_cache, out=out)
    has_dtype(["int32"], block_table=block_table, context_lens=context_lens)
    has_rank([3], query=query)
    has_rank([4], key_cache=key_cache, value_cache=value_cache)
    has_rank([2], block_table=block_table)
    batch, heads, width = query.shape
    uo.check(heads == num_heads, f"'num_heads' is {num_heads}, but 'query' is {query}")
    uo.check(
        num_kv_heads > 0 and num_heads % num_kv_heads == 0,
        f"'num_kv_heads' is {num_kv_heads}, which does not divide the {num_heads} of 'num_heads'",
    )
    has_shape((*key_cache.shape[:2], num_kv_heads, width), key_cache=key_cache)
    has_shape((*key_cache.shape[:3], value_cache.shape[3]), value_cache=value_cache)
    has_shape((batch, block_table.shape[1]), block_table=block_table)
    has_shape([batch], context_lens=context_lens)
    has_shape((batch, heads, value_cache.shape[3]), out=out)


OPS = [paged_attention]
