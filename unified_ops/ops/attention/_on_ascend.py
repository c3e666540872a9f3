"""The ACLNN kernels of `attention` and of its gradients."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import unified_ops as uo
from unified_ops.typing import Calls, Device, Draw, Operand, Parameters

from .._ascend import (
    ACLNN_FLOATS,
    a2_or_later,
    ascend_950_or_later,
    cast,
    deliver,
    stand_in,
    with_a_dimension,
)
from ._flash_on_ascend import (
    ARITHMETIC,
    LOWEST,
    USUAL_PRECISION,
    Masking,
    Steps,
    check_limits,
    computed,
    fixed_masking,
    joined,
    lse_from,
    needed_limits,
    room_for_statistics,
    statistics_from,
)
from ._maths import UNLIMITED
from ._shared import GIVEN_MASK, scale_for

_FORWARD, _BACKWARD = "aclnnFlashAttentionScore", "aclnnFlashAttentionScoreGrad"
_MAKE_DROP_MASK = "aclnnDropoutGenMaskV2"
_HELPERS = (
    *ARITHMETIC,
    *("aclnnInplaceFillScalar", "aclnnInplaceCopy", "aclnnInplaceTril", "aclnnInplaceTriu"),
    *("aclnnInplaceLogicalNot", "aclnnAll", "aclnnInplaceMaskedFillScalar", "aclnnEqScalar"),
    *("aclnnCast", "aclnnInplaceMul", "aclnnReduceSum", "aclnnNeg"),
)
# The values of pseType: ACLNN adds the bias after it scales the scores, or before (its default).
_BIAS_AFTER_SCALE, _BIAS_BEFORE_SCALE = 0, 1
_SAME_DTYPE = 0  # A value of outDtype.
_INFINITY = float("inf")

require, scalar, scratch, view = uo.Aclnn.require, uo.Aclnn.scalar, uo.Aclnn.scratch, uo.Aclnn.view


@dataclasses.dataclass(frozen=True)
class _Call:
    """What the forward and the backward of one call both see. An op may lack the later fields."""

    q: Operand
    k: Operand
    v: Operand
    out: Operand
    lse: Operand
    mask: Operand | None
    causal: bool
    scale: float | None
    window: Sequence[int] = UNLIMITED
    softcap: float = 0.0
    bias: Operand | None = None
    sinks: Operand | None = None
    dropout: float = 0.0
    generator: Draw | None = None

    @property
    def scores(self) -> tuple[int, ...]:
        return *self.q.shape[:3], self.k.shape[2]


def _checked_call(given: dict[str, Any]) -> _Call:
    call = _Call(**{f.name: given[f.name] for f in dataclasses.fields(_Call) if f.name in given})
    require(call.softcap == 0, "ACLNN has no softcap")
    if call.bias is not None:
        require(call.bias.dtype == call.q.dtype, "ACLNN takes a bias only in the dtype of 'q'")
        require(call.q.shape[3] <= 512, "with a bias, ACLNN takes a width of at most 512")
    # The reference drops other weights than ACLNN does. So with dropout, the forward must decline
    # every call whose backward might be declined.
    if call.dropout:
        require(call.dropout < 1, "ACLNN cannot drop every weight")
        require(call.bias is None, "ACLNN has no gradient for a bias, which dropout would need")
        require(not given.get("lse_gradient"), "ACLNN has no gradient through 'lse'")
    return call


def _leading_sizes(tensor: Operand | None) -> tuple[int, ...]:
    """The batch and the heads of a mask or a bias."""
    return (1, 1) if tensor is None else (1, 1, 1, 1, *tensor.shape)[-4:-2]


def _hidden_by(bias: Operand) -> Steps[Operand]:
    hidden = scratch(with_a_dimension(bias).shape, "bool")
    yield "aclnnEqScalar", (with_a_dimension(bias), scalar(-_INFINITY), hidden)
    return hidden


def _dense_masking(call: _Call, hidden_by_bias: Operand | None) -> Steps[tuple[Masking, Operand]]:
    """A mask with an element for each score, and which queries see no key."""
    batch, heads, queries, keys = call.scores
    sizes = tuple(map(max, _leading_sizes(call.mask), _leading_sizes(call.bias)))
    rows = (*((batch, heads) if sizes[1] > 1 else sizes), queries)
    mask, blind = scratch((*rows, keys), "bool"), scratch((*rows, 1), "bool")
    if call.mask is None:
        yield "aclnnInplaceFillScalar", (mask, scalar(True))
    else:
        yield "aclnnInplaceCopy", (mask, call.mask)
    left, right = needed_limits(call.causal, call.window, queries, keys)
    if right >= 0:
        yield "aclnnInplaceTril", (mask, keys - queries + right)
    if left >= 0:
        yield "aclnnInplaceTriu", (mask, keys - queries - left)
    if hidden_by_bias is not None:
        yield "aclnnInplaceMaskedFillScalar", (mask, hidden_by_bias, scalar(False))
    yield "aclnnInplaceLogicalNot", (mask,)  # In ACLNN's mask, true hides a key.
    # ACLNN's result for a query that sees no key is not specified, so such a query is shown all.
    yield "aclnnAll", (mask, (3,), True, blind)
    yield "aclnnInplaceMaskedFillScalar", (mask, blind, scalar(False))
    return Masking(mask, GIVEN_MASK), blind


class _Options(NamedTuple):
    """A call's options as ACLNN takes them."""

    # The parameters from realShift to attenMask, and those from scaleValue to inputLayout.
    tensors: Parameters
    attributes: Parameters
    sparse_mode: int
    seed_and_offset: Parameters
    # True for the queries that see no key. None if there can be no such query.
    blind: Operand | None
    bias: Operand | None

    @property
    def bias_type(self) -> int:
        return _BIAS_BEFORE_SCALE if self.bias is None else _BIAS_AFTER_SCALE


def _options(call: _Call, is_v4: bool) -> Steps[_Options]:
    batch, heads, queries, keys = call.scores
    bias = hidden_by_bias = drop_mask = blind = None
    if call.bias is not None:
        hidden_by_bias = yield from _hidden_by(call.bias)
        bias = scratch((_leading_sizes(call.bias)[0], heads, queries, keys), call.q.dtype)
        yield "aclnnInplaceCopy", (bias, call.bias)
        yield "aclnnInplaceMaskedFillScalar", (bias, hidden_by_bias, scalar(0.0))
    limits = needed_limits(call.causal, call.window, queries, keys)
    if call.mask is None and bias is None and (limits == UNLIMITED or queries <= keys):
        masking = fixed_masking(*limits)
    else:
        masking, blind = yield from _dense_masking(call, hidden_by_bias)
    draw: Parameters = 0, 0
    if call.dropout and call.generator is not None:
        draw = call.generator.seed, call.generator.offset
        if not is_v4:  # Version 4 draws the numbers itself.
            count = batch * heads * queries * keys
            drop_mask = scratch(((count + 127) // 128 * 16,), "uint8")
            yield _MAKE_DROP_MASK, ((count,), call.dropout, *draw, call.q.dtype, drop_mask)
    scale, kept = float(scale_for(call.q, call.scale)), 1.0 - call.dropout
    return _Options(
        (bias, drop_mask, None, masking.mask),
        (scale, kept, masking.before, masking.after, heads, "BNSD"),
        masking.mode,
        draw,
        blind,
        bias,
    )


def _unused_lists(count: int) -> Parameters:
    """As in torch_npu, a list that is not used (a prefix, lengths) is empty rather than null."""
    return ((),) * count


def _as_column(lse: Operand) -> Operand:
    return view(lse, (*lse.shape, 1))


def _sinks_by_head(sinks: Operand) -> Steps[Operand]:
    return view((yield from cast(sinks, "float32")), (sinks.numel, 1, 1))


def _forward_calls(is_v4: bool, **given: Any) -> Calls:
    call = _checked_call(given)
    options = yield from _options(call, is_v4)
    statistics = room_for_statistics(call.lse)
    inputs = call.q, call.k, call.v, *options.tensors
    attributes = *options.attributes, USUAL_PRECISION, options.sparse_mode
    results = *statistics, scratch((0,), call.q.dtype), call.out
    if is_v4:
        unused = *(None,) * 6, *_unused_lists(5)  # No ropes, scales or sink.
        added = _SAME_DTYPE, options.bias_type, "", *options.seed_and_offset
        yield f"{_FORWARD}V4", (*inputs, *unused, *attributes, *added, *results)
    elif call.bias is not None:
        yield (
            f"{_FORWARD}V2",
            (*inputs, *_unused_lists(3), *attributes, options.bias_type, *results),
        )
    else:
        yield _FORWARD, (*inputs, *_unused_lists(1), *attributes, *results)
    lse = call.lse if call.sinks is None else scratch(call.lse.shape, "float32")
    yield from lse_from(statistics, lse)
    if options.blind is not None:
        yield "aclnnInplaceMaskedFillScalar", (call.out, options.blind, scalar(0.0))
        yield "aclnnInplaceMaskedFillScalar", (_as_column(lse), options.blind, scalar(-_INFINITY))
    if call.sinks is not None:  # A sink is like a second set of keys whose values are zeros.
        sinks, joint = (yield from _sinks_by_head(call.sinks)), _as_column(call.lse)
        (weight, _), total = yield from joined(_as_column(lse), sinks, joint)
        yield "aclnnInplaceMul", (call.out, (yield from computed("Div", joint, weight, total)))


def _sinks_gradient(call: _Call, grad_out: Operand, sinks: Operand, grad_sinks: Operand) -> Calls:
    """Minus the sum, over a head's queries, of the sink's weight times grad_out . out."""
    lse = _as_column(call.lse)
    products = yield from computed(
        "Mul", call.out, (yield from cast(grad_out, "float32")), call.out
    )
    centre = yield from computed("ReduceSum", lse, products, (3,), True, products.dtype)
    shift = yield from computed("ClampMin", lse, lse, scalar(LOWEST))
    below = yield from computed("Sub", lse, (yield from _sinks_by_head(sinks)), shift, scalar(1))
    terms = yield from computed("Mul", lse, (yield from computed("Exp", lse, below)), centre)
    total = yield from computed("ReduceSum", sinks, terms, (0, 2, 3), False, terms.dtype)
    result = stand_in(grad_sinks, "float32")
    yield "aclnnNeg", (total, result)
    yield from deliver(result, grad_sinks)


def _backward_calls(is_v4: bool, **given: Any) -> Calls:
    call = _checked_call(given)
    require(given.get("grad_bias") is None, "ACLNN has no gradient for a bias")
    require(given.get("grad_lse") is None, "ACLNN has no gradient through 'lse'")
    options = yield from _options(call, is_v4)
    peak, total = yield from statistics_from(call.lse)
    if options.blind is not None:
        # A peak above every score leaves such a query no weight on any key.
        yield "aclnnInplaceMaskedFillScalar", (peak, options.blind, scalar(1e30))
    empty, modes = scratch((0,), call.q.dtype), (USUAL_PRECISION, options.sparse_mode)
    inputs = call.q, call.k, call.v, given["grad_out"], *options.tensors
    inputs = *inputs, peak, total, empty, call.out
    results = given["grad_q"], given["grad_k"], given["grad_v"]
    # ACLNN does not write the gradient of a bias. torch_npu gives it room all the same.
    unwritten = empty if options.bias is None else scratch(options.bias.shape, call.q.dtype)
    if is_v4:
        unused = *(None,) * 8, *_unused_lists(5)  # No sink, ropes or scales.
        added = options.bias_type, *options.seed_and_offset, _SAME_DTYPE
        attributes = *options.attributes, "", *modes, *added
        all_results = *results, None, None, unwritten, None
        yield f"{_BACKWARD}V4", (*inputs, *unused, *attributes, *all_results)
    elif call.bias is not None:
        attributes = *options.attributes, *modes, options.bias_type
        yield f"{_BACKWARD}V2", (*inputs, *_unused_lists(3), *attributes, *results, unwritten)
    else:
        yield _BACKWARD, (*inputs, *_unused_lists(1), *options.attributes, *modes, *results, empty)
    if call.sinks is not None:
        yield from _sinks_gradient(call, given["grad_out"], call.sinks, given["grad_sinks"])


def _kernels(calls: Callable[..., Calls], *functions: str, drops: bool = False) -> list[uo.Aclnn]:
    """A kernel for Atlas A2 and A3, and one for the Ascend 950, which has only version 4."""

    def kernel(is_v4: bool) -> uo.Aclnn:
        def takes(device: Device, q: uo.TensorSpec, k: uo.TensorSpec, v: uo.TensorSpec) -> bool:
            if not a2_or_later(device) or ascend_950_or_later(device) != is_v4:
                return False
            check_limits(device, q, v, tokens=max(q.shape[2], k.shape[2]))
            return True

        versions = ("V4",) if is_v4 else ("",) if drops else ("", "V2")
        names = [function + version for function in functions for version in versions]
        return uo.Aclnn.sequence(
            (*names, *_HELPERS, *([_MAKE_DROP_MASK] if drops and not is_v4 else [])),
            functools.partial(calls, is_v4),
            dtypes=ACLNN_FLOATS,
            when=takes,
            empty="skip",
        )

    return [kernel(is_v4=False), kernel(is_v4=True)]


def forward_kernels() -> list[uo.Aclnn]:
    return _kernels(_forward_calls, _FORWARD)


def backward_kernels() -> list[uo.Aclnn]:
    return _kernels(_backward_calls, _BACKWARD)


# With dropout each direction lists the functions of both, so that CANN serves both or neither.
FORWARD_WITH_DROPOUT = _kernels(_forward_calls, _FORWARD, _BACKWARD, drops=True)
BACKWARD_WITH_DROPOUT = _kernels(_backward_calls, _BACKWARD, _FORWARD, drops=True)
