"""The reference of attention and of its gradients, on `[batch, heads, sequence, width]`."""

from collections.abc import Sequence
from dataclasses import dataclass

from unified_ops.typing import Array, Generator, Namespace

from ._shared import at_least_one, scale_for, softmax_and_lse

UNLIMITED = (-1, -1)


@dataclass(frozen=True)
class Options:
    """The arguments of `attention` after `q`, `k` and `v`, in the order of its schema."""

    mask: Array | None = None
    causal: bool = False
    scale: float | None = None
    window: Sequence[int] = UNLIMITED
    softcap: float = 0.0
    bias: Array | None = None
    sinks: Array | None = None
    dropout: float = 0.0
    generator: Generator | None = None


def limits(causal: bool, window: Sequence[int]) -> tuple[int, int]:
    """How many keys a query sees before and after its own. -1 is unlimited."""
    return window[0], 0 if causal else window[1]


def within_limits(ahead: Array, causal: bool, window: Sequence[int]) -> list[Array]:
    """The conditions for a query to see a key that lies `ahead` positions after its own."""
    left, right = limits(causal, window)
    return [*([ahead >= -left] if left >= 0 else []), *([ahead <= right] if right >= 0 else [])]


def _for_each_query_head(xp: Namespace, x: Array, q: Array) -> Array:
    return xp.repeat(x, q.shape[1] // at_least_one(x.shape[1]), axis=1)


def _sum_over_query_heads(xp: Namespace, grad: Array, x: Array) -> Array:
    group = grad.shape[1] // at_least_one(x.shape[1])
    grouped = xp.reshape(grad, (x.shape[0], x.shape[1], group, x.shape[2], x.shape[3]))
    return xp.sum(grouped, axis=2)


def _capped_scores(xp: Namespace, q: Array, k: Array, options: Options) -> Array:
    keys = xp.matrix_transpose(_for_each_query_head(xp, k, q))
    scores = xp.matmul(q, keys) * scale_for(q, options.scale)
    return options.softcap * xp.tanh(scores / options.softcap) if options.softcap else scores


def _masked(xp: Namespace, scores: Array, options: Options) -> Array:
    """`scores` with the bias added, and minus infinity where a key is hidden."""
    queries, keys = scores.shape[2], scores.shape[3]
    conditions = [] if options.mask is None else [options.mask]
    if options.bias is not None:
        scores = scores + options.bias
        conditions.append(options.bias != -xp.inf)
    if limits(options.causal, options.window) != UNLIMITED:
        ahead = xp.arange(keys) - xp.expand_dims(xp.arange(queries) + (keys - queries), axis=1)
        conditions += within_limits(ahead, options.causal, options.window)
    hidden = xp.full_like(scores, -xp.inf)
    for is_seen in conditions:
        scores = xp.where(is_seen, scores, hidden)
    return scores


def _dropout_factors(xp: Namespace, weights: Array, options: Options) -> Array:
    """0 for each weight that is dropped, and 1 / (1 - dropout) for the others."""
    assert options.generator is not None
    is_kept = xp.random_uniform(options.generator, weights.shape) >= options.dropout
    gain = 1 / (1 - options.dropout) if options.dropout < 1 else 0.0
    return xp.astype(is_kept, weights.dtype) * gain


def forward(xp: Namespace, q: Array, k: Array, v: Array, options: Options) -> tuple[Array, Array]:
    """`out` and `lse`."""
    scores = _masked(xp, _capped_scores(xp, q, k, options), options)
    weights, lse = softmax_and_lse(xp, scores, options.sinks)
    if options.dropout:
        weights = weights * _dropout_factors(xp, weights, options)
    return xp.matmul(weights, _for_each_query_head(xp, v, q)), lse


def _summed_like(xp: Namespace, grad: Array, bias: Array) -> Array:
    """The sum of `grad` over the dimensions along which `bias` is broadcast."""
    sizes = (1, 1, 1, 1, *bias.shape)[-4:]
    for axis, size in enumerate(sizes):
        # No branch on `size`, which may be dynamic. An empty axis has no copies.
        shape = grad.shape
        apart = (*shape[:axis], shape[axis] // at_least_one(size), size, *shape[axis + 1 :])
        grad = xp.sum(xp.reshape(grad, apart), axis=axis)
    return xp.reshape(grad, bias.shape)


def backward(
    xp: Namespace,
    grad_out: Array,
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    lse: Array,
    options: Options,
    grad_lse: Array | None = None,
    bias_gradient: bool = False,
) -> tuple[Array, Array, Array, Array | None, Array | None]:
    """The gradients of `q`, `k`, `v`, `bias` and `sinks`."""
    shift = xp.expand_dims(xp.where(lse == -xp.inf, xp.zeros_like(lse), lse), axis=3)
    capped = _capped_scores(xp, q, k, options)
    weights = used = xp.exp(_masked(xp, capped, options) - shift)
    grad_weights = xp.matmul(grad_out, xp.matrix_transpose(_for_each_query_head(xp, v, q)))
    if options.dropout:
        factors = _dropout_factors(xp, weights, options)
        used, grad_weights = weights * factors, grad_weights * factors
    centre = xp.sum(grad_out * out, axis=3, keepdims=True)
    if grad_lse is not None:
        centre = centre - xp.expand_dims(grad_lse, axis=3)
    grad_scores = weights * (grad_weights - centre)
    grad_bias = grad_sinks = None
    if options.bias is not None and bias_gradient:
        grad_bias = _summed_like(xp, grad_scores, options.bias)
    if options.sinks is not None:
        sink_weights = xp.exp(options.sinks[:, None, None] - shift)
        grad_sinks = -xp.sum(sink_weights * centre, axis=(0, 2, 3))
    if options.softcap:
        grad_scores = grad_scores * (1 - xp.square(capped / options.softcap))
    grad_products = grad_scores * scale_for(q, options.scale)
    return (
        xp.matmul(grad_products, _for_each_query_head(xp, k, q)),
        _sum_over_query_heads(xp, xp.matmul(xp.matrix_transpose(grad_products), q), k),
        _sum_over_query_heads(xp, xp.matmul(xp.matrix_transpose(used), grad_out), v),
        grad_bias,
        grad_sinks,
    )
