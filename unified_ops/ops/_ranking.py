"""What the references of the ops that choose the largest values share."""

from unified_ops.typing import Array, Namespace


def nan_as_infinity(xp: Namespace, x: Array) -> Array:
    return xp.where(xp.isnan(x), xp.full_like(x, xp.inf), x)


def falling_order(xp: Namespace, x: Array) -> Array:
    """Along the last dimension. A NaN ranks as infinity, and a tie goes to the lower index."""
    return xp.argsort(nan_as_infinity(xp, x), axis=-1, descending=True, stable=True)
