"""Flash attention over sequences that are packed one after another."""

from itertools import pairwise
from typing import Any

import unified_ops as uo
from unified_ops.typing import Parameters, TensorSpec

from ._checks import FLOATS, covers, has_dtype, has_rank, has_shape, is_950, not_covered

_ATTRIBUTES = "scale keep_prob pre_tockens next_tockens head_num input_layout inner_precise"
_RESULTS = ("out1", "out2", "out3", "out0")


def _parts(given: dict[str, Any]) -> tuple[list[object], ...]:
    tensors = [given["query"], given["key"], given["value"], None, None, None, given["atten_mask"]]
    lengths = [[], given["actual_seq_qlen"], given["actual_seq_kvlen"]]
    attributes = [given[name] for name in (*_ATTRIBUTES.split(), "sparse_mode")]
    return tensors, lengths, attributes, [given[name] for name in _RESULTS]


def _parameters(**given: Any) -> Parameters:
    return tuple(each for part in _parts(given) for each in part)


def _parameters_on_950(**given: Any) -> Parameters:
    tensors, lengths, attributes, results = _parts(given)
    more = 0, 1, "", given["seed"], given["offset"]  # The default outDtype, pseType and layout.
    return *tensors, *[None] * 6, *lengths, [], [], *attributes, *more, *results


def _lengths(tokens: int, **option: tuple[int, ...] | None) -> list[int]:
    ((name, totals),) = option.items()
    message = f"'{name}' is {totals}, but must be running totals of at most {tokens} tokens"
    uo.check(bool(totals), message)
    lengths = [end - start for start, end in pairwise((0, *totals))]
    uo.check(min(lengths) >= 0, message)
    uo.check(totals[-1] <= tokens, message)
    return lengths


@uo.op(
    "npu_ops::npu_fusion_attention(Tensor query, Tensor key, Tensor value, int head_num, "
    "str input_layout, Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None, "
    "float scale=1., float keep_prob=1., int pre_tockens=2147483647, int next_tockens=2147483647, "
    "int inner_precise=0, int[]? prefix=None, int[]? actual_seq_qlen=None, "
    "int[]? actual_seq_kvlen=None, int sparse_mode=0, bool gen_mask_parallel=True, "
    'bool sync=False, str softmax_layout="", Tensor? sink=None, Tensor? dropout_mask=None, '
    "int seed=0, int offset=0) -> (Tensor, Tensor, Tensor, Tensor, int, int, int)",
    ascend=[
        uo.Aclnn("aclnnFlashAttentionScoreV4", _parameters_on_950, when=is_950),
        uo.Aclnn("aclnnFlashAttentionVarLenScore", _parameters),
    ],
)
def npu_fusion_attention(
    query: TensorSpec, key: TensorSpec, value: TensorSpec, head_num: int, **given: Any
) -> tuple[TensorSpec | int, ...]:
    """The attention, the softmax's maximum and sum, an empty tensor, and three numbers.

    Those are the seed, the offset and the number of scores. They serve dropout, which is not
    covered; nor does anything else depend on `gen_mask_parallel` and `sync`.
    """
    not_covered(**{name: given[name] for name in ("pse", "padding_mask", "sink", "dropout_mask")})
    not_covered(prefix=given["prefix"] or None)
    covers(["TND"], input_layout=given["input_layout"])
    covers([1.0], keep_prob=given["keep_prob"])
    covers([""], softmax_layout=given["softmax_layout"])
    covers(range(5), sparse_mode=given["sparse_mode"])
    has_dtype(FLOATS, query=query)
    has_dtype([query.dtype], key=key, value=value)
    has_dtype(["bool", "uint8"], atten_mask=given["atten_mask"])
    has_rank([3], query=query, key=key, value=value)
    tokens, heads, width = query.shape
    uo.check(heads == head_num, f"'head_num' is {head_num}, but 'query' is {query}")
    has_shape((*key.shape[:2], width), key=key)
    has_shape((*key.shape[:2], value.shape[2]), value=value)
    message = f"'key' is {key}, but its heads must divide the {heads} of 'query'"
    uo.check(key.shape[1] > 0, message)
    uo.check(heads % key.shape[1] == 0, message)
    queries = _lengths(tokens, actual_seq_qlen=given["actual_seq_qlen"])
    keys = _lengths(key.shape[0], actual_seq_kvlen=given["actual_seq_kvlen"])
    message = f"'actual_seq_kvlen' has {len(keys)} sequences, and 'actual_seq_qlen' {len(queries)}"
    uo.check(len(keys) == len(queries), message)
    scores = head_num * sum(q * k for q, k in zip(queries, keys, strict=True))
    out = uo.TensorSpec((tokens, heads, value.shape[2]), query.dtype)
    statistic = uo.TensorSpec((tokens, heads, 8), "float32")
    empty = uo.TensorSpec([0], query.dtype)
    return out, statistic, statistic, empty, given["seed"], given["offset"], scores


OPS = [npu_fusion_attention]
