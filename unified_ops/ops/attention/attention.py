"""Scaled dot-product attention.

Dropout makes an op random, and `lse_gradient` changes which results have a gradient. Either would
cost every call a detour through Python. So `attention` hands those calls to two private ops.
"""

import itertools
from collections.abc import Collection, Sequence

import unified_ops as uo
from unified_ops.typing import (
    Array,
    Cuts,
    Generator,
    Gradients,
    Namespace,
    Sampler,
    Samples,
    TensorSpec,
)

from . import _maths, _on_ascend
from ._maths import UNLIMITED, Options
from ._operands import (
    AUTOCAST,
    DROPOUT,
    MASKING,
    OPTIONS,
    check_operands,
    check_options,
    cut,
    option_samples,
    plain_samples,
    results_for,
)

_ARGUMENTS = f"Tensor q, Tensor k, Tensor v, {MASKING}, {OPTIONS}"
_ALL_ARGUMENTS = f"{_ARGUMENTS}, {DROPOUT}, bool lse_gradient=False"
_RESULTS = "(Tensor out, Tensor lse)"


@uo.op(
    f"attention_with_dropout({_ALL_ARGUMENTS}) -> {_RESULTS}",
    cpu=uo.Prebuilt("attention_with_dropout"),
    ascend=_on_ascend.FORWARD_WITH_DROPOUT,
    nondifferentiable=lambda lse_gradient: () if lse_gradient else ("lse",),
    autocast=AUTOCAST,
    private=True,
)
def attention_with_dropout(
    q: TensorSpec,
    k: TensorSpec,
    v: TensorSpec,
    mask: TensorSpec | None,
    window: Sequence[int],
    softcap: float,
    bias: TensorSpec | None,
    sinks: TensorSpec | None,
    dropout: float,
) -> tuple[TensorSpec, TensorSpec]:
    """`attention` with a `dropout` that is not 0."""
    check_operands(q, k, v, mask)
    check_options(q, k, window, softcap, bias, sinks, dropout)
    return results_for(q, v)


@uo.op(
    f"attention_with_lse_gradient({_ARGUMENTS}) -> {_RESULTS}",
    cpu=uo.Prebuilt("attention"),
    ascend=_on_ascend.forward_kernels(),
    autocast=AUTOCAST,
    private=True,
)
def attention_with_lse_gradient(
    q: TensorSpec,
    k: TensorSpec,
    v: TensorSpec,
    mask: TensorSpec | None,
    window: Sequence[int],
    softcap: float,
    bias: TensorSpec | None,
    sinks: TensorSpec | None,
) -> tuple[TensorSpec, TensorSpec]:
    """`attention` with `lse_gradient=True` and no dropout."""
    check_operands(q, k, v, mask)
    check_options(q, k, window, softcap, bias, sinks, dropout=0)
    return results_for(q, v)


@uo.op(
    f"attention({_ALL_ARGUMENTS}) -> {_RESULTS}",
    cpu=uo.Prebuilt("attention"),
    ascend=_on_ascend.forward_kernels(),
    nondifferentiable=("lse",),
    autocast=AUTOCAST,
    delegates={"dropout": attention_with_dropout, "lse_gradient": attention_with_lse_gradient},
)
def attention(
    q: TensorSpec,
    k: TensorSpec,
    v: TensorSpec,
    mask: TensorSpec | None,
    window: Sequence[int],
    softcap: float,
    bias: TensorSpec | None,
    sinks: TensorSpec | None,
    dropout: float,
    lse_gradient: bool,
) -> tuple[TensorSpec, TensorSpec]:
    """Scaled dot-product attention, with grouped key heads, masks, a window, a bias and dropout.

    Formula:
        scores = scale * q @ k^T
        scores = softcap * tanh(scores / softcap)     if softcap is not 0
        scores = scores + bias                        minus infinity where a key is hidden
        lse = log(sum(exp(scores)) + exp(sinks))
        out = dropout(exp(scores - lse)) @ v

    A query sees a key only if `mask`, `causal` and `window` all allow it. `causal` and `window`
    line up the last query with the last key: the own key of query `i` is `i + keys - queries`.
    A query that sees no key gives zeros. Its `lse` is minus infinity, or its sink if there is one.

    **`lse` has no gradient unless you pass `lse_gradient=True`.** Pass it whenever the loss depends
    on `lse`, for example through `merge_attention`. Otherwise `lse` counts as a constant, and the
    gradients of `q`, `k`, `bias` and `sinks` lack the part that comes through it.

    On the CPU, memory grows linearly with the sequence length, apart from a mask or a bias and its
    gradient. Keys that `causal` or `window` hide cost no time.

    Args:
        q: `[batch, heads, queries, width]`, floating-point.
        k: `[batch, key_heads, keys, width]`, the dtype of `q`. `heads` is a multiple of
            `key_heads`, and consecutive query heads share a key head.
        v: `[batch, key_heads, keys, value_width]`, the dtype of `q`.
        mask: Broadcasts to `[batch, heads, queries, keys]`, bool. True means that the query sees
            the key.
        causal: Whether to hide the keys after a query's own.
        scale: Multiplies `q @ k^T`. The default is `1 / sqrt(width)`.
        window: `[left, right]`: how many keys a query sees before and after its own. -1 is
            unlimited. For a model's `sliding_window=W`, pass `causal=True, window=[W - 1, -1]`.
        softcap: Limits the scaled scores to between `-softcap` and `softcap`. 0 is no limit.
        bias: Broadcasts to `[batch, heads, queries, keys]`, the dtype of `q` or float32. Minus
            infinity hides a key. It has a gradient.
        sinks: `[heads]`, the dtype of `q` or float32. One more logit in each softmax, which has no
            value. It has a gradient.
        dropout: The probability of dropping each weight after the softmax. The others are divided
            by `1 - dropout`. It does not change `lse`. Pass 0 for evaluation.
        generator: The source of the random numbers, or None for the framework's default one.
            With `dropout=0` it is not used, and does not advance.
        lse_gradient: Whether a gradient flows through `lse`.

    Returns:
        out: `[batch, heads, queries, value_width]`, the dtype of `q`.
        lse: `[batch, heads, queries]`, float32 (float64 for float64). The logarithm of each
            softmax's denominator.

    Example:
        >>> q = k = np.zeros((1, 1, 3, 2), np.float32)  # Equal scores give the mean of the values.
        >>> v = np.array([2, 4, 8], np.float32).reshape(1, 1, 3, 1)
        >>> out, lse = uo.numpy.attention(q, k, v, causal=True, window=[1, -1])
        >>> out.ravel()
        array([2., 3., 6.], dtype=float32)
    """
    check_operands(q, k, v, mask)
    check_options(q, k, window, softcap, bias, sinks, dropout)
    return results_for(q, v)


@attention.reference
@attention_with_lse_gradient.reference
def _(
    xp: Namespace,
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    causal: bool,
    scale: float | None,
    window: Sequence[int],
    softcap: float,
    bias: Array | None,
    sinks: Array | None,
) -> tuple[Array, Array]:
    return _maths.forward(xp, q, k, v, Options(mask, causal, scale, window, softcap, bias, sinks))


@attention_with_dropout.reference
def _(
    xp: Namespace,
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    causal: bool,
    scale: float | None,
    window: Sequence[int],
    softcap: float,
    bias: Array | None,
    sinks: Array | None,
    dropout: float,
    generator: Generator,
) -> tuple[Array, Array]:
    options = Options(mask, causal, scale, window, softcap, bias, sinks, dropout, generator)
    return _maths.forward(xp, q, k, v, options)


def _by_input(gradients: Sequence[Array | None]) -> Gradients:
    """The results of a backward op, with None added for the mask."""
    grad_q, grad_k, grad_v, grad_bias, grad_sinks = gradients
    return grad_q, grad_k, grad_v, None, grad_bias, grad_sinks


@attention.backward
def _(
    xp: Namespace,
    grad_out: Array,
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    lse: Array,
    mask: Array | None,
    causal: bool,
    scale: float | None,
    window: Sequence[int],
    softcap: float,
    bias: Array | None,
    sinks: Array | None,
    needs_grad: Collection[str],
) -> Gradients:
    given = grad_out, q, k, v, out, lse, mask, causal, scale
    if bias is None and sinks is None and not softcap and tuple(window) == UNLIMITED:
        return _by_input((*xp.ops.attention_backward(*given), None, None))
    options = window, softcap, bias, sinks, None, "bias" in needs_grad
    return _by_input(xp.ops.attention_backward_with_options(*given, *options))


@attention_with_lse_gradient.backward
def _(
    xp: Namespace,
    grad_out: Array,
    grad_lse: Array,
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    lse: Array,
    mask: Array | None,
    causal: bool,
    scale: float | None,
    window: Sequence[int],
    softcap: float,
    bias: Array | None,
    sinks: Array | None,
    needs_grad: Collection[str],
) -> Gradients:
    given = grad_out, q, k, v, out, lse, mask, causal, scale
    options = window, softcap, bias, sinks, grad_lse, "bias" in needs_grad
    return _by_input(xp.ops.attention_backward_with_options(*given, *options))


@attention_with_dropout.backward
def _(
    xp: Namespace,
    grad_out: Array,
    grad_lse: Array,
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    lse: Array,
    mask: Array | None,
    causal: bool,
    scale: float | None,
    window: Sequence[int],
    softcap: float,
    bias: Array | None,
    sinks: Array | None,
    dropout: float,
    generator: Generator,
    lse_gradient: bool,
    needs_grad: Collection[str],
) -> Gradients:
    given = grad_out, q, k, v, out, lse, mask, causal, scale
    options = window, softcap, bias, sinks, grad_lse if lse_gradient else None, "bias" in needs_grad
    return _by_input(xp.ops.attention_backward_with_dropout(*given, *options, dropout, generator))


@attention.independent
@attention_with_lse_gradient.independent
def _(
    mask: TensorSpec | None, causal: bool, window: Sequence[int], bias: TensorSpec | None
) -> Cuts:
    by_batch, by_head = (
        cut(dim, "q", "k", "v", "out", "lse", mask=mask, bias=bias) for dim in (0, 1)
    )
    cuts = [by_batch, {**by_head, "sinks": 0}]
    if _maths.limits(causal, window) == UNLIMITED:
        cuts.append(cut(2, "q", "out", "lse", mask=mask, bias=bias))
    return cuts


@attention.samples
def _(s: Sampler) -> Samples:
    for operands, options in itertools.chain(plain_samples(s), option_samples(s)):
        yield s.call(*operands, **options)
    q, k, v = (s.tensor(1, 2, 3, 4) for _ in range(3))
    yield s.call(q, k, v, s.array([[True], [False], [True]], dtype="bool"))
    yield s.call(s.tensor(2, 3, 4), k, v).fails("q")
    yield s.call(s.tensor(1, 3, 3, 4), k, v).fails("q")
    yield s.call(q, s.tensor(1, 2, 3, 5), v).fails("k")
    yield s.call(q, k, s.tensor(1, 2, 4, 4)).fails("v")
    yield s.call(q, k, v, s.tensor(3, 3)).fails("mask")
    yield s.call(q, k, v, s.array([True, False], dtype="bool")).fails("mask")
    yield s.call(q, k, v, window=(-2, 0)).fails("window")
    yield s.call(q, k, v, softcap=-1.0).fails("softcap")
    yield s.call(q, k, v, softcap=1e-300).fails("softcap")
    yield s.call(q, k, v, bias=s.tensor(2, 3)).fails("bias")
    yield s.call(q, k, v, bias=s.tensor(3, 3, dtype="int32")).fails("bias")
    yield s.call(q, k, v, sinks=s.tensor(3)).fails("sinks")


@attention_with_lse_gradient.samples
def _(s: Sampler) -> Samples:
    # With sinks every `lse` is finite, as a check of its gradient needs.
    for operands, options in itertools.islice(option_samples(s), 2):
        yield s.call(*operands, **options)


@attention_with_dropout.samples
def _(s: Sampler) -> Samples:
    (operands, options), (others, with_bias), _ = option_samples(s)
    yield s.call(*operands, **options, dropout=0.25)
    yield s.call(*others, **with_bias, softcap=1.5, dropout=0.5, lse_gradient=True)
    yield s.call(*operands, dropout=1.5).fails("dropout")
