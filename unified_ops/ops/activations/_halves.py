"""Split a tensor into two halves along a dimension: the gate, and the values that it scales."""

import unified_ops as uo
from unified_ops.typing import Array, Namespace, TensorSpec

from .._checks import check_floating, normalize_dim
from ._logistic import logistic


def halved(x: TensorSpec, dim: int) -> TensorSpec:
    check_floating(x=x)
    uo.check(x.ndim >= 1, "'x' has shape (), but must have at least one dimension.")
    dim = normalize_dim(dim, x)
    uo.check(
        x.shape[dim] % 2 == 0,
        f"'x' has shape {x.shape}, but the size of dimension {dim} must be even, "
        "because it is split into two halves.",
    )
    return TensorSpec((*x.shape[:dim], x.shape[dim] // 2, *x.shape[dim + 1 :]), x.dtype)


def halves(xp: Namespace, x: Array, dim: int) -> tuple[Array, Array]:
    last = xp.moveaxis(x, dim, -1)
    half = last.shape[-1] // 2
    return xp.moveaxis(last[..., :half], -1, dim), xp.moveaxis(last[..., half:], -1, dim)


def gated(xp: Namespace, x: Array, dim: int) -> Array:
    gate, up = halves(xp, x, dim)
    return gate * logistic(xp, gate) * up
