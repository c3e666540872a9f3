"""Helpers of `moe_permute` and `moe_group`, which sort the copies of tokens by expert."""

from unified_ops.typing import Array, Namespace, TensorSpec

from .._checks import check_floating
from .._layout import check_indices, check_rank, check_shape


def copies_of(tokens: TensorSpec, experts: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
    """Check the arguments, and return the specs of `permuted` and `rows`."""
    check_floating(tokens=tokens)
    check_indices(experts=experts)
    check_rank("tokens", tokens, "tokens", "width")
    check_rank("experts", experts, "tokens", "k")
    count, width = tokens.shape
    check_shape("experts", experts, (count, experts.shape[1]), "with one row for each token")
    copies = count * experts.shape[1]
    return TensorSpec((copies, width), tokens.dtype), TensorSpec((copies,), "int32")


def sorted_copies(xp: Namespace, tokens: Array, experts: Array) -> tuple[Array, Array]:
    """The copies in a stable order of their experts, and the row of each."""
    order = xp.argsort(xp.reshape(experts, (experts.shape[0] * experts.shape[1],)), stable=True)
    copies = xp.repeat(tokens, experts.shape[1], axis=0)
    return xp.take(copies, order, axis=0), xp.astype(xp.argsort(order), xp.int32)
