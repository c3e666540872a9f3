"""The fused gradients of `attention`. They compute the weights again from `lse`.

Saved graphs name `attention_backward`, so its three results cannot change. The calls that need more
go to the other two ops.
"""

from collections.abc import Sequence

import unified_ops as uo
from unified_ops.typing import (
    Array,
    Cuts,
    Generator,
    Namespace,
    Sampler,
    Samples,
    SampleTensor,
    TensorSpec,
)

from .._checks import statistic_dtype
from . import _maths, _on_ascend
from ._maths import Options
from ._operands import (
    DROPOUT,
    MASKING,
    OPTIONS,
    check_like_results,
    check_operands,
    check_options,
    cut,
    option_samples,
    plain_samples,
)

_ARGUMENTS = f"Tensor grad_out, Tensor q, Tensor k, Tensor v, Tensor out, Tensor lse, {MASKING}"
_ALL_ARGUMENTS = f"{_ARGUMENTS}, {OPTIONS}, Tensor? grad_lse=None, bool bias_gradient=False"
_RESULTS = "Tensor grad_q, Tensor grad_k, Tensor grad_v"
_ALL_RESULTS = f"{_RESULTS}, Tensor? grad_bias, Tensor? grad_sinks"
_BY_BATCH_AND_HEAD = "grad_out", "q", "k", "v", "out", "lse", "grad_q", "grad_k", "grad_v"


@uo.op(
    f"attention_backward({_ARGUMENTS}) -> ({_RESULTS})",
    cpu=uo.Prebuilt("attention_backward"),
    ascend=_on_ascend.backward_kernels(),
    private=True,
)
def attention_backward(
    grad_out: TensorSpec,
    q: TensorSpec,
    k: TensorSpec,
    v: TensorSpec,
    out: TensorSpec,
    lse: TensorSpec,
    mask: TensorSpec | None,
) -> tuple[TensorSpec, TensorSpec, TensorSpec]:
    """The gradients of an `attention` that has a mask, `causal` and `scale` at most."""
    check_operands(q, k, v, mask)
    check_like_results(q, v, grad_out, out, lse=lse)
    return q, k, v


@uo.op(
    f"attention_backward_with_options({_ALL_ARGUMENTS}) -> ({_ALL_RESULTS})",
    cpu=uo.Prebuilt("attention_backward_with_options"),
    ascend=_on_ascend.backward_kernels(),
    private=True,
)
def attention_backward_with_options(
    grad_out: TensorSpec,
    q: TensorSpec,
    k: TensorSpec,
    v: TensorSpec,
    out: TensorSpec,
    lse: TensorSpec,
    mask: TensorSpec | None,
    window: Sequence[int],
    softcap: float,
    bias: TensorSpec | None,
    sinks: TensorSpec | None,
    grad_lse: TensorSpec | None,
    bias_gradient: bool,
) -> tuple[TensorSpec | None, ...]:
    """The gradients of any `attention` without dropout."""
    check_operands(q, k, v, mask)
    check_options(q, k, window, softcap, bias, sinks, dropout=0)
    check_like_results(q, v, grad_out, out, lse=lse, grad_lse=grad_lse)
    return q, k, v, bias if bias_gradient else None, sinks


@uo.op(
    f"attention_backward_with_dropout({_ALL_ARGUMENTS}, {DROPOUT}) -> ({_ALL_RESULTS})",
    cpu=uo.Prebuilt("attention_backward_with_dropout"),
    ascend=_on_ascend.BACKWARD_WITH_DROPOUT,
    # With a gradient from its reference, which drops other weights, it could not run on ACLNN.
    nondifferentiable=("grad_q", "grad_k", "grad_v", "grad_bias", "grad_sinks"),
    private=True,
)
def attention_backward_with_dropout(
    grad_out: TensorSpec,
    q: TensorSpec,
    k: TensorSpec,
    v: TensorSpec,
    out: TensorSpec,
    lse: TensorSpec,
    mask: TensorSpec | None,
    window: Sequence[int],
    softcap: float,
    bias: TensorSpec | None,
    sinks: TensorSpec | None,
    grad_lse: TensorSpec | None,
    bias_gradient: bool,
    dropout: float,
) -> tuple[TensorSpec | None, ...]:
    """The gradients of `attention` with dropout, from the seed that the forward call drew."""
    check_operands(q, k, v, mask)
    check_options(q, k, window, softcap, bias, sinks, dropout)
    check_like_results(q, v, grad_out, out, lse=lse, grad_lse=grad_lse)
    return q, k, v, bias if bias_gradient else None, sinks


@attention_backward.reference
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
) -> tuple[Array, Array, Array]:
    return _maths.backward(xp, grad_out, q, k, v, out, lse, Options(mask, causal, scale))[:3]


@attention_backward_with_options.reference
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
    grad_lse: Array | None,
    bias_gradient: bool,
) -> tuple[Array | None, ...]:
    options = Options(mask, causal, scale, window, softcap, bias, sinks)
    return _maths.backward(xp, grad_out, q, k, v, out, lse, options, grad_lse, bias_gradient)


@attention_backward_with_dropout.reference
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
    grad_lse: Array | None,
    bias_gradient: bool,
    dropout: float,
    generator: Generator,
) -> tuple[Array | None, ...]:
    options = Options(mask, causal, scale, window, softcap, bias, sinks, dropout, generator)
    return _maths.backward(xp, grad_out, q, k, v, out, lse, options, grad_lse, bias_gradient)


@attention_backward.independent
def _(mask: TensorSpec | None) -> Cuts:
    return [cut(dim, *_BY_BATCH_AND_HEAD, mask=mask) for dim in (0, 1)]


@attention_backward_with_options.independent
def _(mask: TensorSpec | None, bias: TensorSpec | None) -> Cuts:
    by_batch, by_head = (
        cut(dim, *_BY_BATCH_AND_HEAD, "grad_lse", mask=mask, bias=bias) for dim in (0, 1)
    )
    cuts = [{**by_batch, "grad_sinks": "sum"}, {**by_head, "sinks": 0, "grad_sinks": 0}]
    return [{**each, "grad_bias": each.get("bias", "sum")} for each in cuts]


def _statistic(s: Sampler, q: SampleTensor) -> SampleTensor:
    return s.tensor(*q.shape[:3], dtype=statistic_dtype(s.dtype), low=4, high=6)


def _with_results(s: Sampler, operands: Sequence[SampleTensor]) -> tuple[SampleTensor, ...]:
    q, k, v = operands
    grad_out, out = (s.tensor(*q.shape[:3], v.shape[3]) for _ in range(2))
    return grad_out, q, k, v, out, _statistic(s, q)


@attention_backward.samples
def _(s: Sampler) -> Samples:
    for operands, options in plain_samples(s):
        yield s.call(*_with_results(s, operands), **options)
    q = s.tensor(1, 2, 3, 4)
    yield s.call(q, q, q, q, q, s.tensor(1, 2, 4, dtype=statistic_dtype(s.dtype))).fails("lse")


@attention_backward_with_options.samples
def _(s: Sampler) -> Samples:
    *others, (operands, options) = option_samples(s)
    for other_operands, other_options in others:
        yield s.call(*_with_results(s, other_operands), **other_options)
    given, grad_lse = _with_results(s, operands), _statistic(s, operands[0])
    yield s.call(*given, **options, grad_lse=grad_lse, bias_gradient=True)
    yield s.call(*given, grad_lse=s.tensor(1, dtype=statistic_dtype(s.dtype))).fails("grad_lse")


@attention_backward_with_dropout.samples
def _(s: Sampler) -> Samples:
    (operands, options), (others, with_bias), _ = option_samples(s)
    yield s.call(*_with_results(s, operands), **options, dropout=0.25)
    yield s.call(*_with_results(s, others), **with_bias, bias_gradient=True, dropout=0.5)
