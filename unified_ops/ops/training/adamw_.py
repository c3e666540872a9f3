"""One step of the AdamW optimizer, in place."""

import math

import unified_ops as uo
from unified_ops.typing import (
    Array,
    Calls,
    Cuts,
    Namespace,
    Operand,
    Sampler,
    Samples,
    SampleTensor,
    TensorSpec,
)

from .._ascend import ACLNN_FLOATS, a2_or_later
from .._checks import check_alike
from .._layout import check_shape

_WRITTEN = ("param", "exp_avg", "exp_avg_sq")
_HALVES = ("float16", "bfloat16")


def _aclnn_calls(
    param: Operand,
    exp_avg: Operand,
    exp_avg_sq: Operand,
    grad: Operand,
    step: Operand,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
) -> Calls:
    # ACLNN takes the number of steps that are already done, and adds one itself.
    done, one = uo.Aclnn.scratch(step.shape, step.dtype), uo.Aclnn.scalar(1)
    yield "aclnnSubs", (step, one, one, done)
    numbers = [uo.Aclnn.typed(each, "float") for each in (lr, beta1, beta2, weight_decay, eps)]
    amsgrad = maximize = False
    tensors = param, exp_avg, exp_avg_sq, None, grad, done
    yield "aclnnApplyAdamWV2", (*tensors, *numbers, amsgrad, maximize)


@uo.op(
    "adamw_(Tensor(a!) param, Tensor(b!) exp_avg, Tensor(c!) exp_avg_sq, Tensor grad, Tensor step, "
    "float lr, float beta1=0.9, float beta2=0.999, float eps=1e-8, float weight_decay=0.01) -> ()",
    cpu=uo.Prebuilt("adamw_"),
    ascend=uo.Aclnn.sequence(
        ("aclnnApplyAdamWV2", "aclnnSubs"),
        _aclnn_calls,
        dtypes=ACLNN_FLOATS,
        when=a2_or_later,
        views=_WRITTEN,
        per_call="lr",
        empty="skip",
    ),
    nondifferentiable=_WRITTEN,
)
def adamw_(
    param: TensorSpec,
    exp_avg: TensorSpec,
    exp_avg_sq: TensorSpec,
    grad: TensorSpec,
    step: TensorSpec,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
) -> None:
    """Update one parameter and its two moments in place, as `torch.optim.AdamW` does.

    Formula:
        exp_avg = beta1 * exp_avg + (1 - beta1) * grad
        exp_avg_sq = beta2 * exp_avg_sq + (1 - beta2) * grad^2
        direction = exp_avg / (1 - beta1^step) / (sqrt(exp_avg_sq / (1 - beta2^step)) + eps)
        param = param * (1 - lr * weight_decay) - lr * direction

    The op has no gradient, so call it where none is recorded, as under `torch.no_grad()`.

    A new `lr` makes no new plan. In a compiled graph, pass `lr` as a tensor with one element, so
    that a new value compiles nothing. The other four numbers are constants of a plan or a graph.

    Args:
        param: Any shape, floating-point. It is written.
        exp_avg, exp_avg_sq: The shape and dtype of `param`. They are written, and start as zeros.
        grad: The shape of `param`. Its dtype too, or half precision beside a float32 `param`.
        step: One element, int64 or float32, on the device of `param`. It is 1 in the first call.
            It is not written, so add 1 to it before each later call.
        lr: The learning rate.
        beta1, beta2: How much of each moment is kept. From 0 up to 1, but not 1.
        eps: Added to the divisor.
        weight_decay: Times `lr`, the fraction by which `param` shrinks.

    Raises:
        ValueError: If `step` is below 1, or `lr` is negative, or either is not finite. Nothing is
            written then. Only the CPU kernel checks these two values.

    Example:
        >>> param, grad = np.array([1, 1], np.float32), np.array([3, -5], np.float32)
        >>> exp_avg, exp_avg_sq = np.zeros_like(param), np.zeros_like(param)
        >>> uo.numpy.adamw_(param, exp_avg, exp_avg_sq, grad, np.array([1]), lr=0.1)
        >>> param
        array([0.899, 1.099], dtype=float32)
    """
    check_alike(param=param, exp_avg=exp_avg, exp_avg_sq=exp_avg_sq)
    check_shape("grad", grad, param.shape, "like 'param'")
    uo.check(
        grad.dtype == param.dtype or (param.dtype == "float32" and grad.dtype in _HALVES),
        f"'grad' has dtype {grad.dtype}, but 'param' has {param.dtype}. They must have one dtype, "
        "unless 'param' is float32 and 'grad' is float16 or bfloat16.",
        error=TypeError,
    )
    uo.check(
        step.dtype in ("int64", "float32"),
        f"'step' has dtype {step.dtype}, but must be int64 or float32.",
        error=TypeError,
    )
    uo.check(step.numel == 1, f"'step' has shape {step.shape}, but must have one element.")
    for name, value, limit in (
        ("beta1", beta1, 1),
        ("beta2", beta2, 1),
        ("eps", eps, math.inf),
        ("weight_decay", weight_decay, math.inf),
    ):
        bound = "below 1" if limit == 1 else "finite"
        uo.check(0 <= value < limit, f"'{name}' is {value}, but must be at least 0 and {bound}.")


def _bias_correction(xp: Namespace, beta: float, step: Array) -> Array:
    """1 - beta^step. In float32 the subtraction would lose three digits for a beta of 0.999."""
    return -xp.expm1(step * math.log(beta)) if beta else xp.ones_like(step)


@adamw_.reference
def _(
    xp: Namespace,
    param: Array,
    exp_avg: Array,
    exp_avg_sq: Array,
    grad: Array,
    step: Array,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
) -> tuple[Array, Array, Array]:
    step = xp.astype(xp.reshape(step, ()), param.dtype)
    exp_avg = beta1 * exp_avg + (1 - beta1) * grad
    exp_avg_sq = beta2 * exp_avg_sq + (1 - beta2) * grad * grad
    divisor = xp.sqrt(exp_avg_sq) / xp.sqrt(_bias_correction(xp, beta2, step)) + eps
    direction = exp_avg / _bias_correction(xp, beta1, step) / divisor
    return param * (1 - lr * weight_decay) - lr * direction, exp_avg, exp_avg_sq


@adamw_.independent
def _(param: TensorSpec) -> Cuts:
    return [dict.fromkeys((*_WRITTEN, "grad"), dim) for dim in range(param.ndim)]


@adamw_.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)

    def state(*shape: int) -> tuple[SampleTensor, ...]:
        return s.tensor(*shape), s.tensor(*shape), s.tensor(*shape, low=0.1, high=2)

    third, first = s.array([3], dtype="int64"), s.array(1, dtype="float32")
    yield s.call(*state(rows, width), s.tensor(rows, width), third, 0.1)
    yield s.call(*state(width), s.tensor(width), first, 0.25, 0.5, 0.75, 0.125, 0.5)
    yield s.call(*state(), s.tensor(), third, 0.1, beta1=0.0, beta2=0.0, weight_decay=0.0)
    if s.dtype == "float32":
        yield s.call(*state(rows, width), s.tensor(rows, width, dtype="float16"), third, 0.1)
    four = *state(2), s.tensor(2)
    yield s.call(*state(2), s.tensor(3), third, 0.1).fails("grad")
    yield s.call(s.tensor(2), s.tensor(3), *four[2:], third, 0.1).fails("exp_avg")
    yield s.call(*four, s.array([1, 2], dtype="int64"), 0.1).fails("step")
    yield s.call(*four, s.array([1], dtype="int32"), 0.1).fails("step")
    yield s.call(*four, third, 0.1, beta2=1.0).fails("beta2")
    yield s.call(*four, third, 0.1, eps=-1.0).fails("eps")
    yield s.call(*four, s.array([0], dtype="int64"), 0.1).fails("step", in_kernel=True)
    yield s.call(*four, third, -0.1).fails("lr", in_kernel=True)
