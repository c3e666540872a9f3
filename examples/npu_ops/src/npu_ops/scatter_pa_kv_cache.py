"""Write tokens' keys and values to their slots of a paged cache."""

import math

import unified_ops as uo
from unified_ops.typing import Operand, Parameters, TensorSpec

from ._checks import covers, covers_format, has_dtype, has_rank, has_shape, not_covered


def _parameters(
    key: Operand,
    value: Operand,
    key_cache: Operand,
    value_cache: Operand,
    slot_mapping: Operand,
    cache_mode: str | None,
) -> Parameters:
    tensors = key, key_cache, slot_mapping, value, value_cache
    return *tensors, None, None, None, cache_mode, "None", [1, 1], [0, 0]


def _check_tiled(rows: TensorSpec, **cache: TensorSpec) -> None:
    """It is [blocks, ..., block size, 32 bytes], where the dots count the pieces of a token."""
    ((name, spec),) = cache.items()
    has_rank([4, 5], **cache)
    width = 256 // spec.dtype.bits
    message = f"'{name}' is {spec}, which is not {rows} cut in pieces of {width}, as PA_NZ needs"
    uo.check(spec.shape[-1] == width, message)
    uo.check(math.prod(spec.shape[1:-2]) * width == math.prod(rows.shape[1:]), message)


@uo.op(
    "npu_ops::npu_scatter_pa_kv_cache(Tensor key, Tensor value, Tensor(a!) key_cache, "
    "Tensor(b!) value_cache, Tensor slot_mapping, *, Tensor? compress_lens=None, "
    "Tensor? compress_seq_offsets=None, Tensor? seq_lens=None, str? cache_mode='PA_NZ') -> ()",
    ascend=uo.Aclnn("aclnnScatterPaKvCache", _parameters, views=["key_cache", "value_cache"]),
)
def npu_scatter_pa_kv_cache(
    key: TensorSpec,
    value: TensorSpec,
    key_cache: TensorSpec,
    value_cache: TensorSpec,
    slot_mapping: TensorSpec,
    compress_lens: TensorSpec | None,
    compress_seq_offsets: TensorSpec | None,
    seq_lens: TensorSpec | None,
    cache_mode: str | None,
) -> None:
    """Token i goes to the slot `slot_mapping[i]`, or nowhere if that is negative."""
    not_covered(compress_lens=compress_lens, compress_seq_offsets=compress_seq_offsets)
    not_covered(seq_lens=seq_lens)
    covers(["PA_NZ", "Norm", None], cache_mode=cache_mode)
    covers_format([], key_cache=key_cache, value_cache=value_cache)
    has_dtype([key.dtype], key_cache=key_cache)
    has_dtype([value.dtype], value_cache=value_cache)
    has_dtype(["int32", "int64"], slot_mapping=slot_mapping)
    has_rank([3], key=key, value=value)
    has_shape((*key.shape[:2], value.shape[2]), value=value)
    has_shape(key.shape[:1], slot_mapping=slot_mapping)
    if cache_mode == "PA_NZ":
        _check_tiled(key, key_cache=key_cache)
        _check_tiled(value, value_cache=value_cache)
        pieces, width = value_cache.shape[1:-2], value_cache.shape[-1]
        has_shape(
            (key_cache.shape[0], *pieces, key_cache.shape[-2], width), value_cache=value_cache
        )
    else:
        has_rank([4], key_cache=key_cache)
        has_shape((*key_cache.shape[:2], *key.shape[1:]), key_cache=key_cache)
        has_shape((*key_cache.shape[:2], *value.shape[1:]), value_cache=value_cache)


OPS = [npu_scatter_pa_kv_cache]
