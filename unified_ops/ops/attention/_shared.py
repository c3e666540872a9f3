"""What `attention`, `varlen_attention` and `paged_attention` have in common."""

import functools

import unified_ops as uo
from unified_ops.typing import Array, Namespace, Operand

# ACLNN's preTokens or nextTokens for no limit, and its values of sparseMode.
NO_WINDOW = 2**31 - 1
FULL, GIVEN_MASK, CAUSAL_FROM_THE_END, BAND = 0, 1, 3, 4


def check_heads(heads: int, key_heads: int, keys: str) -> None:
    """Check that `heads` is a multiple of `key_heads`. `keys` is the name of the keys' argument."""
    headless = isinstance(key_heads, int) and key_heads == 0
    uo.check(
        (heads if headless else heads % key_heads) == 0,
        f"'q' has {heads} heads, which is not a multiple of the {key_heads} heads of '{keys}'.",
    )


def check_softcap(softcap: float) -> None:
    """Kernels hold it in float32, where a smaller one could round to 0 and so limit nothing."""
    uo.check(
        softcap == 0 or 1e-37 < softcap < 1e38,
        f"'softcap' is {softcap}, but must be 0, or between 1e-37 and 1e38.",
    )


def at_least_one(size: int) -> int:
    """`max(size, 1)`, written so that it adds no branch to a graph in which `size` is dynamic."""
    return size + (size == 0)


def scale_for(q: Array | Operand, scale: float | None) -> float:
    if scale is None:
        return at_least_one(q.shape[-1]) ** -0.5
    return scale


def softmax_and_lse(
    xp: Namespace, scores: Array, sinks: Array | None = None
) -> tuple[Array, Array]:
    """The softmax of each row of `[batch, heads, queries, keys]`, and its log-sum-exp.

    A row with every score at minus infinity gives zeros. `sinks` has one more logit for each head.
    """
    # The extra column gives a maximum to a query that has no keys at all.
    rows = scores.shape[0], scores.shape[1], scores.shape[2]
    nothing = xp.full((*rows, 1), -xp.inf, dtype=scores.dtype)
    extra = nothing if sinks is None else xp.zeros_like(nothing) + sinks[:, None, None]
    peak = xp.max(xp.concat([scores, extra], axis=3), axis=3, keepdims=True)
    blind = peak == nothing
    peak = xp.where(blind, xp.zeros_like(peak), peak)
    weights = xp.exp(scores - peak)
    total = xp.sum(weights, axis=3, keepdims=True)
    if sinks is not None:
        total = total + xp.exp(extra - peak)
    total = xp.where(blind, xp.ones_like(peak), total)
    return weights / total, xp.squeeze(xp.where(blind, nothing, peak + xp.log(total)), axis=3)


@functools.cache
def causal_mask() -> Operand:
    """The fixed mask that ACLNN's causal and window modes take, whatever the lengths."""
    import numpy as np  # Defining an op does not load NumPy.

    return uo.Aclnn.constant(~np.tri(2048, dtype=bool))
