"""Copy each token to its experts, in the form that a grouped product takes."""

import unified_ops as uo
from unified_ops.typing import (
    Array,
    Calls,
    Cuts,
    Gradients,
    Namespace,
    Operand,
    Sampler,
    Samples,
    TensorSpec,
)

from .._ascend import ACLNN_FLOATS, a2_or_later, cast, check_copies
from ._copies import copies_of, sorted_copies


def _aclnn_calls(
    tokens: Operand,
    experts: Operand,
    num_experts: int,
    first: int,
    permuted: Operand,
    rows: Operand,
    offsets: Operand,
) -> Calls:
    (copies,), (count,) = rows.shape, offsets.shape
    if copies == 0:
        yield "aclnnInplaceZero", (offsets,)
        return
    check_copies(experts)
    uo.Aclnn.require(tokens.numel > 0, "ACLNN takes no tokens of width 0")
    uo.Aclnn.require(num_experts <= 10240, "ACLNN takes at most 10240 experts")
    experts = yield from cast(experts, "int32")
    if count == num_experts:
        ends = uo.Aclnn.scratch((count,), "int32")
        running_totals = 0, 0, num_experts, 0, 1, False
        yield (
            "aclnnMoeInitRoutingV2",
            (tokens, experts, *running_totals, permuted, rows, ends, None),
        )
        yield "aclnnCast", (ends, offsets.dtype, offsets)
        return
    counts, scales = uo.Aclnn.scratch((count,), "int64"), uo.Aclnn.scratch((copies,), "float32")
    counting = copies, 0, num_experts, 0, 1, True, -1, [first, first + count], 0
    results = permuted, rows, counts, scales
    yield "aclnnMoeInitRoutingV3", (tokens, experts, None, None, *counting, *results)
    yield "aclnnCumsum", (counts, 0, offsets.dtype, offsets)
    # MoeInitRoutingV3 does not write the unused rows, so set them to zero.
    used, places = uo.Aclnn.scratch((1,), "int64"), uo.Aclnn.scratch((copies,), "int64")
    is_unused = uo.Aclnn.scratch((copies,), "bool")
    yield "aclnnReduceSum", (counts, [0], True, used.dtype, used)
    yield "aclnnArange", (*map(uo.Aclnn.scalar, (0, copies, 1)), places)
    yield "aclnnGeTensor", (places, used, is_unused)
    mask = uo.Aclnn.view(is_unused, (copies, 1))
    yield "aclnnInplaceMaskedFillScalar", (permuted, mask, uo.Aclnn.scalar(0.0))


@uo.op(
    "moe_group(Tensor tokens, Tensor experts, int num_experts, int first=0, int? count=None) "
    "-> (Tensor permuted, Tensor rows, Tensor offsets)",
    cpu=uo.Prebuilt("moe_group"),
    ascend=uo.Aclnn.sequence(
        (
            "aclnnMoeInitRoutingV2",
            "aclnnMoeInitRoutingV3",
            "aclnnCast",
            "aclnnCumsum",
            "aclnnReduceSum",
            "aclnnArange",
            "aclnnGeTensor",
            "aclnnInplaceMaskedFillScalar",
            "aclnnInplaceZero",
        ),
        _aclnn_calls,
        dtypes=ACLNN_FLOATS,
        when=a2_or_later,
    ),
)
def moe_group(
    tokens: TensorSpec, experts: TensorSpec, num_experts: int, first: int, count: int | None
) -> tuple[TensorSpec, TensorSpec, TensorSpec]:
    """Sort the copies of tokens by expert, and say where each expert's rows end.

    Formula:
        permuted, rows = moe_permute(tokens, experts)
        offsets[e] = number of copies whose expert is from first to first + e

    With `count`, only the copies for the experts from `first` to `first + count - 1` are kept. Use
    this when each rank holds some of the experts. The other copies get the row -1, which
    `moe_unpermute` skips. `permuted` still has `N * K` rows, and the unused ones are zeros.

    Args:
        tokens: `[N, H]`, floating-point.
        experts: `[N, K]`, int32 or int64. The `K` experts of each token.
        num_experts: The number of experts on all ranks together.
        first: The first expert to keep. It must be 0 unless `count` is given.
        count: How many experts to keep. By default, all.

    Returns:
        permuted: `[N * K, H]`, the dtype of `tokens`.
        rows: `[N * K]`, int32. Copy `j` of token `t` is in row `rows[t * K + j]` of `permuted`.
        offsets: `[count]`, int64. The end of each expert's rows, for `grouped_matmul`.

    Raises:
        IndexError: If an expert is not from 0 to `num_experts - 1`. Only the CPU kernel checks
            this.

    Example:
        >>> tokens, experts = np.float32([[10], [20]]), np.int32([[2, 0], [1, 0]])
        >>> permuted, rows, offsets = uo.numpy.moe_group(tokens, experts, 3)
        >>> permuted.ravel()
        array([10., 20., 20., 10.], dtype=float32)
        >>> offsets
        array([2, 3, 4])
    """
    permuted, rows = copies_of(tokens, experts)
    uo.check(num_experts >= 1, f"'num_experts' is {num_experts}, but must be at least 1.")
    if count is None:
        uo.check(first == 0, f"'first' is {first}, so 'count' must say how many experts to keep.")
        count = num_experts
    uo.check(
        0 <= first < num_experts, f"'first' is {first}, but must be from 0 to {num_experts - 1}."
    )
    uo.check(
        1 <= count <= num_experts - first,
        f"'count' is {count}, but must be from 1 to {num_experts - first}, "
        f"because 'first' is {first} and 'num_experts' is {num_experts}.",
    )
    return permuted, rows, TensorSpec((count,), "int64")


@moe_group.reference
def _(
    xp: Namespace, tokens: Array, experts: Array, num_experts: int, first: int, count: int | None
) -> tuple[Array, Array, Array]:
    count = num_experts if count is None else count
    local = xp.astype(experts, xp.int64) - first
    local = xp.where((local >= 0) & (local < count), local, count)  # The others sort last.
    permuted, rows = sorted_copies(xp, tokens, local)
    listed = xp.reshape(local, (1, rows.shape[0]))
    offsets = xp.sum(xp.astype(listed <= xp.arange(count)[:, None], xp.int64), axis=1)
    is_used = xp.arange(rows.shape[0]) < offsets[-1]
    return (
        xp.where(is_used[:, None], permuted, 0.0),
        xp.where(listed[0, :] < count, rows, -1),
        offsets,
    )


@moe_group.backward
def _(
    xp: Namespace, grad_permuted: Array, rows: Array, experts: Array, count: int | None
) -> Gradients:
    if count is None:
        return xp.ops.moe_permute_backward(grad_permuted, rows, experts), None
    ones = xp.ones_like(experts, dtype=grad_permuted.dtype)
    return xp.ops.moe_unpermute(grad_permuted, rows, ones), None


@moe_group.independent
def _() -> Cuts:
    return [{"tokens": 1, "permuted": 1, "rows": None, "offsets": None}]


@moe_group.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    tokens = s.tensor(rows, width)
    yield s.call(tokens, s.array(s.rng.integers(0, 8, (rows, 2)), dtype="int32"), 8)
    experts = s.array(s.rng.integers(0, 4, (rows, 3)), dtype="int64")
    yield s.call(tokens, experts, 5)
    yield s.call(tokens, experts, 4, first=1, count=2)
    tokens, experts = s.tensor(2, 8), s.array([[1, 0], [0, 2]], dtype="int32")
    yield s.call(tokens, experts, 6, first=3, count=3)
    yield s.call(s.tensor(3, 8), experts, 3).fails("experts")
    yield s.call(tokens, experts, 0).fails("num_experts")
    yield s.call(tokens, experts, 3, first=1).fails("count")
    yield s.call(tokens, experts, 3, first=-1, count=1).fails("first")
    yield s.call(tokens, experts, 3, first=2, count=2).fails("count")
    yield s.call(tokens, experts, 2).fails("experts", in_kernel=True)
