"""The weights of the products: their shapes, their groups and their packed values."""

import unified_ops as uo
from unified_ops.typing import Array, Namespace, Sampler, SampleTensor, TensorSpec

from .._layout import check_indices, check_rank, check_shape


def sizes_of(weight: TensorSpec, transpose: bool, *leading: str) -> tuple[int, int]:
    """K and N. A weight of int32 has eight values in each element of its last dimension."""
    check_rank("weight", weight, *leading, *("NK" if transpose else "KN"))
    rows, columns = weight.shape[-2], weight.shape[-1] * (8 if weight.dtype == "int32" else 1)
    return (columns, rows) if transpose else (rows, columns)


def check_rows(x: TensorSpec, weight: TensorSpec, inner: int, transpose: bool) -> None:
    """Refuse an `x` whose rows are not as long as the weight needs."""
    uo.check(x.ndim >= 1, "'x' has shape (), but must be [..., K].")
    packed = " (each int32 holds eight values)" if weight.dtype == "int32" else ""
    uo.check(
        x.shape[-1] == inner,
        f"'x' has shape {x.shape}, but its last dimension must be {inner}, because 'weight' has "
        f"shape {weight.shape}{packed} and transpose={transpose}.",
    )


def check_dtype(name: str, tensor: TensorSpec, *dtypes: str) -> None:
    uo.check(
        tensor.dtype in dtypes,
        f"'{name}' has dtype {tensor.dtype}, but must be {' or '.join(dict.fromkeys(dtypes))}.",
        error=TypeError,
    )


def check_bias(bias: TensorSpec | None, columns: int, *dtypes: str) -> None:
    if bias is not None:
        check_dtype("bias", bias, *dtypes)
        check_shape("bias", bias, (columns,), "with one term for each column of the result")


def check_result_dtype(dtype: str) -> None:
    uo.check(
        TensorSpec((), dtype).dtype.is_floating,
        f"'dtype' is {dtype}, but must be float16, bfloat16, float32 or float64.",
        error=TypeError,
    )


def scale_shape(inner: int, columns: int, group_size: int, transpose: bool) -> tuple[int, ...]:
    uo.check(group_size >= 0, f"'group_size' is {group_size}, but must be 0 or more.")
    if group_size == 0:
        return (columns,)
    groups = (inner + group_size - 1) // group_size
    return (columns, groups) if transpose else (groups, columns)


def check_groups(x: TensorSpec, weight: TensorSpec, offsets: TensorSpec, transpose: bool) -> int:
    """Check the shapes of a grouped product, and return N."""
    check_rank("x", x, "M", "K")
    inner, columns = sizes_of(weight, transpose, "E")
    check_rows(x, weight, inner, transpose)
    check_indices(offsets=offsets)
    check_shape("offsets", offsets, weight.shape[:1], "with the end of each expert's rows")
    return columns


def k_by_n(xp: Namespace, weight: Array, transpose: bool) -> Array:
    return xp.matrix_transpose(weight) if transpose else weight


def for_each_row(xp: Namespace, scale: Array, inner: int, size: int, transpose: bool) -> Array:
    """Scales or offsets, in a shape that broadcasts to the [K, N] weight."""
    if size == 0:
        return scale
    return xp.take(k_by_n(xp, scale, transpose), xp.arange(inner) // size, axis=0)


def unpacked(xp: Namespace, weight: Array) -> Array:
    """Return the values of a weight: int8 as it is, or the eight int4 values of each int32."""
    if weight.dtype == xp.int8:
        return weight
    nibbles = xp.expand_dims(weight, axis=-1) >> xp.arange(0, 32, 4, dtype=xp.int32)
    return xp.reshape(((nibbles & 15) ^ 8) - 8, (weight.shape[0], 8 * weight.shape[1]))


def membership(xp: Namespace, offsets: Array, rows: int) -> Array:
    """[E, M, 1]: whether each row is in each group."""
    ends = xp.astype(offsets, xp.int64)
    begins = xp.concat([xp.zeros((1,), dtype=xp.int64), ends])[:-1]
    row = xp.arange(rows)
    is_in = (row >= xp.expand_dims(begins, axis=1)) & (row < xp.expand_dims(ends, axis=1))
    return xp.expand_dims(is_in, axis=2)


def sample_offsets(s: Sampler, experts: int, rows: int, dtype: str = "int64") -> SampleTensor:
    """Offsets of uneven groups. The second group is empty, and the last row is in no group."""
    ends = sorted(s.rng.integers(0, max(rows, 1), experts).tolist())
    if experts > 1:
        ends[1], ends[-1] = ends[0], max(rows - 1, 0)
    return s.array(ends, dtype)
