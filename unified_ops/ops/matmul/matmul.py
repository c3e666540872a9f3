"""A product with a weight, as in a linear layer."""

import math

import unified_ops as uo
from unified_ops.typing import Array, Cuts, Gradients, Namespace, Sampler, Samples, TensorSpec

from .._checks import check_floating, check_same_dtype
from . import _on_ascend
from ._weights import check_bias, check_rows, k_by_n, sizes_of


@uo.op(
    "matmul(Tensor x, Tensor weight, Tensor? bias=None, bool transpose=False) -> Tensor",
    cpu=uo.Prebuilt("matmul"),
    ascend=_on_ascend.MATMUL,
    autocast="low",
)
def matmul(
    x: TensorSpec, weight: TensorSpec, bias: TensorSpec | None, transpose: bool
) -> TensorSpec:
    """Multiply by a weight matrix and add a bias, as a linear layer does.

    Formula:
        out = x @ weight + bias

    Products of float16 or bfloat16 values are summed in float32, and the result is rounded once.

    Args:
        x: `[..., K]`, floating-point.
        weight: `[K, N]`, or `[N, K]` with `transpose`. The dtype of `x`.
        bias: `[N]`, the dtype of `x`.
        transpose: Whether `weight` is stored as `[N, K]`, as in `torch.nn.Linear`.

    Returns:
        `[..., N]`, the dtype of `x`.

    Example:
        >>> x, weight = np.float32([[1, 2]]), np.float32([[1, 0, 3], [0, 1, 4]])
        >>> uo.numpy.matmul(x, weight, np.float32([0, 0, 100]))
        array([[  1.,   2., 111.]], dtype=float32)
    """
    check_floating(x=x)
    check_same_dtype(x=x, weight=weight)
    inner, columns = sizes_of(weight, transpose)
    check_rows(x, weight, inner, transpose)
    check_bias(bias, columns, x.dtype)
    return TensorSpec((*x.shape[:-1], columns), x.dtype)


@matmul.reference
def _(xp: Namespace, x: Array, weight: Array, bias: Array | None, transpose: bool) -> Array:
    product = x @ k_by_n(xp, weight, transpose)
    return product if bias is None else product + bias


@matmul.backward
def _(
    xp: Namespace,
    grad_out: Array,
    x: Array,
    weight: Array,
    transpose: bool,
    needs_grad: tuple[str, ...],
) -> Gradients:
    grad_x = xp.ops.matmul(grad_out, weight, None, not transpose) if "x" in needs_grad else None
    grad_weight = None
    if "weight" in needs_grad:
        rows = math.prod(x.shape[:-1])
        inputs, grads = (xp.reshape(each, (rows, each.shape[-1])) for each in (x, grad_out))
        grad_weight = (
            xp.ops.matmul(xp.matrix_transpose(grads), inputs)
            if transpose
            else xp.ops.matmul(xp.matrix_transpose(inputs), grads)
        )
    return grad_x, grad_weight, grad_out


@matmul.independent
def _(x: TensorSpec, bias: TensorSpec | None, transpose: bool) -> Cuts:
    by_row = [{"x": dim, "out": dim} for dim in range(x.ndim - 1)]
    by_column = {"weight": 0 if transpose else 1, "bias": 0, "out": -1}
    by_term: Cuts = [{"x": -1, "weight": 1 if transpose else 0, "out": "sum"}]
    return [*by_row, by_column, *(by_term if bias is None else ())]


@matmul.samples
def _(s: Sampler) -> Samples:
    rows, width, columns = s.sizes(rows=4, width=8, columns=6)
    yield s.call(s.tensor(rows, width), s.tensor(columns, width), None, True)
    yield s.call(s.tensor(2, rows, width), s.tensor(width, columns), s.tensor(columns))
    yield s.call(s.tensor(width), s.tensor(columns, width), s.tensor(columns), True)
    yield s.call(s.tensor(2, 3), s.tensor(4, 3)).fails("weight")
    yield s.call(s.tensor(2, 3), s.tensor(3, 4), s.tensor(3)).fails("bias")
    yield s.call(s.tensor(2, 3), s.tensor(3, 4, dtype="int8")).fails("weight")
