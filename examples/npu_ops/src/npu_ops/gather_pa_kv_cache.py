"""Read sequences' keys and values out of a paged cache."""

import unified_ops as uo
from unified_ops.typing import Operand, Parameters, TensorSpec

from ._checks import covers_format, has_dtype, has_rank, has_shape


def _parameters(is_seq_lens_cumsum: bool, **given: Operand) -> Parameters:
    tensors = "key_cache value_cache block_tables seq_lens key value seq_offset"
    return *(given[name] for name in tensors.split()), "Norm", is_seq_lens_cumsum


@uo.op(
    "npu_ops::npu_gather_pa_kv_cache(Tensor key_cache, Tensor value_cache, Tensor block_tables, "
    "Tensor seq_lens, Tensor(a!) key, Tensor(b!) value, *, Tensor? seq_offset=None, "
    "bool is_seq_lens_cumsum=False) -> ()",
    ascend=uo.Aclnn("aclnnGatherPaKvCache", _parameters),
)
def npu_gather_pa_kv_cache(
    key_cache: TensorSpec,
    value_cache: TensorSpec,
    block_tables: TensorSpec,
    seq_lens: TensorSpec,
    key: TensorSpec,
    value: TensorSpec,
    seq_offset: TensorSpec | None,
    is_seq_lens_cumsum: bool,
) -> None:
    """Fill `key` and `value` with each sequence in turn, from the block of its `seq_offset` on."""
    covers_format([], key_cache=key_cache, value_cache=value_cache)
    has_dtype([key_cache.dtype], key=key)
    has_dtype([value_cache.dtype], value=value)
    has_dtype(["int32", "int64"], block_tables=block_tables)
    has_dtype([block_tables.dtype], seq_lens=seq_lens, seq_offset=seq_offset)
    has_rank([4], key_cache=key_cache, value_cache=value_cache)
    has_rank([3], key=key)
    has_rank([2], block_tables=block_tables)
    has_shape((*key_cache.shape[:2], *value_cache.shape[2:]), value_cache=value_cache)
    has_shape((key.shape[0], *key_cache.shape[2:]), key=key)
    has_shape((key.shape[0], *value_cache.shape[2:]), value=value)
    has_shape([block_tables.shape[0] + is_seq_lens_cumsum], seq_lens=seq_lens)
    has_shape(block_tables.shape[:1], seq_offset=seq_offset)


OPS = [npu_gather_pa_kv_cache]
