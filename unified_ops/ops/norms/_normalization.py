"""What the normalization ops share."""

import unified_ops as uo
from unified_ops.typing import Array, Cuts, Namespace, TensorSpec

from .._checks import check_dtype_or_float32, check_floating, statistic_dtype


def statistic_of(x: TensorSpec, name: str, shape: tuple[int, ...]) -> TensorSpec:
    """Return the spec of a statistic, such as `rstd`, over the last dimensions of `x`.

    `shape` must be the sizes of those dimensions. It comes from the argument called `name`.
    """
    check_floating(x=x)
    uo.check(len(shape) > 0, f"'{name}' gives the shape (), but needs at least one dimension.")
    leading = max(x.ndim - len(shape), 0)
    uo.check(
        x.shape[leading:] == shape,
        f"'{name}' gives the shape {shape}, but must match the last dimensions of 'x', "
        f"which has shape {x.shape}.",
    )
    return TensorSpec((*x.shape[:leading], *(1,) * len(shape)), statistic_dtype(x.dtype))


def check_parameter(x: TensorSpec, name: str, parameter: TensorSpec) -> None:
    check_dtype_or_float32(x=x, **{name: parameter})


def row_mean(xp: Namespace, x: Array, rank: int) -> Array:
    return xp.mean(x, axis=tuple(range(x.ndim - rank, x.ndim)), keepdims=True)


def sum_of_rows(xp: Namespace, x: Array, rank: int) -> Array:
    return xp.sum(x, axis=tuple(range(x.ndim - rank)))


def rms_normalized(xp: Namespace, x: Array, gamma: Array, eps: float) -> tuple[Array, Array]:
    rstd = 1 / xp.sqrt(row_mean(xp, x * x, gamma.ndim) + eps)
    return x * rstd * gamma, rstd


def row_cuts(x: TensorSpec, rank: int, names: tuple[str, ...], sums: tuple[str, ...] = ()) -> Cuts:
    """Cut the tensors called `names` between rows. Those called `sums` add up over the rows."""
    return [
        {**dict.fromkeys(names, dim), **dict.fromkeys(sums, "sum")} for dim in range(x.ndim - rank)
    ]
