"""The cross-entropy loss of each row of logits."""

import unified_ops as uo
from unified_ops.typing import Array, Cuts, Gradients, Namespace, Sampler, Samples, TensorSpec

from .._checks import check_floating, check_statistics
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


def _statistic(logits: TensorSpec, target: TensorSpec) -> TensorSpec:
    check_floating(logits=logits)
    check_rank("logits", logits, "N", "C")
    return row_statistic("logits", logits, target)


@uo.op(
    "cross_entropy(Tensor logits, Tensor target, int ignore_index=-100) "
    "-> (Tensor loss, Tensor lse)",
    cpu=uo.Prebuilt("cross_entropy"),
    ascend=_losses_on_ascend.FORWARD,
    nondifferentiable=("lse",),
)
def cross_entropy(logits: TensorSpec, target: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
    """The cross-entropy loss of each row of logits, for a target class.

    Formula:
        lse[i] = log(sum(exp(logits[i])))
        loss[i] = lse[i] - logits[i, target[i]]

    The caller reduces the losses. For the usual mean, divide their sum by the number of rows that
    are not ignored. Half-precision logits are summed in float32, so do not cast them first.

    On the CPU, a target that is out of range is an error. Other devices would have to synchronise
    to report it. There, and in the reference, that row's results and gradient are NaN.

    Args:
        logits: `[N, C]`, floating-point.
        target: `[N]`, int32 or int64. The class of each row, from 0 to `C - 1`, or `ignore_index`.
        ignore_index: A row with this target is skipped. Its `loss`, `lse` and gradient are 0, even
            if its logits are NaN.

    Returns:
        loss: `[N]`, float32 (float64 for float64).
        lse: `[N]`, the dtype of `loss`. It carries no gradient.

    Raises:
        IndexError: If a target is out of range, on the CPU.

    Example:
        >>> logits = np.log(np.array([[1, 1, 2], [5, 5, 5]], np.float32))
        >>> loss, lse = uo.numpy.cross_entropy(logits, np.array([2, -100]))
        >>> loss  # -log(2 / 4), and an ignored row
        array([0.6931, 0.    ], dtype=float32)
    """
    statistic = _statistic(logits, target)
    return statistic, statistic


@cross_entropy.reference
def _(xp: Namespace, logits: Array, target: Array, ignore_index: int) -> tuple[Array, Array]:
    classes = logits.shape[1]
    logits = kept_rows(xp, logits, target, ignore_index)
    peaks = row_peaks(xp, logits)
    shifted = logits - peaks
    log_total = xp.log(xp.sum(xp.exp(shifted), axis=1))
    picked = xp.sum(xp.where(is_target(xp, target, 0, classes), shifted, 0.0), axis=1)
    return (
        by_target(xp, log_total - picked, target, ignore_index, classes),
        by_target(xp, log_total + peaks[:, 0], target, ignore_index, classes),
    )


@cross_entropy.backward
def _(
    xp: Namespace, grad_loss: Array, logits: Array, target: Array, ignore_index: int, lse: Array
) -> Gradients:
    return xp.ops.cross_entropy_backward(grad_loss, logits, target, lse, ignore_index), None


@cross_entropy.independent
def _() -> Cuts:
    return [dict.fromkeys(("logits", "target", "loss", "lse"), 0)]


@cross_entropy.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=4, width=8)
    yield s.call(s.tensor(rows, width), sample_target(s, rows, width))
    yield s.call(s.tensor(rows, width), sample_target(s, rows, width, "int32", 2), ignore_index=2)
    nan, inf = float("nan"), float("inf")
    extreme = s.array([[1000, 1000, -inf], [-500, 0, 500], [nan, inf, 0]])
    yield s.call(extreme, s.array([1, 0, -100], "int64")).without_gradient()
    logits = s.tensor(2, 3)
    yield s.call(logits, s.array([0, 3], "int64")).fails("target", in_kernel=True)
    yield s.call(logits, s.array([-1, 0], "int32")).fails("target", in_kernel=True)
    yield s.call(logits, s.array([0], "int64")).fails("target")
    yield s.call(logits, s.tensor(2)).fails("target")
    yield s.call(s.tensor(2, 3, 4), s.array([0, 1], "int64")).fails("logits")


@uo.op(
    "cross_entropy_backward(Tensor grad_loss, Tensor logits, Tensor target, Tensor lse, "
    "int ignore_index) -> Tensor grad_logits",
    cpu=uo.Prebuilt("cross_entropy_backward"),
    ascend=_losses_on_ascend.BACKWARD,
    private=True,
)
def cross_entropy_backward(
    grad_loss: TensorSpec, logits: TensorSpec, target: TensorSpec, lse: TensorSpec
) -> TensorSpec:
    """The gradient of `cross_entropy`."""
    check_statistics(_statistic(logits, target), grad_loss=grad_loss, lse=lse)
    return logits


@cross_entropy_backward.reference
def _(
    xp: Namespace, grad_loss: Array, logits: Array, target: Array, lse: Array, ignore_index: int
) -> Array:
    classes = logits.shape[1]
    powers = xp.exp(logits - xp.expand_dims(lse, axis=1))
    # The sum is 1 but for the rounding of `lse`, which matters if the logits are large.
    shares = powers / xp.sum(powers, axis=1, keepdims=True)
    slopes = xp.where(is_target(xp, target, 0, classes), shares - 1, shares)
    scales = xp.expand_dims(by_target(xp, grad_loss, target, ignore_index, classes), axis=1)
    return kept_rows(xp, slopes * scales, target, ignore_index)


@cross_entropy_backward.independent
def _() -> Cuts:
    return [dict.fromkeys(("grad_loss", "logits", "target", "lse", "grad_logits"), 0)]
