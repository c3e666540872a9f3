"""The cross-entropy loss of a linear layer's output, without all of that output in memory."""

import math
from collections.abc import Iterator

import unified_ops as uo
from unified_ops.typing import Array, Cuts, Gradients, Namespace, Sampler, Samples, TensorSpec

from .._checks import check_floating, check_same_dtype, check_statistics
from .._layout import check_rank
from . import _losses_on_ascend
from ._targets import (
    by_target,
    is_target,
    kept_rows,
    row_peaks,
    row_statistic,
    sample_target,
)

# The reference takes the classes in at most this many blocks, of at least this many classes.
_MOST_BLOCKS, _FEWEST_CLASSES = 32, 2048


def _statistic(x: TensorSpec, weight: TensorSpec, target: TensorSpec, softcap: float) -> TensorSpec:
    check_floating(x=x)
    check_same_dtype(x=x, weight=weight)
    check_rank("x", x, "N", "H")
    check_rank("weight", weight, "C", "H")
    uo.check(
        weight.shape[1] == x.shape[1],
        f"'weight' has shape {weight.shape}, but must be [C, {x.shape[1]}] for 'x' of {x.shape}.",
    )
    uo.check(
        0 <= softcap < math.inf,
        f"'softcap' is {softcap}, but must be positive and finite, or 0 for no cap.",
    )
    return row_statistic("x", x, target)


def _class_blocks(weight: Array) -> Iterator[tuple[int, Array]]:
    """Blocks of the rows of `weight`, each with the number of its first class."""
    classes = weight.shape[0]
    if not isinstance(classes, int) or classes <= _FEWEST_CLASSES:  # A graph may not know the size.
        yield 0, weight
        return
    size = max(_FEWEST_CLASSES, math.ceil(classes / _MOST_BLOCKS))
    for first in range(0, classes, size):
        yield first, weight[first : first + size, :]


def _logits(xp: Namespace, x: Array, block: Array, softcap: float) -> Array:
    product = x @ xp.matrix_transpose(block)
    return softcap * xp.tanh(product / softcap) if softcap else product


@uo.op(
    "linear_cross_entropy(Tensor x, Tensor weight, Tensor target, int ignore_index=-100, "
    "float softcap=0.0) -> (Tensor loss, Tensor lse)",
    cpu=uo.Prebuilt("linear_cross_entropy"),
    ascend=_losses_on_ascend.LINEAR_FORWARD,
    nondifferentiable=("lse",),
    autocast="low",
)
def linear_cross_entropy(
    x: TensorSpec, weight: TensorSpec, target: TensorSpec, softcap: float
) -> tuple[TensorSpec, TensorSpec]:
    """The cross-entropy loss of `x @ weight.T`, without holding all of those logits.

    Formula:
        logits = x @ weight.T
        logits = softcap * tanh(logits / softcap), if softcap is not 0
        loss, lse = cross_entropy(logits, target, ignore_index)

    This is the last layer of a language model together with its loss. The logits are computed a
    block at a time, and the backward computes them again. A gradient that is not needed, such as
    that of a frozen `weight`, is not computed. On the CPU, ignored rows take almost no time.

    On the CPU, a target that is out of range is an error. Other devices would have to synchronise
    to report it. There, and in the reference, that row's results are NaN, and so are the gradients.

    Args:
        x: `[N, H]`, floating-point.
        weight: `[C, H]`, the dtype of `x`. This is how a linear layer of torch stores it.
        target: `[N]`, int32 or int64. The class of each row, from 0 to `C - 1`, or `ignore_index`.
        ignore_index: A row with this target is skipped. Its `loss`, `lse` and gradient are 0, and
            it adds nothing to the gradient of `weight`.
        softcap: The largest magnitude that a logit can have, as in Gemma 2. 0 means no cap.

    Returns:
        loss: `[N]`, float32 (float64 for float64). The caller reduces it.
        lse: `[N]`, the dtype of `loss`. It carries no gradient.

    Raises:
        IndexError: If a target is out of range, on the CPU.

    Example:
        >>> x = np.array([[1, 0], [0, 1]], np.float32)
        >>> weight = np.log(np.array([[1, 5], [1, 5], [2, 5]], np.float32))
        >>> loss, lse = uo.numpy.linear_cross_entropy(x, weight, np.array([2, 0]))
        >>> loss  # -log(2 / 4) and -log(5 / 15)
        array([0.6931, 1.0986], dtype=float32)
    """
    statistic = _statistic(x, weight, target, softcap)
    return statistic, statistic


@linear_cross_entropy.reference
def _(
    xp: Namespace, x: Array, weight: Array, target: Array, ignore_index: int, softcap: float
) -> tuple[Array, Array]:
    x = kept_rows(xp, x, target, ignore_index)
    peaks, totals, picks = [], [], []
    for first, block in _class_blocks(weight):
        logits = _logits(xp, x, block, softcap)
        peaks.append(row_peaks(xp, logits))
        totals.append(xp.sum(xp.exp(logits - peaks[-1]), axis=1, keepdims=True))
        chosen = xp.where(is_target(xp, target, first, block.shape[0]), logits, 0.0)
        picks.append(xp.sum(chosen, axis=1, keepdims=True))
    block_peaks = xp.concat(peaks, axis=1)
    peak = xp.max(block_peaks, axis=1, keepdims=True)
    log_total = xp.log(xp.sum(xp.concat(totals, axis=1) * xp.exp(block_peaks - peak), axis=1))
    picked, classes = xp.sum(xp.concat(picks, axis=1), axis=1), weight.shape[0]
    return (
        by_target(xp, log_total + (peak[:, 0] - picked), target, ignore_index, classes),
        by_target(xp, log_total + peak[:, 0], target, ignore_index, classes),
    )


@linear_cross_entropy.backward
def _(
    xp: Namespace,
    grad_loss: Array,
    x: Array,
    weight: Array,
    target: Array,
    ignore_index: int,
    softcap: float,
    lse: Array,
    needs_grad: tuple[str, ...],
) -> Gradients:
    needs = "x" in needs_grad, "weight" in needs_grad
    grad_x, grad_weight = xp.ops.linear_cross_entropy_backward(
        grad_loss, x, weight, target, lse, ignore_index, softcap, *needs
    )
    return grad_x, grad_weight, None


@linear_cross_entropy.independent
def _() -> Cuts:
    return [dict.fromkeys(("x", "target", "loss", "lse"), 0)]


@linear_cross_entropy.samples
def _(s: Sampler) -> Samples:
    rows, width, classes = s.sizes(rows=4, width=8, classes=6)
    x, weight = s.tensor(rows, width), s.tensor(classes, width, low=-0.5, high=0.5)
    yield s.call(x, weight, sample_target(s, rows, classes))
    yield s.call(x, weight, sample_target(s, rows, classes, "int32", 2), 2, softcap=1.5)
    x, weight, target = s.tensor(2, 4), s.tensor(3, 4), s.array([0, 2], "int64")
    yield s.call(x, weight, s.array([0, 3], "int64")).fails("target", in_kernel=True)
    yield s.call(x, weight, s.array([0], "int64")).fails("target")
    yield s.call(x, s.tensor(4, 3), target).fails("weight")
    yield s.call(x, s.tensor(3, 4, dtype="int32"), target).fails("weight")
    yield s.call(s.tensor(1, 2, 4), weight, target).fails("x")
    yield s.call(x, weight, target, softcap=-1.0).fails("softcap")


@uo.op(
    "linear_cross_entropy_backward(Tensor grad_loss, Tensor x, Tensor weight, Tensor target, "
    "Tensor lse, int ignore_index, float softcap, bool needs_x, bool needs_weight) "
    "-> (Tensor? grad_x, Tensor? grad_weight)",
    cpu=uo.Prebuilt("linear_cross_entropy_backward"),
    ascend=_losses_on_ascend.LINEAR_BACKWARD,
    private=True,
)
def linear_cross_entropy_backward(
    grad_loss: TensorSpec,
    x: TensorSpec,
    weight: TensorSpec,
    target: TensorSpec,
    lse: TensorSpec,
    softcap: float,
    needs_x: bool,
    needs_weight: bool,
) -> tuple[TensorSpec | None, TensorSpec | None]:
    """The gradients of `linear_cross_entropy` that are needed."""
    check_statistics(_statistic(x, weight, target, softcap), grad_loss=grad_loss, lse=lse)
    return x if needs_x else None, weight if needs_weight else None


@linear_cross_entropy_backward.reference
def _(
    xp: Namespace,
    grad_loss: Array,
    x: Array,
    weight: Array,
    target: Array,
    lse: Array,
    ignore_index: int,
    softcap: float,
    needs_x: bool,
    needs_weight: bool,
) -> tuple[Array | None, Array | None]:
    x = kept_rows(xp, x, target, ignore_index)
    scales = by_target(xp, grad_loss, target, ignore_index, weight.shape[0])
    grad_x, grad_blocks = xp.zeros_like(x), []
    for first, block in _class_blocks(weight):
        logits = _logits(xp, x, block, softcap)
        shares = xp.exp(logits - xp.expand_dims(lse, axis=1))
        slopes = xp.where(is_target(xp, target, first, block.shape[0]), shares - 1, shares)
        if softcap:
            slopes = slopes * (1 - xp.square(logits / softcap))
        slopes = kept_rows(xp, slopes * xp.expand_dims(scales, axis=1), target, ignore_index)
        if needs_x:
            grad_x = grad_x + slopes @ block
        if needs_weight:
            grad_blocks.append(xp.matrix_transpose(slopes) @ x)
    return (
        kept_rows(xp, grad_x, target, ignore_index) if needs_x else None,
        xp.concat(grad_blocks) if needs_weight else None,
    )


@linear_cross_entropy_backward.independent
def _() -> Cuts:
    by_row = dict.fromkeys(("grad_loss", "x", "target", "lse", "grad_x"), 0)
    return [{**by_row, "grad_weight": "sum"}]
