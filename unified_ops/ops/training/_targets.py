"""What the cross-entropy ops share: the checks of their targets, and parts of their references."""

from unified_ops.typing import Array, Namespace, Sampler, SampleTensor, TensorSpec

from .._checks import statistic_dtype
from .._layout import check_indices, check_shape


def row_statistic(name: str, matrix: TensorSpec, target: TensorSpec) -> TensorSpec:
    """Check that `target` has an index for each row of `matrix`. Describe a value for each row."""
    check_indices(target=target)
    check_shape("target", target, matrix.shape[:1], f"with a class for each row of '{name}'")
    return TensorSpec(matrix.shape[:1], statistic_dtype(matrix.dtype))


def kept_rows(xp: Namespace, matrix: Array, target: Array, ignore_index: int) -> Array:
    """`matrix` with zeros in the ignored rows, so that a NaN there reaches no result."""
    return xp.where(xp.expand_dims(target == ignore_index, axis=1), 0.0, matrix)


def by_target(
    xp: Namespace, values: Array, target: Array, ignore_index: int, classes: int
) -> Array:
    """`values` [N], with 0 where the target is ignored and NaN where it is out of range."""
    is_ignored = target == ignore_index
    is_valid = is_ignored | ((target >= 0) & (target < classes))
    # As a factor, the NaN reaches the row's gradient too.
    factors = xp.where(is_valid, xp.ones_like(values), xp.nan)
    return xp.where(is_ignored, 0.0, values * factors)


def is_target(xp: Namespace, target: Array, first: int, count: int) -> Array:
    """[N, count]: whether class `first + j` is the target of row i."""
    return xp.expand_dims(target - first, axis=1) == xp.arange(count, dtype=target.dtype)


def row_peaks(xp: Namespace, logits: Array) -> Array:
    """[N, 1]: the largest logit of each row. It is never minus infinity, to subtract safely."""
    if logits.shape[1] == 0:
        return xp.zeros((logits.shape[0], 1), dtype=logits.dtype)
    return xp.clip(xp.max(logits, axis=1, keepdims=True), min=xp.finfo(logits.dtype).min)


def sample_target(
    s: Sampler, rows: int, classes: int, dtype: str = "int64", ignore_index: int = -100
) -> SampleTensor:
    """Random classes. Every third row is ignored, or every row if there are no classes."""
    values = s.rng.integers(max(classes, 1), size=rows)
    values[slice(1, None, 3) if classes else slice(None)] = ignore_index
    return s.array(values, dtype=dtype)
