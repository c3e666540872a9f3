"""What the normalisation ops share."""

import unified_ops as uo
from unified_ops.typing import Array, Cuts, Namespace, TensorSpec

from .._checks import check_dtype_or_float32, check_floating, statistic_dtype


def statistic_of(x: TensorSpec, name: str, shape: tuple[int, ...]) -> TensorSpec:
    """Check that `shape`, given by the argument `name`, ends that of `x`. Describes a statistic."""
    check_floating(x=x)
    uo.check(len(shape) > 0, f"'{name}' has no dimension, but must span at least one of 'x'.")
    leading = max(x.ndim - len(shape), 0)
    uo.check(
        x.shape[leading:] == shape,
        f"'{name}' spans the shape {shape}, which is not the end of the shape {x.shape} of 'x'.",
    )
    return TensorSpec((*x.shape[:leading], *(1,) * len(shape)), statistic_dtype(x.dtype))


def check_parameter(x: TensorSpec, name: str, parameter: TensorSpec) -> None:
    check_dtype_or_float32(x=x, **{name: parameter})


def check_statistics(expected: TensorSpec, **statistics: TensorSpec) -> None:
    for name, given in statistics.items():
        uo.check(given == expected, f"'{name}' is {given}, but must be {expected}.")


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
