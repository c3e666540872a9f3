# Written by tools/generate.py from the definitions. Do not edit.
from collections.abc import Sequence
from typing import Any

from mindspore import Tensor
from mindspore.ops import Custom

def abs(x: Tensor) -> Tensor:
    """The absolute value of each element. The gradient at 0 is 0."""

class Abs(Custom):
    def __init__(self) -> None: ...
    def __call__(self, x: Tensor) -> Tensor: ...

def add(x: Tensor, y: Tensor, alpha: float = 1) -> Tensor:
    """x + alpha * y, with broadcasting. For integers, `alpha` must be an int."""

class Add(Custom):
    def __init__(self, alpha: float = 1) -> None: ...
    def __call__(self, x: Tensor, y: Tensor) -> Tensor: ...

def add_(x: Tensor, y: Tensor, alpha: float = 1) -> Tensor:
    """x += alpha * y, where `y` broadcasts to `x`. Returns `x`."""

class Add_(Custom):
    def __init__(self, alpha: float = 1) -> None: ...
    def __call__(self, x: Tensor, y: Tensor) -> Tensor: ...

def add_rms_norm(
    x: Tensor, residual: Tensor, gamma: Tensor, eps: float = 1e-06
) -> tuple[Tensor, Tensor, Tensor]:
    """total = x + residual, then `rms_norm` of it."""

class AddRmsNorm(Custom):
    def __init__(self, eps: float = 1e-06) -> None: ...
    def __call__(
        self, x: Tensor, residual: Tensor, gamma: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]: ...

def add_rms_norm_quant(
    x: Tensor, residual: Tensor, gamma: Tensor, smooth: Tensor | None = None, eps: float = 1e-06
) -> tuple[Tensor, Tensor, Tensor]:
    """`add_rms_norm` over the last dimension, then `dynamic_quant`, with no rounding between them.

    It is for inference: not even `total` has a gradient.
    """

class AddRmsNormQuant(Custom):
    def __init__(self, eps: float = 1e-06) -> None: ...
    def __call__(
        self, x: Tensor, residual: Tensor, gamma: Tensor, smooth: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]: ...

def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    causal: bool = False,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """softmax(scale * q @ k^T) @ v, on tensors of shape [batch, heads, sequence, width].

    `k` and `v` may have fewer heads than `q`, and `v` another width. `mask` is bool and broadcasts
    to [batch, heads, queries, keys]; true means attend. `causal` lines up the last query with the
    last key. `scale` defaults to 1 / sqrt(width). `lse` is the logarithm of each softmax's
    denominator. A query with nothing to attend to gives zeros, and an `lse` of minus infinity.
    """

class Attention(Custom):
    def __init__(self, causal: bool = False, scale: float | None = None) -> None: ...
    def __call__(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]: ...

def dropout(x: Tensor, p: float = 0.5, generator: Any | None = None) -> tuple[Tensor, Tensor]:
    """Zeroes each element with probability `p`, and divides the others by 1 - p.

    `mask` has a bit for each element, lowest first, which is set if it was kept. It is padded to
    128 bits. A seed gives the same mask again on one kind of device.
    """

def dynamic_quant(x: Tensor, smooth: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """For each row of x * smooth: scale = max(abs(row)) / 127, and y = round(row / scale).

    `y` is int8, with ties rounded to even. `scale` is float32, and has the shape of `x` without its
    last dimension. A row of zeros gives zeros. So does a row with a NaN or an infinity, which shows
    in its scale.
    """

class DynamicQuant(Custom):
    def __init__(self) -> None: ...
    def __call__(self, x: Tensor, smooth: Tensor | None = None) -> tuple[Tensor, Tensor]: ...

def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """x times the normal distribution's CDF at x: exactly, or with `approximate="tanh"`."""

class Gelu(Custom):
    def __init__(self, approximate: str = "none") -> None: ...
    def __call__(self, x: Tensor) -> Tensor: ...

def grouped_matmul(x: Tensor, weight: Tensor, offsets: Tensor, transpose: bool = False) -> Tensor:
    """The rows from offsets[e - 1] to offsets[e] of `x`, times weight[e].

    `x` is [M, K]. `weight` is [E, K, N], or [E, N, K] with `transpose`. `offsets` holds the end of
    each group, as `moe_group` gives it. A group may be empty, and rows past the last give zeros.
    """

class GroupedMatmul(Custom):
    def __init__(self, transpose: bool = False) -> None: ...
    def __call__(self, x: Tensor, weight: Tensor, offsets: Tensor) -> Tensor: ...

def layer_norm(
    x: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-05,
) -> tuple[Tensor, Tensor, Tensor]:
    """y = (x - mean) * rstd * weight + bias, over the last dimensions, `normalized_shape`.

    rstd = 1 / sqrt(variance + eps), with the biased variance. `weight` and `bias` have the dtype of
    `x`, or float32. The statistics keep the rank of `x`, and are float32 (float64 for float64).
    """

class LayerNorm(Custom):
    def __init__(self, normalized_shape: Sequence[int], eps: float = 1e-05) -> None: ...
    def __call__(
        self, x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]: ...

def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements of `x` where `mask` is true, in row-major order. The two broadcast.

    Its length depends on the data, so on a device the call waits for the stream.
    """

class MaskedSelect(Custom):
    def __init__(self) -> None: ...
    def __call__(self, x: Tensor, mask: Tensor) -> Tensor: ...

def matmul(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, transpose: bool = False
) -> Tensor:
    """x @ weight + bias, for `x` of [..., K].

    `weight` is [K, N], or [N, K] with `transpose`, as a linear layer of torch stores it. Half
    precision is summed in float32, and rounded once.
    """

class Matmul(Custom):
    def __init__(self, transpose: bool = False) -> None: ...
    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor: ...

def merge_attention(
    out_a: Tensor, lse_a: Tensor, out_b: Tensor, lse_b: Tensor
) -> tuple[Tensor, Tensor]:
    """The results of attention over two sets of keys together, from those over each set.

    Each `out` is [..., width] and each `lse` [...], as `attention` and `paged_attention` give them.
    A side whose `lse` is minus infinity has no keys, and its `out` is ignored.
    """

class MergeAttention(Custom):
    def __init__(self) -> None: ...
    def __call__(
        self, out_a: Tensor, lse_a: Tensor, out_b: Tensor, lse_b: Tensor
    ) -> tuple[Tensor, Tensor]: ...

def moe_gating_topk(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The `k` largest values of softmax(logits) in falling order, and their int32 indices.

    The weights are not renormalised. A tie goes to the lower index. A row with a NaN gives NaN
    weights, and experts that are still distinct and in range.
    """

class MoeGatingTopk(Custom):
    def __init__(self, k: int) -> None: ...
    def __call__(self, logits: Tensor) -> tuple[Tensor, Tensor]: ...

def moe_group(
    tokens: Tensor, experts: Tensor, num_experts: int, first: int = 0, count: int | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """`moe_permute`, and the int64 `offsets` at which each expert's rows end, for `grouped_matmul`.

    With `count`, only the copies for that many experts from `first` are kept. `offsets` then has
    `count` entries, and the other copies get the row -1, which `moe_unpermute` skips. `permuted`
    always has N * K rows, and the unused ones are zeros.
    """

class MoeGroup(Custom):
    def __init__(self, num_experts: int, first: int = 0, count: int | None = None) -> None: ...
    def __call__(self, tokens: Tensor, experts: Tensor) -> tuple[Tensor, Tensor, Tensor]: ...

def moe_permute(tokens: Tensor, experts: Tensor) -> tuple[Tensor, Tensor]:
    """The N * K copies of `tokens` [N, H], stably sorted by `experts` [N, K].

    `rows[t * K + j]` (int32) is the row of `permuted` where copy `j` of token `t` went.
    """

class MoePermute(Custom):
    def __init__(self) -> None: ...
    def __call__(self, tokens: Tensor, experts: Tensor) -> tuple[Tensor, Tensor]: ...

def moe_route(
    logits: Tensor,
    k: int,
    bias: Tensor | None = None,
    scoring: str = "softmax",
    renormalize: bool = True,
    groups: int = 1,
    top_groups: int = 1,
    scale: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """The weights of the `k` best experts of each token, and their int32 indices.

    The scores are the "softmax" or the "sigmoid" of `logits` [..., E]. `bias` [E], in that dtype or
    float32, is added to them for the choice alone. Only the best `top_groups` of `groups` equal
    runs of experts compete: a group ranks by the sum of its top two with a bias, and else by its
    maximum. Experts come in falling order, a tie goes to the lower index, and a NaN ranks as
    infinity. With `renormalize`, the chosen scores are divided by their sum plus 1e-20. Then they
    are multiplied by `scale`.
    """

class MoeRoute(Custom):
    def __init__(
        self,
        k: int,
        scoring: str = "softmax",
        renormalize: bool = True,
        groups: int = 1,
        top_groups: int = 1,
        scale: float = 1.0,
    ) -> None: ...
    def __call__(self, logits: Tensor, bias: Tensor | None = None) -> tuple[Tensor, Tensor]: ...

def moe_unpermute(permuted: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """out[t] = the sum over j of weights[t, j] * permuted[rows[t * K + j]].

    `weights` is [N, K], and may be float32 beside half-precision data. `rows` is the second result
    of `moe_permute` or `moe_group`. A negative row is skipped.
    """

class MoeUnpermute(Custom):
    def __init__(self) -> None: ...
    def __call__(self, permuted: Tensor, rows: Tensor, weights: Tensor) -> Tensor: ...

def mul(x: Tensor, y: Tensor) -> Tensor:
    """x * y, with broadcasting."""

class Mul(Custom):
    def __init__(self) -> None: ...
    def __call__(self, x: Tensor, y: Tensor) -> Tensor: ...

def paged_attention(
    q: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    cu_seqlens_q: Sequence[int],
    seqlens_k: Sequence[int],
    causal: bool = True,
    window_left: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """`attention` of packed queries, [tokens, heads, width], over the caches of `scatter_kv_cache`.

    Sequence `i` has the queries from `cu_seqlens_q[i]` to `cu_seqlens_q[i + 1]`, and `seqlens_k[i]`
    keys, which include those of the new tokens. Its key `j` is in the block
    `block_table[i, j // block_size]`. Other slots, and other entries of the table, may hold
    anything. The last query lines up with the last key. A query sees `window_left` keys before its
    own, or all with -1. A `softcap` of `c` turns each scaled score `s` into `c * tanh(s / c)`.
    `lse` is [tokens, heads]. A query with no key gives zeros, and an `lse` of minus infinity.
    """

class PagedAttention(Custom):
    def __init__(
        self,
        cu_seqlens_q: Sequence[int],
        seqlens_k: Sequence[int],
        causal: bool = True,
        window_left: int = -1,
        scale: float | None = None,
        softcap: float = 0.0,
    ) -> None: ...
    def __call__(
        self, q: Tensor, key_cache: Tensor, value_cache: Tensor, block_table: Tensor
    ) -> tuple[Tensor, Tensor]: ...

def quant_grouped_matmul(
    x: Tensor,
    weight: Tensor,
    offsets: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    dtype: Any,
    transpose: bool = False,
) -> Tensor:
    """`quant_matmul` for each group of rows, with the groups of `grouped_matmul`.

    `x_scale` is [M] and `weight_scale` is [E, N], both in float32.
    """

class QuantGroupedMatmul(Custom):
    def __init__(self, dtype: Any, transpose: bool = False) -> None: ...
    def __call__(
        self, x: Tensor, weight: Tensor, offsets: Tensor, x_scale: Tensor, weight_scale: Tensor
    ) -> Tensor: ...

def quant_matmul(
    x: Tensor,
    weight: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    dtype: Any,
    bias: Tensor | None = None,
    transpose: bool = False,
) -> Tensor:
    """(x @ weight) * x_scale * weight_scale + bias, in `dtype`. The int8 sums are exact in int32.

    `x` of [..., K] and `x_scale` of [...] are what `dynamic_quant` gives. `weight` is [K, N], or
    [N, K] with `transpose`, and `weight_scale` is [N]. Both scales are float32. `bias` is float32,
    or has the result's dtype.
    """

class QuantMatmul(Custom):
    def __init__(self, dtype: Any, transpose: bool = False) -> None: ...
    def __call__(
        self,
        x: Tensor,
        weight: Tensor,
        x_scale: Tensor,
        weight_scale: Tensor,
        bias: Tensor | None = None,
    ) -> Tensor: ...

def quantize_weight(
    weight: Tensor, bits: int = 8, group_size: int = 0, transpose: bool = False
) -> tuple[Tensor, Tensor]:
    """The weight and the scales that `weight_only_matmul` takes.

    `weight` is [K, N], or [N, K] with `transpose`. `scale` is max(abs) / 127, or / 7 for 4 bits, in
    the weight's dtype. It is [N], or has an entry for each `group_size` values along K and lies as
    the weight does. 8 bits give int8. 4 bits give int32 with eight signed values along the last
    dimension, lowest bits first. A group with a NaN or an infinity gives zeros, and shows in its
    scale.
    """

class QuantizeWeight(Custom):
    def __init__(self, bits: int = 8, group_size: int = 0, transpose: bool = False) -> None: ...
    def __call__(self, weight: Tensor) -> tuple[Tensor, Tensor]: ...

def rms_norm(x: Tensor, gamma: Tensor, eps: float = 1e-06) -> tuple[Tensor, Tensor]:
    """y = x * rstd * gamma, where rstd = 1 / sqrt(mean(x^2) + eps) over the dimensions of `gamma`.

    `gamma` has the dtype of `x`, or float32. `rstd` keeps the rank of `x`, and is float32 (float64
    for float64).
    """

class RmsNorm(Custom):
    def __init__(self, eps: float = 1e-06) -> None: ...
    def __call__(self, x: Tensor, gamma: Tensor) -> tuple[Tensor, Tensor]: ...

def rotary_embedding(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    """x * cos + rotate(x) * sin, where rotate turns each pair (a, b) into (-b, a).

    A pair is two neighbours if `interleaved`, and otherwise an element of each half of the last
    dimension. `cos` and `sin` have the full width of `x`, and broadcast to it.
    """

class RotaryEmbedding(Custom):
    def __init__(self, interleaved: bool = False) -> None: ...
    def __call__(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor: ...

def scatter_kv_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slots: Tensor
) -> None:
    """In place: cache[slot // block_size, slot % block_size] = the token's key, or value.

    `key` and `value` are [tokens, heads, width], and the caches [blocks, block_size, heads, width];
    the values may have another width than the keys. All four are floating-point, or int8.
    A negative slot is padding and is skipped. Slots should differ: on the CPU the last token wins.
    """

class ScatterKvCache(Custom):
    def __init__(self) -> None: ...
    def __call__(
        self, key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slots: Tensor
    ) -> None: ...

def sign(x: Tensor) -> Tensor:
    """-1, 0 or 1 for each element, and 0 for NaN. The gradient is 0."""

class Sign(Custom):
    def __init__(self) -> None: ...
    def __call__(self, x: Tensor) -> Tensor: ...

def silu(x: Tensor) -> Tensor:
    """x * sigmoid(x)."""

class Silu(Custom):
    def __init__(self) -> None: ...
    def __call__(self, x: Tensor) -> Tensor: ...

def softmax(x: Tensor, dim: int = -1) -> Tensor:
    """exp(x) / sum(exp(x)) along `dim`."""

class Softmax(Custom):
    def __init__(self, dim: int = -1) -> None: ...
    def __call__(self, x: Tensor) -> Tensor: ...

def swiglu(x: Tensor, dim: int = -1) -> Tensor:
    """silu(a) * b, where `a` and `b` are the first and the second half of `x` along `dim`."""

class Swiglu(Custom):
    def __init__(self, dim: int = -1) -> None: ...
    def __call__(self, x: Tensor) -> Tensor: ...

def swiglu_quant(x: Tensor, smooth: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """`swiglu` along the last dimension, then `dynamic_quant`, with no rounding between them."""

class SwigluQuant(Custom):
    def __init__(self) -> None: ...
    def __call__(self, x: Tensor, smooth: Tensor | None = None) -> tuple[Tensor, Tensor]: ...

def top_k_top_p(logits: Tensor, k: Tensor | None = None, p: Tensor | None = None) -> Tensor:
    """`logits` [..., V], with minus infinity outside the top `k`, then outside the top-`p` mass.

    `k` and `p` have a value for each row; `p` has the dtype of `logits`, or float32. Logits that
    equal the k-th largest stay, and a `k` below 1 or from V on filters nothing. Of the rest, the
    least likely go for as long as their probabilities add up to at most 1 - p, and among equal
    ones the lower index goes first. The largest always stays. A NaN ranks as infinity, and `p`
    filters nothing in a row with either.
    """

class TopKTopP(Custom):
    def __init__(self) -> None: ...
    def __call__(
        self, logits: Tensor, k: Tensor | None = None, p: Tensor | None = None
    ) -> Tensor: ...

def weight_only_matmul(
    x: Tensor,
    weight: Tensor,
    scale: Tensor,
    offset: Tensor | None = None,
    bias: Tensor | None = None,
    group_size: int = 0,
    transpose: bool = False,
) -> Tensor:
    """x @ ((weight + offset) * scale) + bias, for what `quantize_weight` gives.

    `x` is [..., K], and is not quantised. `scale`, `offset` and `bias` have its dtype. `offset` has
    the shape of `scale`, and is minus a zero point. Only `x` and `bias` get gradients.
    """

class WeightOnlyMatmul(Custom):
    def __init__(self, group_size: int = 0, transpose: bool = False) -> None: ...
    def __call__(
        self,
        x: Tensor,
        weight: Tensor,
        scale: Tensor,
        offset: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> Tensor: ...

# The namespaces of plugins.
def __getattr__(name: str) -> Any: ...
