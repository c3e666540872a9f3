"""Sums, means, extremes and norms over dimensions, and running sums."""

from __future__ import annotations

from collections.abc import Callable, Collection

import numpy as np

from unified_ops.testing.simulator import encodings
from unified_ops.testing.simulator.declaration import Operator
from unified_ops.testing.simulator.operators._rules import (
    F3,
    FLOATS,
    INTEGERS,
    NUMBERS,
    REAL,
    Value,
    are_like,
    axis_of,
    broadcast,
    composite,
    converted,
    has_dtype,
    has_shape,
    reduced_axes,
    reduced_shape,
    vector_norm,
)


def _reduction(
    name: str,
    inputs: str,
    formula: Callable[..., Value],
    dtypes: Collection[str],
    gives: Collection[str] | None = None,
    workspace: int = 0,
) -> Operator:
    """Declare a reduction. It calls `formula(x, *others, axis=, keepdims=)`.

    `others` are the parameters other than `self`, `dim`, `keepdim`, `dtype` and `out`.

    The result has the dtype of the parameter `dtype`, else one of `gives`, else that of `self`.
    """

    def roles(
        values: tuple[Value, ...],
    ) -> tuple[Value, list[int], bool, Value, list[Value], Value]:
        names = [each.name.lower().removesuffix("s") for each in operator.parameters]
        named = dict(zip(names, values, strict=True))
        x, out = named.pop("self"), named.pop("out")
        dims, keep, dtype = (
            named.pop("dim", None),
            named.pop("keepdim", False),
            named.pop("dtype", None),
        )
        dims = [dims] if isinstance(dims, int) else dims or []
        return x, dims, keep, dtype, list(named.values()), out

    @composite(f"aclnn{name}", f"CT self, {inputs}{', ' * bool(inputs)}T out!", workspace=workspace)
    def operator(*values: Value) -> None:
        x, dims, keep, dtype, rest, out = roles(values)
        if dtype is not None:
            x = encodings.rounded(converted(x, out.dtype), dtype)
        result = formula(x, *rest, axis=reduced_axes(x, dims), keepdims=keep)
        out[...] = converted(result, out.dtype).reshape(out.shape)

    @operator.limits
    def _(*values: Value) -> None:
        x, dims, keep, dtype, _, out = roles(values)
        has_dtype(dtypes, self=x)
        has_dtype(dtype or gives or x.dtype, out=out)
        shape = reduced_shape(x, dims, keep)
        # A scalar result may also be given as a vector of one element.
        has_shape(out.shape if not shape and out.shape == (1,) else shape, out=out)

    return operator


def _mean(x: Value, axis: Value, keepdims: bool) -> Value:
    total = x.sum(axis, keepdims=keepdims)
    return total / (x.size // max(total.size, 1))


def _variance(x: Value, correction: int, axis: Value, keepdims: bool) -> Value:
    squares = np.square(x - _mean(x, axis, True)).sum(axis, keepdims=keepdims)
    return squares / max(x.size // max(squares.size, 1) - correction, 0)


def _log_sum_exp(x: Value, axis: Value, keepdims: bool) -> Value:
    return np.logaddexp.reduce(x.astype(np.float64), axis, keepdims=keepdims)


def _position(find: Callable[..., Value]) -> Callable[..., Value]:
    return lambda x, axis, keepdims: find(x, axis and axis[0], keepdims=keepdims)


_TRUTHS, _POSITIONS = ("bool", "uint8"), ("int32", "int64")
_CORRECTED = "CI dim?, int64_t correction, bool keepdim"

reductions = [
    _reduction(
        "ReduceSum", "CI dims, bool keepDims, aclDataType dtype", np.sum, NUMBERS, workspace=2048
    ),
    _reduction("Mean", "CI dim, bool keepDim, aclDataType dtype", _mean, NUMBERS),
    _reduction("Prod", "const aclDataType dtype", np.prod, NUMBERS),
    _reduction("ProdDim", "int64_t dim, bool keepDim, const aclDataType dtype", np.prod, NUMBERS),
    _reduction("All", "CI dim, bool keepdim", np.all, REAL, _TRUTHS),
    _reduction("Any", "CI dim, bool keepdim", np.any, REAL, _TRUTHS),
    _reduction("Max", "", np.max, REAL),
    _reduction("Min", "", np.min, REAL),
    _reduction("Amax", "CI dim, bool keepDim", np.max, REAL),
    _reduction("Amin", "CI dim, bool keepDim", np.min, REAL),
    _reduction(
        "ArgMax",
        "int64_t dim, bool keepdim",
        _position(np.argmax),
        (*FLOATS, *INTEGERS),
        _POSITIONS,
    ),
    _reduction(
        "ArgMin",
        "int64_t dim, bool keepdim",
        _position(np.argmin),
        (*FLOATS, *INTEGERS),
        _POSITIONS,
    ),
    _reduction("LogSumExp", "CI dim, bool keepDim", _log_sum_exp, REAL, F3),
    _reduction("VarCorrection", _CORRECTED, _variance, F3),
    _reduction(
        "Std",
        _CORRECTED.replace("int64_t", "const int64_t"),
        lambda *values, **where: np.sqrt(_variance(*values, **where)),
        F3,
    ),
    _reduction("Norm", "CS pScalar, CI dim, bool keepdim", vector_norm, F3, F3),
    _reduction(
        "LinalgVectorNorm",
        "CS ord, CI dims, bool keepDims, const aclDataType dtype",
        vector_norm,
        F3,
    ),
]


def _that_may_do_nothing(name: str, inputs: str, formula: Callable[..., Value]) -> Operator:
    """Declare a reduction whose last flag makes empty `dims` reduce nothing instead of all."""

    @composite(f"aclnn{name}", f"CT self, {inputs}, T out!")
    def operator(x: Value, dims: list[int], keep: bool, idle: bool, out: Value) -> None:
        out[...] = x if idle and not dims else formula(x, reduced_axes(x, dims), keepdims=keep)

    @operator.limits
    def _(x: Value, dims: list[int], keep: bool, idle: bool, out: Value) -> None:
        has_dtype(x.dtype, out=out)
        has_shape(x.shape if idle and not dims else reduced_shape(x, dims, keep), out=out)

    return operator


optional_reductions = [
    _that_may_do_nothing("MaxV2", "CI dims, bool keepDims, bool noopWithEmptyDims", np.max),
    _that_may_do_nothing("MeanV2", "CI dim, bool keepDim, bool noopWithEmptyAxes", _mean),
]


@composite("aclnnSum", "CL tensors, T out!")
def sum_of_tensors(tensors: list[Value], out: Value) -> None:
    out[...] = sum(tensors)


@sum_of_tensors.limits
def _(tensors: list[Value], out: Value) -> None:
    has_shape(broadcast(*tensors), out=out)
    for tensor in tensors:
        has_dtype(out.dtype, tensors=tensor)


@composite("aclnnCumsum", "CT self, int64_t dim, aclDataType dtype, T out!", aliases=True)
def running_sum(x: Value, dim: int, dtype: str, out: Value) -> None:
    out[...] = np.cumsum(converted(x, out.dtype), dim).reshape(x.shape)


@composite("aclnnCumprod", "CT input, CS dim, const aclDataType dtype, T out!")
def running_product(x: Value, dim: int, dtype: str, out: Value) -> None:
    out[...] = np.cumprod(converted(x, out.dtype), dim).reshape(x.shape)


@running_sum.limits
@running_product.limits
def _(x: Value, dim: int, dtype: str, out: Value) -> None:
    has_dtype((*FLOATS, *INTEGERS), out=out)
    has_dtype(dtype, out=out)
    has_shape(x.shape, out=out)
    axis_of(dim, x)


@composite("aclnnCumsumV2", "CT self, int64_t dim, bool exclusive, bool reverse, T out!")
def directed_running_sum(x: Value, dim: int, exclusive: bool, reverse: bool, out: Value) -> None:
    order = slice(None, None, -1 if reverse else 1)
    terms, sums = (np.moveaxis(np.atleast_1d(each), dim, 0)[order] for each in (x, out))
    if exclusive:
        sums[:1], terms, sums = 0, terms[:-1], sums[1:]
    sums[...] = np.cumsum(terms, 0)


@directed_running_sum.limits
def _(x: Value, dim: int, exclusive: bool, reverse: bool, out: Value) -> None:
    has_dtype((*FLOATS, *INTEGERS), self=x)
    are_like(x, out=out)
    axis_of(dim, x)
