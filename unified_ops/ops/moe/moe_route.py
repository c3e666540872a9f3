"""Choose each token's experts, with optional groups, a bias and renormalized weights."""

import unified_ops as uo
from unified_ops.typing import (
    Array,
    Calls,
    Cuts,
    Device,
    Gradients,
    Namespace,
    Operand,
    Sampler,
    Samples,
    TensorSpec,
)

from .._ascend import ACLNN_FLOATS, a2_or_later, as_rows, cast, deliver, stand_in
from .._checks import check_dtype_or_float32
from .._layout import check_shape
from .._ranking import falling_order, nan_as_infinity
from ._gating import (
    LEAST_SUM,
    SOFTMAX_GRADIENT,
    check_gradient,
    choices_of,
    cuts_between_tokens,
    divisor_of,
    gradient_calls,
    gradient_of_logits,
    scale_in_place,
    scores_of,
    shuffled,
)


def _check_scoring(scoring: str) -> None:
    uo.check(
        scoring in ("softmax", "sigmoid"),
        f"'scoring' is {scoring!r}, but must be 'softmax' or 'sigmoid'.",
    )


def _softmax_calls(
    logits: Operand,
    k: int,
    bias: Operand | None,
    scoring: str,
    renormalize: bool,
    groups: int,
    top_groups: int,
    scale: float,
    weights: Operand,
    experts: Operand,
) -> Calls:
    uo.Aclnn.require(
        scoring == "softmax" and bias is None and top_groups == groups,
        "MoeGatingTopKSoftmaxV2 has no sigmoid, bias or groups",
    )
    uo.Aclnn.require(k <= 1024, "MoeGatingTopKSoftmaxV2 chooses at most 1024 experts")
    if logits.ndim not in (2, 3):
        logits, weights, experts = map(as_rows, (logits, weights, experts))
    results = weights, experts, uo.Aclnn.scratch((0,), "float32")
    yield "aclnnMoeGatingTopKSoftmaxV2", (logits, None, k, int(renormalize), False, *results)
    yield from scale_in_place(weights, scale)


def _general_calls(
    logits: Operand,
    k: int,
    bias: Operand | None,
    scoring: str,
    renormalize: bool,
    groups: int,
    top_groups: int,
    scale: float,
    weights: Operand,
    experts: Operand,
) -> Calls:
    if top_groups == groups:
        groups = top_groups = 1
    size = logits.shape[-1] // groups
    uo.Aclnn.require(size > 2, "MoeGatingTopK needs more than 2 experts in a group")
    uo.Aclnn.require(
        -(-size // 32) * 32 * groups <= 2048,
        "MoeGatingTopK takes at most 2048 experts, with each group rounded up to a multiple of 32",
    )
    # MoeGatingTopK always renormalizes sigmoid scores, and never softmax scores.
    is_sigmoid = scoring == "sigmoid"
    is_direct = renormalize == is_sigmoid
    # It needs the bias and the logits in one dtype. Rounding the bias could change the choice.
    dtype = (
        logits.dtype if is_direct and (bias is None or bias.dtype == logits.dtype) else "float32"
    )
    logits, weights, experts = map(as_rows, (logits, weights, experts))
    logits = yield from cast(logits, dtype)
    if bias is not None:
        bias = yield from cast(bias, dtype)
    found, scores = stand_in(weights, dtype), uo.Aclnn.scratch(logits.shape, "float32")
    choice = k, top_groups, groups, int(bias is not None)
    keeps_scores = is_sigmoid and not is_direct
    weighing = 0, int(is_sigmoid), keeps_scores, scale if is_direct else 1.0, LEAST_SUM
    yield "aclnnMoeGatingTopK", (logits, bias, *choice, *weighing, found, experts, scores)
    if keeps_scores:
        yield "aclnnGather", (scores, 1, experts, found)
    elif not is_direct:
        yield "aclnnInplaceDiv", (found, (yield from divisor_of(found)))
    yield from scale_in_place(found, 1 if is_direct else scale)
    yield from deliver(found, weights)


def _is_deepseek_v3(
    device: Device,
    logits: TensorSpec,
    k: int,
    bias: TensorSpec | None,
    scoring: str,
    renormalize: bool,
    groups: int,
    top_groups: int,
) -> bool:
    """The one setting for which MoeGatingTopK had a kernel before CANN 8.5."""
    setting = logits.shape[-1], groups, top_groups, scoring, renormalize, bias is not None
    return a2_or_later(device) and setting == (256, 8, 4, "sigmoid", True, True) and k <= 32


_RENORMALIZING = ("aclnnGather", "aclnnReduceSum", "aclnnInplaceAdds", "aclnnInplaceDiv")
_GENERAL = ("aclnnMoeGatingTopK", *_RENORMALIZING, "aclnnInplaceMuls", "aclnnCast")


@uo.op(
    'moe_route(Tensor logits, int k, Tensor? bias=None, str scoring="softmax", '
    "bool renormalize=True, int groups=1, int top_groups=1, float scale=1.0) "
    "-> (Tensor weights, Tensor experts)",
    cpu=uo.Prebuilt("moe_route"),
    ascend=[
        uo.Aclnn.sequence(
            ("aclnnMoeGatingTopKSoftmaxV2", "aclnnInplaceMuls"),
            _softmax_calls,
            dtypes=ACLNN_FLOATS,
            when=a2_or_later,
            dense="logits",
            empty="skip",
        ),
        uo.Aclnn.sequence(
            _GENERAL, _general_calls, dtypes=ACLNN_FLOATS, when=_is_deepseek_v3, empty="skip"
        ),
        uo.Aclnn.sequence(
            _GENERAL,
            _general_calls,
            dtypes=ACLNN_FLOATS,
            when=a2_or_later,
            cann="8.5.0",
            empty="skip",
        ),
    ],
)
def moe_route(
    logits: TensorSpec, k: int, bias: TensorSpec | None, scoring: str, groups: int, top_groups: int
) -> tuple[TensorSpec, TensorSpec]:
    """Choose `k` experts for each token, as the routers of Mixtral, Qwen and DeepSeek do.

    Formula:
        scores = softmax(logits) or sigmoid(logits)
        experts = indices of the k largest of scores + bias, within the best groups
        weights = scores[experts]
        weights = weights / (sum(weights) + 1e-20)    # Only with renormalize.
        weights = weights * scale

    The experts are listed best first. In a tie, the lower index wins. A NaN ranks as infinity.

    With `groups`, the experts are split into that many equal groups of consecutive experts. Only
    the experts of the best `top_groups` groups can be chosen. With a bias, a group is ranked by the
    sum of its two largest values of `scores + bias`. Otherwise it is ranked by its best score.

    Args:
        logits: `[..., E]`, floating-point. `E` is the number of experts.
        k: How many experts each token gets, from 1 to `E / groups * top_groups`.
        bias: `[E]`, the dtype of `logits` or float32. It changes which experts are chosen, but is
            not part of their weights. Its gradient is zero.
        scoring: `"softmax"` or `"sigmoid"`.
        renormalize: Whether to divide each token's weights by their sum.
        groups: The number of groups. It must divide `E`.
        top_groups: How many groups to keep, from 1 to `groups`.
        scale: The factor of the weights.

    Returns:
        weights: `[..., k]`, the dtype of `logits`.
        experts: `[..., k]`, int32.

    Example:
        >>> weights, experts = uo.numpy.moe_route(np.log(np.float32([[1, 6, 1, 2]])), 2)
        >>> weights
        array([[0.75, 0.25]], dtype=float32)
        >>> experts
        array([[1, 3]], dtype=int32)
    """
    results = choices_of(logits, k)
    _check_scoring(scoring)
    width = logits.shape[-1]
    if bias is not None:
        check_dtype_or_float32(logits=logits, bias=bias)
        check_shape("bias", bias, (width,), "with a value for each expert of 'logits'")
    message = f"'groups' is {groups}, but must divide {width}, the number of experts."
    uo.check(groups >= 1, message)
    uo.check(width % groups == 0, message)
    uo.check(
        1 <= top_groups <= groups,
        f"'top_groups' is {top_groups}, but must be from 1 to 'groups', which is {groups}.",
    )
    uo.check(
        width // groups * top_groups >= k,
        f"'k' is {k}, but 'top_groups' keeps only {top_groups} of {groups} groups, "
        f"with {width // groups} experts in each.",
    )
    return results


def _experts_of_best_groups(
    xp: Namespace, keys: Array, groups: int, top_groups: int, leaders: int
) -> Array:
    """The experts of the best groups, by index. A group ranks by its `leaders` largest keys."""
    size = keys.shape[-1] // groups
    grouped = xp.reshape(nan_as_infinity(xp, keys), (*keys.shape[:-1], groups, size))
    merit = xp.sum(xp.sort(grouped, axis=-1, descending=True)[..., :leaders], axis=-1)
    kept = xp.sort(falling_order(xp, merit)[..., :top_groups], axis=-1)
    members = xp.expand_dims(kept, axis=-1) * size + xp.arange(size)
    return xp.reshape(members, (*keys.shape[:-1], top_groups * size))


@moe_route.reference
def _(
    xp: Namespace,
    logits: Array,
    k: int,
    bias: Array | None,
    scoring: str,
    renormalize: bool,
    groups: int,
    top_groups: int,
    scale: float,
) -> tuple[Array, Array]:
    scores = scores_of(xp, logits, scoring)
    # With no bias the logits are ranked, since scores that differ can round to the same number.
    keys = logits if bias is None else scores + xp.astype(bias, scores.dtype)
    if top_groups == groups:
        experts = falling_order(xp, keys)[..., :k]
    else:
        allowed = _experts_of_best_groups(xp, keys, groups, top_groups, 1 if bias is None else 2)
        order = falling_order(xp, xp.take_along_axis(keys, allowed, axis=-1))
        experts = xp.take_along_axis(allowed, order[..., :k], axis=-1)
    weights = xp.take_along_axis(scores, experts, axis=-1)
    if renormalize:
        weights = weights / (xp.sum(weights, axis=-1, keepdims=True) + LEAST_SUM)
    return weights * scale, xp.astype(experts, xp.int32)


@moe_route.backward
def _(
    xp: Namespace,
    grad_weights: Array,
    logits: Array,
    experts: Array,
    scoring: str,
    renormalize: bool,
    scale: float,
    needs_grad: tuple[str, ...],
) -> Gradients:
    return (
        xp.ops.moe_route_backward(grad_weights, logits, experts, scoring, renormalize, scale),
        xp.zeros(logits.shape[-1:], dtype=logits.dtype) if "bias" in needs_grad else None,
    )


@moe_route.independent
def _(logits: TensorSpec) -> Cuts:
    return cuts_between_tokens(logits, "weights")


@moe_route.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    # Evenly spaced logits keep their order under the steps of a numerical gradient.
    logits, k = s.array(shuffled(s, rows, width) * 4 / max(width, 1) - 2), min(width, 2)
    yield s.call(logits, k)
    yield s.call(logits, k, scoring="sigmoid", renormalize=False, scale=2.5)
    grouped = s.array(shuffled(s, rows, 12) / 4 - 1)
    bias = s.tensor(12, low=-0.5, high=0.5, dtype="float32")
    yield s.call(grouped, 3, bias, "sigmoid", groups=4, top_groups=2, scale=2.5)
    many, bias = s.array(shuffled(s, 2, 256) / 64 - 2), s.tensor(256, low=-0.1, high=0.1)
    yield s.call(many, 8, bias, "sigmoid", groups=8, top_groups=4)
    yield s.call(grouped, 3, renormalize=False, groups=3, top_groups=2)
    yield s.call(s.array(shuffled(s, 2, rows, 5) / 2), 3, s.tensor(5, low=0, high=0.5), scale=0.5)
    yield s.call(s.array([1, 2, 2, 2, 2, 1]), 3, groups=2, top_groups=1).without_gradient()
    logits = s.tensor(3, 8)
    yield s.call(logits, 9).fails("k")
    yield s.call(logits, 3, groups=4).fails("k")
    yield s.call(logits, 2, s.tensor(7)).fails("bias")
    yield s.call(logits, 2, scoring="tanh").fails("scoring")
    yield s.call(logits, 2, groups=3).fails("groups")
    yield s.call(logits, 2, groups=2, top_groups=3).fails("top_groups")


@uo.op(
    "moe_route_backward(Tensor grad_weights, Tensor logits, Tensor experts, str scoring, "
    "bool renormalize, float scale) -> Tensor grad_logits",
    cpu=uo.Prebuilt("moe_route_backward"),
    ascend=uo.Aclnn.sequence(
        (
            *SOFTMAX_GRADIENT,
            *_RENORMALIZING,
            "aclnnSigmoid",
            "aclnnSigmoidBackward",
            "aclnnSub",
            "aclnnInplaceMul",
            "aclnnInplaceMuls",
        ),
        gradient_calls,
        dtypes=ACLNN_FLOATS,
        when=a2_or_later,
        empty="zero",
    ),
    private=True,
)
def moe_route_backward(
    grad_weights: TensorSpec, logits: TensorSpec, experts: TensorSpec, scoring: str
) -> TensorSpec:
    """The gradient of `moe_route`: the scores are computed again, not saved."""
    check_gradient(grad_weights, logits, experts)
    _check_scoring(scoring)
    return logits


@moe_route_backward.reference
def _(
    xp: Namespace,
    grad_weights: Array,
    logits: Array,
    experts: Array,
    scoring: str,
    renormalize: bool,
    scale: float,
) -> Array:
    grad = grad_weights * scale
    if renormalize:
        chosen = xp.take_along_axis(scores_of(xp, logits, scoring), experts, axis=-1)
        total = xp.sum(chosen, axis=-1, keepdims=True) + LEAST_SUM
        grad = (grad - xp.sum(grad * chosen, axis=-1, keepdims=True) / total) / total
    return gradient_of_logits(xp, grad, logits, experts, scoring)


@moe_route_backward.independent
def _(logits: TensorSpec) -> Cuts:
    return cuts_between_tokens(logits, "grad_weights", "grad_logits")


@moe_route_backward.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)
    k = min(width, 2)
    experts = s.array(shuffled(s, rows, width)[:, :k], dtype="int32")
    tensors = s.tensor(rows, k), s.tensor(rows, width), experts
    yield s.call(*tensors, "softmax", True, 1.0)
    yield s.call(*tensors, "sigmoid", True, 2.5)
    yield s.call(*tensors, "sigmoid", False, 1.0)
    beyond = s.tensor(1, 2), s.tensor(1, 4), s.array([[0, 4]], dtype="int64")
    yield s.call(*beyond, "softmax", True, 1.0).fails("experts", in_kernel=True)
