"""The checks, cuts and samples that `attention` shares with its backward ops."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import unified_ops as uo
from unified_ops.typing import Sampler, SampleTensor, TensorSpec

from .._checks import check_dtype_or_float32, check_floating, check_same_dtype, statistic_dtype
from .._layout import check_rank, check_shape
from ._shared import check_heads, check_softcap

# Parts of the schemas.
MASKING = "Tensor? mask=None, bool causal=False, float? scale=None"
OPTIONS = "int[2] window=[-1, -1], float softcap=0.0, Tensor? bias=None, Tensor? sinks=None"
DROPOUT = "float dropout=0.0, Generator? generator=None"
# The kernels add the bias and the sinks in float32, so autocast leaves those as they are.
AUTOCAST: dict[str, Literal["low"]] = {"q": "low", "k": "low", "v": "low"}


def check_operands(q: TensorSpec, k: TensorSpec, v: TensorSpec, mask: TensorSpec | None) -> None:
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        check_rank(name, tensor, "batch", "heads", "sequence", "width")
    check_floating(q=q)
    check_same_dtype(q=q, k=k, v=v)
    batch, heads, _, width = q.shape
    _, key_heads, keys, _ = k.shape
    check_shape("k", k, (batch, key_heads, keys, width), "with the batch and width of 'q'")
    check_shape("v", v, (batch, key_heads, keys, v.shape[3]), "with a value for each key in 'k'")
    check_heads(heads, key_heads, "k")
    if mask is not None:
        uo.check(
            mask.dtype == "bool",
            f"'mask' has dtype {mask.dtype}, but must be bool, true where a query attends to a "
            "key. Pass an additive mask as 'bias'.",
            error=TypeError,
        )
        _check_broadcasts("mask", mask, q, k)


def _check_broadcasts(name: str, tensor: TensorSpec, q: TensorSpec, k: TensorSpec) -> None:
    scores = (*q.shape[:3], k.shape[2])
    message = (
        f"'{name}' has shape {tensor.shape}, which does not broadcast to {scores}, "
        "the [batch, heads, queries, keys] of the scores."
    )
    uo.check(tensor.ndim <= 4, message)
    for size, full in zip(tensor.shape[::-1], scores[::-1], strict=False):
        uo.check((size == 1) | (size == full), message)


def check_window(window: Sequence[int]) -> None:
    uo.check(
        len(window) == 2 and min(window) >= -1,
        f"'window' is {list(window)}, but must be two numbers, [left, right], each -1 or more.",
    )


def check_options(
    q: TensorSpec,
    k: TensorSpec,
    window: Sequence[int],
    softcap: float,
    bias: TensorSpec | None,
    sinks: TensorSpec | None,
    dropout: float,
) -> None:
    check_window(window)
    check_softcap(softcap)
    uo.check(0 <= dropout <= 1, f"'dropout' is {dropout}, but must be from 0 to 1.")
    if bias is not None:
        check_dtype_or_float32(q=q, bias=bias)
        _check_broadcasts("bias", bias, q, k)
    if sinks is not None:
        check_dtype_or_float32(q=q, sinks=sinks)
        check_shape("sinks", sinks, q.shape[1:2], "with one logit for each head of 'q'")


def results_for(q: TensorSpec, v: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
    """`out` and `lse`, in the batched or the packed layout."""
    rows = q.shape[:-1]
    return TensorSpec((*rows, v.shape[-1]), q.dtype), TensorSpec(rows, statistic_dtype(q.dtype))


def check_like_results(
    q: TensorSpec,
    v: TensorSpec,
    grad_out: TensorSpec,
    out: TensorSpec,
    **statistics: TensorSpec | None,
) -> None:
    """Check the tensors that a backward op gets from the forward call."""
    expected, lse = results_for(q, v)
    check_same_dtype(q=q, out=out, grad_out=grad_out)
    for name, tensor in (("out", out), ("grad_out", grad_out)):
        check_shape(name, tensor, expected.shape, "like the result of attention")
    for name, given in statistics.items():
        if given is not None:
            check_shape(name, given, lse.shape, "with one number for each query in 'q'")
            uo.check(
                given.dtype == lse.dtype,
                f"'{name}' has dtype {given.dtype}, but must be {lse.dtype}.",
                error=TypeError,
            )


def cut(dim: int, *names: str, **broadcast: TensorSpec | None) -> dict[str, Any]:
    """Cut the tensors `names` along `dim`, and each of `broadcast` unless its size there is 1."""
    split = dict.fromkeys(names, dim)
    for name, tensor in broadcast.items():
        if tensor is not None and dim + tensor.ndim >= 4 and tensor.shape[dim - 4] != 1:
            split[name] = dim + tensor.ndim - 4
    return split


# A sample: q, k and v, and the other arguments by name.
Sample = tuple[tuple[SampleTensor, ...], dict[str, Any]]


def _operands(
    s: Sampler, heads: int, key_heads: int, queries: int, keys: int, width: int, value_width: int
) -> tuple[SampleTensor, ...]:
    q, k = s.tensor(2, heads, queries, width), s.tensor(2, key_heads, keys, width)
    return q, k, s.tensor(2, key_heads, keys, value_width)


def _mask(s: Sampler, *shape: int) -> SampleTensor:
    return s.array(s.rng.random(shape) < 0.7, dtype="bool")


def plain_samples(s: Sampler) -> Iterator[Sample]:
    """Calls with a mask, `causal` and `scale` at most."""
    rows, depth = s.sizes(rows=3, depth=8)
    more = rows + 2
    yield _operands(s, 4, 2, rows, rows, depth, depth), {"causal": True}
    yield _operands(s, 2, 2, rows, more, depth, depth + 3), {"scale": 0.25}
    options = {"mask": _mask(s, 2, 1, 1, more), "causal": True}
    yield _operands(s, 2, 1, 1, more, depth, depth // 2), options
    options = {"mask": _mask(s, 4, more, rows), "causal": True, "scale": 0.5}
    yield _operands(s, 4, 2, more, rows, depth, depth), options


def option_samples(s: Sampler) -> Iterator[Sample]:
    """Calls with a window, a softcap, a bias or sinks. ACLNN takes the first with dropout too."""
    rows, depth = s.sizes(rows=3, depth=8)
    more = rows + 2
    options = {"causal": True, "window": (2, -1), "sinks": s.tensor(4, dtype="float32")}
    yield _operands(s, 4, 2, more, more, depth, depth), options
    options = {"window": (1, 1), "bias": s.tensor(2, more, rows), "sinks": s.tensor(2)}
    yield _operands(s, 2, 2, more, rows, depth, depth), options
    bias = s.tensor(2, 1, 1, more, dtype="float32")
    options = {"mask": _mask(s, rows, more), "softcap": 1.5, "bias": bias}
    yield _operands(s, 2, 1, rows, more, depth, depth // 2), options
