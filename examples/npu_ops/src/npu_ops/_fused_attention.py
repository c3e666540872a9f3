"""What the ops over aclnnFusedInferAttentionScore share: its parameters, and its results."""

from collections.abc import Callable, Mapping
from typing import Any

import unified_ops as uo
from unified_ops.typing import Parameters, TensorSpec

from ._checks import HALVES, covers, has_dtype, has_rank, has_shape, is_950
from ._dtypes import FLOAT8

# Version 3's, under the names of npu_fused_infer_attention_score. Later versions add to each list.
_INPUTS = (
    "pse_shift atten_mask actual_seq_lengths actual_seq_lengths_kv dequant_scale1 quant_scale1 "
    "dequant_scale2 quant_scale2 quant_offset2 antiquant_scale antiquant_offset block_table "
    "query_padding_size kv_padding_size key_antiquant_scale key_antiquant_offset "
    "value_antiquant_scale value_antiquant_offset key_shared_prefix value_shared_prefix "
    "actual_shared_prefix_len query_rope key_rope key_rope_antiquant_scale"
)
_ATTRIBUTES = (
    "num_heads scale pre_tokens next_tokens input_layout num_key_value_heads sparse_mode "
    "inner_precise block_size antiquant_mode softmax_lse_flag key_antiquant_mode "
    "value_antiquant_mode"
)
_ADDED = {
    3: ("", ""),
    4: ("dequant_scale_query learnable_sink", "query_quant_mode"),
    5: ("dequant_scale_query learnable_sink q_start kv_start", "query_quant_mode pse_type"),
}
# That of the query, and then that of the result if it differs.
_LAYOUTS = (
    *("BSH", "BSND", "BNSD", "TND", "NTD", "BNSD_BSND", "BSH_BNSD", "BSND_BNSD", "NTD_TND"),
    *("BSH_NBSD", "BSND_NBSD", "BNSD_NBSD", "TND_NTD"),
)


def kernels(
    version: int, translate: Callable[[dict[str, Any]], Mapping[str, Any]], **options: Any
) -> list[uo.Aclnn]:
    """Version 5 on the Ascend 950, and else `version`. `translate` gives the names above."""

    def kernel(version: int, when: Callable[..., bool] | None) -> uo.Aclnn:
        def parameters(**arguments: Any) -> Parameters:
            given, (inputs, attributes) = translate(arguments), _ADDED[version]
            return (
                *(given["query"], [given["key"]], [given["value"]]),
                *(given.get(name) for name in f"{_INPUTS} {inputs}".split()),
                *(given.get(name, 0) for name in f"{_ATTRIBUTES} {attributes}".split()),
                *(given["out0"], given["out1"]),
            )

        name = f"aclnnFusedInferAttentionScoreV{version}"
        return uo.Aclnn(name, parameters, when=when, **options)

    return [kernel(5, is_950), kernel(version, None)]


def key_heads_for(key_heads: int, **option: int) -> int:
    """The number of key heads, where 0 stands for the query heads that `option` gives."""
    ((name, heads),) = option.items()
    uo.check(heads > 0, f"'{name}' is {heads}, but must be positive")
    uo.check(
        key_heads == 0 or (key_heads > 0 and heads % key_heads == 0),
        f"'num_key_value_heads' is {key_heads}, which does not divide the {heads} of '{name}'",
    )
    return key_heads or heads


def _sizes(layout: str, heads: int, **tensor: TensorSpec) -> dict[str, int]:
    """The sizes by their letters, with H taken apart into N heads of width D."""
    ((name, spec),) = tensor.items()
    message = f"'{name}' is {spec}, which is not {layout} with {heads} heads"
    uo.check(spec.ndim == len(layout), message)
    sizes = dict(zip(layout, spec.shape, strict=True))
    if "H" in sizes:
        uo.check(sizes["H"] % heads == 0, message)
        sizes.update(N=heads, D=sizes["H"] // heads)
    uo.check(sizes["N"] == heads, message)
    return sizes


def _head_width(layout: str, heads: int, paged: bool, **tensor: TensorSpec) -> int:
    """A paged cache is BSH or BNSD with blocks for B, or that with D cut in pieces around S."""
    (spec,) = tensor.values()
    if not paged:
        return _sizes(layout, heads, **tensor)["D"]
    has_rank([3, 4, 5], **tensor)
    sizes = _sizes({3: "BSH", 4: "BNSD", 5: "BNPSD"}[spec.ndim], heads, **tensor)
    return sizes.get("P", 1) * sizes["D"]


def results(
    query: TensorSpec,
    key: TensorSpec,
    value: TensorSpec,
    query_rope: TensorSpec | None,
    key_rope: TensorSpec | None,
    atten_mask: TensorSpec | None,
    block_table: TensorSpec | None,
    heads: int,
    key_heads: int,
    input_layout: str,
    wants_lse: bool,
    quantises: bool,
) -> tuple[TensorSpec, TensorSpec]:
    """The attention and the logarithms of the softmax's sums. Lengths are left to ACLNN."""
    covers(_LAYOUTS, input_layout=input_layout)
    has_dtype([*HALVES, "int8", FLOAT8[0]], query=query)
    has_dtype(dict.fromkeys([query.dtype, "int8", FLOAT8[0]]), key=key)
    has_dtype([key.dtype], value=value)
    has_dtype(["bool", "int8", "uint8"], atten_mask=atten_mask)
    has_dtype(["int32"], block_table=block_table)
    has_rank([2], block_table=block_table)
    layout, _, out_layout = input_layout.partition("_")
    sizes, paged = _sizes(layout, heads, query=query), block_table is not None
    width = _head_width(layout, key_heads, paged, key=key)
    uo.check(width == sizes["D"], f"'key' is {key}, but the heads of 'query' are {sizes['D']} wide")
    uo.check(
        (query_rope is None) == (key_rope is None), "'query_rope' and 'key_rope' must come together"
    )
    if query_rope is not None:
        has_shape((*query.shape[:-1], *query_rope.shape[-1:]), query_rope=query_rope)
    sizes["D"] = _head_width(layout, key_heads, paged, value=value)
    sizes["H"] = heads * sizes["D"]
    if quantises:
        dtype = "int8"
    elif query.dtype in HALVES:
        dtype = query.dtype
    else:
        dtype = "float16" if query_rope is None else query_rope.dtype
    rows = [sizes[letter] for letter in ("TN" if "T" in sizes else "BNS")]
    out = uo.TensorSpec([sizes[letter] for letter in out_layout or layout], dtype)
    return out, uo.TensorSpec((*rows, 1) if wants_lse else [0], "float32")


def written(
    specs: tuple[TensorSpec, TensorSpec],
    attention_out: TensorSpec | None,
    softmax_lse: TensorSpec | None,
) -> tuple[TensorSpec, TensorSpec]:
    """`specs`, or the tensors that an `out` overload is given to hold them."""
    out, lse = specs
    if attention_out is None or softmax_lse is None:
        return specs
    has_dtype([out.dtype], attention_out=attention_out)
    has_shape(out.shape, attention_out=attention_out)
    if lse.ndim > 1:  # Otherwise it is not wanted, and any tensor will do.
        has_dtype([lse.dtype], softmax_lse=softmax_lse)
        has_shape(lse.shape, softmax_lse=softmax_lse)
    return attention_out, softmax_lse


def overloads(
    name: str,
    arguments: str,
    infer: Callable[..., tuple[TensorSpec, TensorSpec]],
    version: int,
    translate: Callable[[dict[str, Any]], Mapping[str, Any]],
) -> list[uo.Op]:
    """The op that returns new tensors, and the `out` overload that a captured graph uses."""
    new = f"npu_ops::{name}({arguments}) -> (Tensor, Tensor)"
    out = (
        f"npu_ops::{name}.out({arguments}, Tensor? workspace=None, Tensor(a!) attention_out, "
        "Tensor(b!) softmax_lse) -> (Tensor(a!), Tensor(b!))"
    )
    return [
        uo.op(new, ascend=kernels(version, translate))(infer),
        uo.op(out, ascend=kernels(version, translate, workspace="workspace"))(infer),
    ]
