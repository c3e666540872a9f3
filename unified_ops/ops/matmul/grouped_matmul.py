"""A product in which each group of rows has its own weight, as the experts of a layer do."""

import unified_ops as uo
from unified_ops.typing import Array, Cuts, Gradients, Namespace, Sampler, Samples, TensorSpec

from .._checks import check_floating, check_same_dtype
from .._layout import check_indices, check_rank
from . import _on_ascend
from ._weights import check_groups, k_by_n, membership, sample_offsets


@uo.op(
    "grouped_matmul(Tensor x, Tensor weight, Tensor offsets, bool transpose=False) -> Tensor",
    cpu=uo.Prebuilt("grouped_matmul"),
    ascend=_on_ascend.GROUPED,
    autocast="low",
)
def grouped_matmul(
    x: TensorSpec, weight: TensorSpec, offsets: TensorSpec, transpose: bool
) -> TensorSpec:
    """Multiply each group of rows by its own weight, as the experts of a layer do.

    Formula:
        rows = offsets[e - 1] : offsets[e]    # The first group starts at 0.
        out[rows] = x[rows] @ weight[e]

    A group may be empty. The rows after the last group give zeros.

    Args:
        x: `[M, K]`, floating-point.
        weight: `[E, K, N]`, or `[E, N, K]` with `transpose`. The dtype of `x`.
        offsets: `[E]`, int32 or int64. The end of each group, as `moe_group` returns it.
        transpose: Whether each weight is stored as `[N, K]`.

    Returns:
        `[M, N]`, the dtype of `x`.

    Raises:
        ValueError: If `offsets` decreases. Only the CPU kernel checks this.
        IndexError: If an offset is negative or above `M`. Only the CPU kernel checks this.

    Example:
        >>> x, weight = np.float32([[1], [2], [3]]), np.float32([[[10]], [[100]]])
        >>> uo.numpy.grouped_matmul(x, weight, np.int64([2, 3])).ravel()
        array([ 10.,  20., 300.], dtype=float32)
    """
    check_floating(x=x)
    check_same_dtype(x=x, weight=weight)
    columns = check_groups(x, weight, offsets, transpose)
    return TensorSpec((x.shape[0], columns), x.dtype)


@grouped_matmul.reference
def _(xp: Namespace, x: Array, weight: Array, offsets: Array, transpose: bool) -> Array:
    is_in = membership(xp, offsets, x.shape[0])
    # Both masks are needed, so that a NaN reaches no other group, forward or backward.
    products = xp.where(is_in, x, 0.0) @ k_by_n(xp, weight, transpose)
    return xp.sum(xp.where(is_in, products, 0.0), axis=0)


@grouped_matmul.backward
def _(
    xp: Namespace,
    grad_out: Array,
    x: Array,
    weight: Array,
    offsets: Array,
    transpose: bool,
    needs_grad: tuple[str, ...],
) -> Gradients:
    factors = (grad_out, x) if transpose else (x, grad_out)
    return (
        xp.ops.grouped_matmul(grad_out, weight, offsets, not transpose)
        if "x" in needs_grad
        else None,
        xp.ops.grouped_outer(*factors, offsets) if "weight" in needs_grad else None,
        None,
    )


@grouped_matmul.independent
def _(transpose: bool) -> Cuts:
    inner, columns = (2, 1) if transpose else (1, 2)
    return [{"weight": columns, "out": 1}, {"x": 1, "weight": inner, "out": "sum"}]


@grouped_matmul.samples
def _(s: Sampler) -> Samples:
    rows, width, columns, experts = s.sizes(rows=6, width=8, columns=4, experts=3)
    offsets = sample_offsets(s, experts, rows)
    yield s.call(s.tensor(rows, width), s.tensor(experts, width, columns), offsets)
    offsets = sample_offsets(s, experts, rows + 1, "int32")
    yield s.call(s.tensor(rows, width), s.tensor(experts, columns, width), offsets, True)
    x, weight = s.tensor(4, 3), s.tensor(2, 3, 2)
    yield s.call(x, weight, s.array([4], "int64")).fails("offsets")
    yield s.call(x, weight, s.array([1, 4], "int64"), True).fails("weight")
    yield s.call(x, weight, s.array([3, 2], "int64")).fails("offsets", in_kernel=True)
    yield s.call(x, weight, s.array([1, 5], "int64")).fails("offsets", in_kernel=True)


@uo.op(
    "grouped_outer(Tensor a, Tensor b, Tensor offsets) -> Tensor",
    cpu=uo.Prebuilt("grouped_outer"),
    ascend=_on_ascend.GROUPED_OUTER,
    private=True,
)
def grouped_outer(a: TensorSpec, b: TensorSpec, offsets: TensorSpec) -> TensorSpec:
    """The gradient of `grouped_matmul` for its weight: `a.T @ b` over each group of rows."""
    check_floating(a=a)
    check_same_dtype(a=a, b=b)
    check_indices(offsets=offsets)
    check_rank("a", a, "M", "K")
    check_rank("b", b, "M", "N")
    check_rank("offsets", offsets, "E")
    uo.check(a.shape[0] == b.shape[0], f"'b' has {b.shape[0]} rows, but 'a' has {a.shape[0]}.")
    return TensorSpec((offsets.shape[0], a.shape[1], b.shape[1]), a.dtype)


@grouped_outer.reference
def _(xp: Namespace, a: Array, b: Array, offsets: Array) -> Array:
    is_in = membership(xp, offsets, a.shape[0])
    return xp.matrix_transpose(xp.where(is_in, a, 0.0)) @ xp.where(is_in, b, 0.0)


@grouped_outer.backward
def _(xp: Namespace, grad_out: Array, a: Array, b: Array, offsets: Array) -> Gradients:
    return (
        xp.ops.grouped_matmul(b, grad_out, offsets, True),
        xp.ops.grouped_matmul(a, grad_out, offsets),
        None,
    )


@grouped_outer.independent
def _() -> Cuts:
    return [{"a": 1, "out": 1}, {"b": 1, "out": 2}]


@grouped_outer.samples
def _(s: Sampler) -> Samples:
    rows, width, columns, experts = s.sizes(rows=6, width=8, columns=4, experts=3)
    yield s.call(s.tensor(rows, width), s.tensor(rows, columns), sample_offsets(s, experts, rows))
    yield s.call(s.tensor(3, 2), s.tensor(4, 2), s.array([3], "int64")).fails("b")
