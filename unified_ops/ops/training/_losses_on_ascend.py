"""The cross-entropy losses as calls of ACLNN.

ACLNN does not check a target, and gives some other number for one that is out of range. Raising an
error would need a synchronisation. So these calls clamp the targets, and then put NaN into the
results of such a row.
"""

import math
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple, TypeVar

import unified_ops as uo
from unified_ops.typing import Calls, Operand, Parameters

from .._ascend import ACLNN_FLOATS, a2_or_later, cast, deliver, stand_in

_Result = TypeVar("_Result")
_Giving = Generator[tuple[str, Parameters], None, _Result]

_scratch, _scalar, _view = uo.Aclnn.scratch, uo.Aclnn.scalar, uo.Aclnn.view
_KEEP_DTYPE = uo.Aclnn.typed(0, "int8_t")  # A cubeMathType that does not shorten float32.
_ADD = 1  # The `reduce` of aclnnInplaceScatter.
_MOST_ROWS = 200_000
# No reduction, an ignoreIndex that no clamped target has, no label smoothing, and no z-loss.
_OPTIONS = "none", -100, 0.0, 0.0


class _Targets(NamedTuple):
    """Three vectors with an element for each row. An ignored row may be out of range too."""

    clamped: Operand
    is_out_of_range: Operand
    is_ignored: Operand

    def overwrite(self, values: Operand) -> Calls:
        """Put NaN into `values` [N] where a target is out of range, and 0 where it is ignored."""
        yield "aclnnInplaceMaskedFillScalar", (values, self.is_out_of_range, _scalar(math.nan))
        yield "aclnnInplaceMaskedFillScalar", (values, self.is_ignored, _scalar(0.0))

    def clear_ignored_rows(self, matrix: Operand) -> Calls:
        yield "aclnnInplaceMaskedFillScalar", (matrix, _column(self.is_ignored), _scalar(0.0))

    def scales(self, grad_loss: Operand) -> _Giving[Operand]:
        """A contiguous copy of `grad_loss`, after `overwrite`."""
        scales = _scratch(grad_loss.shape, grad_loss.dtype)
        yield "aclnnInplaceCopy", (scales, grad_loss)
        yield from self.overwrite(scales)
        return scales


def _targets(target: Operand, classes: int, ignore_index: int) -> _Giving[_Targets]:
    target = yield from cast(target, "int64")
    found = _Targets(*(_scratch(target.shape, dtype) for dtype in ("int64", "bool", "bool")))
    yield "aclnnClamp", (target, _scalar(0), _scalar(classes - 1), found.clamped)
    yield "aclnnNeTensor", (target, found.clamped, found.is_out_of_range)
    yield "aclnnEqScalar", (target, _scalar(ignore_index), found.is_ignored)
    return found


def _column(vector: Operand) -> Operand:
    return _view(vector, (vector.numel, 1))


def _rows(tensor: Operand, first: int, count: int) -> Operand:
    rest = tensor.shape[1:]
    return _view(tensor, (count, *rest), offset=first * math.prod(rest))


def _loss_and_lse(
    logits: Operand, target: Operand, loss: Operand, lse: Operand, log_shares: Operand
) -> Calls:
    """All but `target` are float32. `log_shares` is scratch of the shape of `logits`."""
    unused = _scratch((0,), "float32"), _scratch((0,), "float32")
    results = loss, log_shares, *unused
    yield "aclnnCrossEntropyLoss", (logits, target, None, *_OPTIONS, False, *results)
    # lse is any logit less its log-probability. The largest one is finite, and rounds the least.
    largest = _scratch(lse.shape, "float32")
    yield "aclnnAmax", (logits, [1], False, lse)
    yield "aclnnAmax", (log_shares, [1], False, largest)
    yield "aclnnInplaceSub", (lse, largest, _scalar(1))


def _check_rows(logits: Operand) -> None:
    reason = f"ACLNN takes at most {_MOST_ROWS} rows, and 'logits' has {logits.shape[0]}"
    uo.Aclnn.require(logits.shape[0] <= _MOST_ROWS, reason)


def _forward(
    logits: Operand, target: Operand, ignore_index: int, loss: Operand, lse: Operand
) -> Calls:
    _check_rows(logits)
    targets = yield from _targets(target, logits.shape[1], ignore_index)
    logits = yield from cast(logits, "float32")  # ACLNN gives the loss in the dtype of the logits.
    yield from _loss_and_lse(logits, targets.clamped, loss, lse, _scratch(logits.shape, "float32"))
    yield from targets.overwrite(loss)
    yield from targets.overwrite(lse)


def _backward(
    grad_loss: Operand,
    logits: Operand,
    target: Operand,
    lse: Operand,
    ignore_index: int,
    grad_logits: Operand,
) -> Calls:
    _check_rows(logits)
    targets = yield from _targets(target, logits.shape[1], ignore_index)
    scales = yield from targets.scales(grad_loss)
    log_shares, gradient = _scratch(logits.shape, "float32"), stand_in(grad_logits, "float32")
    yield "aclnnSub", (logits, _column(lse), _scalar(1), log_shares)
    inputs = scales, log_shares, targets.clamped, None, None, _scratch((0,), "float32")
    yield "aclnnCrossEntropyLossGrad", (*inputs, *_OPTIONS, gradient)
    yield from deliver(gradient, grad_logits)
    yield from targets.clear_ignored_rows(grad_logits)


class _Weight:
    """Views of a weight [C, H] where it lies in memory."""

    def __init__(self, weight: Operand) -> None:
        self.classes, self._width = weight.shape
        contiguous, transposed = (self._width, 1), (1, self.classes)
        self._strides = weight.given_strides or contiguous
        uo.Aclnn.require(not weight.format, "'weight' has a private format, and would be converted")
        uo.Aclnn.require(
            self._strides in (contiguous, transposed),
            f"'weight' has the strides {self._strides}, so ACLNN would copy it whole. It must be "
            "contiguous, or the transpose of a contiguous tensor",
        )
        self._memory = uo.Aclnn.span(weight)

    def part(self, first: int, count: int, transpose: bool = False) -> Operand:
        """`count` classes from `first` on, as [count, H] or as [H, count]."""
        step = -1 if transpose else 1
        shape, offset = (count, self._width), first * self._strides[0]
        return _view(self._memory, shape[::step], self._strides[::step], offset=offset)


def _chunks(size: int, most: int) -> Iterator[tuple[int, int]]:
    """The start and length of about eight chunks, in multiples of 128 and of at most `most`."""
    length = min(128 * math.ceil(size / (8 * 128)), most)
    for first in range(0, size, length):
        yield first, min(length, size - first)


class _Buffers:
    """Scratch that each chunk uses again. No chunk may be larger than the first."""

    def __init__(self) -> None:
        self._named: dict[str, Operand] = {}

    def get(self, name: str, shape: tuple[int, ...], dtype: str) -> Operand:
        return _view(self._named.setdefault(name, _scratch(shape, dtype)), shape, offset=0)

    def pair(self, name: str, shape: tuple[int, ...], dtype: str) -> tuple[Operand, Operand]:
        """A tensor of `dtype`, and one of float32. If `dtype` is float32, they are one."""
        narrow = self.get(name, shape, dtype)
        return narrow, narrow if dtype == "float32" else self.get(f"wide {name}", shape, "float32")


def _logits(x: Operand, factor: Operand, softcap: float, narrow: Operand, wide: Operand) -> Calls:
    """Write the logits of `x @ factor` to `wide`. `narrow` and `wide` are a `_Buffers.pair`."""
    yield "aclnnMatmul", (x, factor, narrow, _KEEP_DTYPE)
    yield from deliver(narrow, wide)
    if softcap:
        yield "aclnnInplaceDivs", (wide, _scalar(softcap))
        yield "aclnnInplaceTanh", (wide,)
        yield "aclnnInplaceMuls", (wide, _scalar(softcap))


def _linear_forward(
    x: Operand,
    weight: Operand,
    target: Operand,
    ignore_index: int,
    softcap: float,
    loss: Operand,
    lse: Operand,
) -> Calls:
    """By chunks of rows, since aclnnCrossEntropyLoss needs all classes of a row."""
    stored, buffers = _Weight(weight), _Buffers()
    targets = yield from _targets(target, stored.classes, ignore_index)
    factor = stored.part(0, stored.classes, transpose=True)
    for first, count in _chunks(x.shape[0], most=1024):
        shape = count, stored.classes
        narrow, logits = buffers.pair("logits", shape, x.dtype)
        yield from _logits(_rows(x, first, count), factor, softcap, narrow, logits)
        classes, losses, lses = (_rows(each, first, count) for each in (targets.clamped, loss, lse))
        log_shares = buffers.get("log_shares", shape, "float32")
        yield from _loss_and_lse(logits, classes, losses, lses, log_shares)
    yield from targets.overwrite(loss)
    yield from targets.overwrite(lse)


def _subtract_targets(shares: Operand, target: Operand, first: int, buffers: _Buffers) -> Calls:
    """Subtract 1 from the share of each target. `shares` has the classes from `first` on."""
    shape = target.shape
    places, clamped = (buffers.get(name, shape, "int64") for name in ("places", "clamped"))
    is_here, terms = buffers.get("is_here", shape, "bool"), buffers.get("terms", shape, "float32")
    yield "aclnnSubs", (target, _scalar(first), _scalar(1), places)
    yield "aclnnClamp", (places, _scalar(0), _scalar(shares.shape[1] - 1), clamped)
    yield "aclnnEqTensor", (places, clamped, is_here)
    yield "aclnnMuls", (is_here, _scalar(-1.0), terms)
    yield "aclnnInplaceScatter", (shares, 1, _column(clamped), _column(terms), _ADD)


def _linear_backward(
    grad_loss: Operand,
    x: Operand,
    weight: Operand,
    target: Operand,
    lse: Operand,
    ignore_index: int,
    softcap: float,
    grad_x: Operand | None,
    grad_weight: Operand | None,
) -> Calls:
    """By chunks of classes, so that each row of `grad_weight` is written by one product."""
    stored, buffers, rows = _Weight(weight), _Buffers(), x.shape[0]
    targets = yield from _targets(target, stored.classes, ignore_index)
    scales = yield from targets.scales(grad_loss)
    kept = _scratch(x.shape, x.dtype)  # A NaN in an ignored row must not reach `grad_weight`.
    yield "aclnnInplaceCopy", (kept, x)
    yield from targets.clear_ignored_rows(kept)
    total = grad_x and stand_in(grad_x, "float32")
    if total:
        yield "aclnnInplaceZero", (total,)
    for first, count in _chunks(stored.classes, most=16384):
        narrow, slopes = buffers.pair("logits", (rows, count), x.dtype)
        yield from _logits(kept, stored.part(first, count, transpose=True), softcap, narrow, slopes)
        if softcap:
            tanh = buffers.get("tanh", slopes.shape, "float32")
            yield "aclnnDivs", (slopes, _scalar(softcap), tanh)
        yield "aclnnInplaceSub", (slopes, _column(lse), _scalar(1))
        yield "aclnnInplaceExp", (slopes,)
        yield from _subtract_targets(slopes, targets.clamped, first, buffers)
        yield "aclnnInplaceMul", (slopes, _column(scales))
        if softcap:
            yield "aclnnTanhBackward", (slopes, tanh, slopes)
        yield from deliver(slopes, narrow)
        if total:
            term = buffers.get("term", x.shape, x.dtype)
            yield "aclnnMatmul", (narrow, stored.part(first, count), term, _KEEP_DTYPE)
            yield "aclnnInplaceAdd", (total, term, _scalar(1))
        if grad_weight:
            transposed = _view(narrow, (count, rows), (1, count))
            yield "aclnnMatmul", (transposed, kept, _rows(grad_weight, first, count), _KEEP_DTYPE)
    if total and grad_x:
        yield from deliver(total, grad_x)
        yield from targets.clear_ignored_rows(grad_x)


def _kernel(names: str, calls: Any, **options: Any) -> uo.Aclnn:
    names += " Cast Clamp NeTensor EqScalar InplaceMaskedFillScalar"
    functions = [f"aclnn{name}" for name in names.split()]
    return uo.Aclnn.sequence(functions, calls, dtypes=ACLNN_FLOATS, when=a2_or_later, **options)


_LOSS = "CrossEntropyLoss Amax InplaceSub"
_LOGITS = "Matmul InplaceDivs InplaceTanh InplaceMuls"
# The format is declared so that a tiled weight is declined, and not converted on each call.
_WEIGHT = {"weight": "FRACTAL_NZ"}

FORWARD = _kernel(_LOSS, _forward, dense=("logits",), empty="skip")
BACKWARD = _kernel("CrossEntropyLossGrad InplaceCopy Sub", _backward, empty="skip")
LINEAR_FORWARD = _kernel(f"{_LOSS} {_LOGITS}", _linear_forward, empty="skip", formats=_WEIGHT)
LINEAR_BACKWARD = _kernel(
    f"{_LOGITS} InplaceCopy InplaceZero Divs InplaceSub InplaceExp Subs EqTensor Muls "
    "InplaceScatter InplaceMul TanhBackward InplaceAdd",
    _linear_backward,
    empty="zero",
    formats=_WEIGHT,
)
