# Written by tools/generate.py from the definitions. Do not edit.
from collections.abc import Sequence
from typing import Any

from numpy import ndarray as Tensor

def abs(x: Tensor) -> Tensor:
    """The absolute value of each element. The gradient at 0 is 0."""

def add(x: Tensor, y: Tensor, alpha: float = 1) -> Tensor:
    """x + alpha * y, with broadcasting. For integers, `alpha` must be an int."""

def add_(x: Tensor, y: Tensor, alpha: float = 1) -> Tensor:
    """x += alpha * y, where `y` broadcasts to `x`. Returns `x`."""

def add_rms_norm(
    x: Tensor, residual: Tensor, gamma: Tensor, eps: float = 1e-06
) -> tuple[Tensor, Tensor, Tensor]:
    """total = x + residual, then `rms_norm` of it."""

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

def dynamic_quant(x: Tensor, smooth: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """For each row of x * smooth: scale = max(abs(row)) / 127, and y = round(row / scale).

    `y` is int8, with ties rounded to even. `scale` is float32, and has the shape of `x` without its
    last dimension. A row of zeros gives zeros. So does a row with a NaN or an infinity, which shows
    in its scale.
    """

def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """x times the normal distribution's CDF at x: exactly, or with `approximate="tanh"`."""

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

def moe_gating_topk(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The `k` largest values of softmax(logits) in falling order, and their int32 indices.

    The weights are not renormalised. A tie goes to the lower index. A row with a NaN gives NaN
    weights, and experts that are still distinct and in range.
    """

def moe_permute(tokens: Tensor, experts: Tensor) -> tuple[Tensor, Tensor]:
    """The N * K copies of `tokens` [N, H], stably sorted by `experts` [N, K].

    `rows[t * K + j]` (int32) is the row of `permuted` where copy `j` of token `t` went.
    """

def moe_unpermute(permuted: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """out[t] = the sum over j of weights[t, j] * permuted[rows[t * K + j]].

    `weights` is [N, K], and `rows` is the second result of `moe_permute`.
    """

def mul(x: Tensor, y: Tensor) -> Tensor:
    """x * y, with broadcasting."""

def rms_norm(x: Tensor, gamma: Tensor, eps: float = 1e-06) -> tuple[Tensor, Tensor]:
    """y = x * rstd * gamma, where rstd = 1 / sqrt(mean(x^2) + eps) over the dimensions of `gamma`.

    `gamma` has the dtype of `x`, or float32. `rstd` keeps the rank of `x`, and is float32 (float64
    for float64).
    """

def rotary_embedding(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    """x * cos + rotate(x) * sin, where rotate turns each pair (a, b) into (-b, a).

    A pair is two neighbours if `interleaved`, and otherwise an element of each half of the last
    dimension. `cos` and `sin` have the full width of `x`, and broadcast to it.
    """

def scatter_kv_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slots: Tensor
) -> None:
    """In place: cache[slot // block_size, slot % block_size] = the token's key, or value.

    `key` and `value` are [tokens, heads, width], and the caches [blocks, block_size, heads, width];
    the values may have another width than the keys. All four are floating-point, or int8.
    A negative slot is padding and is skipped. Slots should differ: on the CPU the last token wins.
    """

def sign(x: Tensor) -> Tensor:
    """-1, 0 or 1 for each element, and 0 for NaN. The gradient is 0."""

def silu(x: Tensor) -> Tensor:
    """x * sigmoid(x)."""

def softmax(x: Tensor, dim: int = -1) -> Tensor:
    """exp(x) / sum(exp(x)) along `dim`."""

def swiglu(x: Tensor, dim: int = -1) -> Tensor:
    """silu(a) * b, where `a` and `b` are the first and the second half of `x` along `dim`."""

# The namespaces of plugins.
def __getattr__(name: str) -> Any: ...
