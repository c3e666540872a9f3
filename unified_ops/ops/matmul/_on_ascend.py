"""The Ascend kernels of the products. They decline any call that would copy the weight."""

import math
from collections.abc import Generator
from typing import Any

import unified_ops as uo
from unified_ops.typing import Calls, Device, Operand, Parameters

from .._ascend import ACLNN_FLOATS, a2_or_later, as_rows, cast

_HALVES = ("float16", "bfloat16")
_LONGEST = 65535
_KEEP_DTYPE = uo.Aclnn.typed(0, "int8_t")  # A cubeMathType that never reduces float32 to HF32.
_GROUPED, _QUANTIZED = "aclnnGroupedMatmulV4", "aclnnQuantMatmulV4"
_WEIGHT_ONLY = "aclnnWeightQuantBatchMatmulV2"
_BY_ROWS, _BY_TERMS = 0, 2  # The values of groupType.


def _strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


def _swapped(sizes: tuple[int, ...]) -> tuple[int, ...]:
    return (*sizes[:-2], sizes[-1], sizes[-2])


def _dense(tensor: Operand, transpose: bool = False) -> Operand:
    """View `tensor` without gaps. ACLNN detects a transposed matrix only by its strides."""
    shape, strides = tensor.shape, _strides(tensor.shape)
    if transpose:
        is_seen = tensor.dtype != "int32" or 1 not in shape
        uo.Aclnn.require(is_seen, "ACLNN cannot tell how a 'weight' of one row or column is packed")
        shape, strides = _swapped(shape), _swapped(strides)
    return uo.Aclnn.view(tensor, shape, strides)


def _stored(weight: Operand, transpose: bool) -> tuple[Operand, bool]:
    """Return the weight as the contiguous tensor that is in memory, and whether that is [N, K]."""
    uo.Aclnn.require(not weight.format, "'weight' has a private format, and would be converted")
    if weight.dtype == "int32":
        # ACLNN takes the values to be packed along whichever dimension has the stride 1.
        uo.Aclnn.require(weight.given_strides is None, "a packed 'weight' must be contiguous")
        uo.Aclnn.require(weight.numel > 1, "ACLNN cannot tell how a 'weight' of one word is packed")
    if weight.given_strides is None:
        return weight, transpose
    shape = _swapped(weight.shape)
    steps = zip(shape, _swapped(weight.given_strides), _strides(shape), strict=True)
    uo.Aclnn.require(
        all(size == 1 or given == wanted for size, given, wanted in steps),
        f"'weight' has the strides {weight.given_strides}, so ACLNN would copy it whole. It must "
        "be contiguous, or the transpose of a contiguous tensor",
    )
    return uo.Aclnn.view(uo.Aclnn.span(weight), shape), not transpose


def _check_rows(**tensors: Operand) -> None:
    for name, tensor in tensors.items():
        reason = f"ACLNN takes rows of at most {_LONGEST}, and '{name}' has {tensor.shape[-1]}"
        uo.Aclnn.require(tensor.shape[-1] <= _LONGEST, reason)


def _matmul(
    x: Operand, weight: Operand, bias: Operand | None, transpose: bool, out: Operand
) -> Calls:
    # A broadcast tensor may be copied: it is a gradient, as from a sum, and not a stored weight.
    is_broadcast = 0 in (weight.given_strides or ())
    factor = _dense(*((weight, transpose) if is_broadcast else _stored(weight, transpose)))
    if bias is None:
        yield "aclnnMatmul", (as_rows(x), factor, as_rows(out), _KEEP_DTYPE)
    else:
        one = uo.Aclnn.scalar(1)
        yield "aclnnAddmm", (bias, as_rows(x), factor, one, one, as_rows(out), _KEEP_DTYPE)


def _weight_only_call(
    x: Operand, weight: Operand, out: Operand, *scales: Operand | None, size: int = 0
) -> tuple[str, Parameters]:
    """`scales` are the scale, the offset and the bias."""
    _check_rows(x=x, out=out)
    scale, offset, bias = scales
    group_size = uo.Aclnn.typed(size, "int32_t")
    return _WEIGHT_ONLY, (x, weight, scale, offset, None, None, bias, group_size, as_rows(out))


def _weight_only(
    x: Operand,
    weight: Operand,
    scale: Operand,
    offset: Operand | None,
    bias: Operand | None,
    group_size: int,
    transpose: bool,
    out: Operand,
) -> Calls:
    stored, is_transposed = _stored(weight, transpose)
    size = group_size if group_size < x.shape[-1] else 0
    uo.Aclnn.require(size % 32 == 0, f"'group_size' is {size}, and ACLNN takes multiples of 32")
    reason = "the scales of groups must lie as 'weight' does, which is a transposed view"
    uo.Aclnn.require(not size or is_transposed == transpose, reason)

    def laid(each: Operand) -> Operand:
        return _dense(each, transpose) if size else uo.Aclnn.view(each, out.shape[-1:])

    if bias is not None and x.dtype == "bfloat16":
        bias = yield from cast(bias, "float32")
    factors = _dense(as_rows(x)), _dense(stored, is_transposed)
    yield _weight_only_call(*factors, out, laid(scale), offset and laid(offset), bias, size=size)


def _weight_only_backward(
    grad_out: Operand,
    weight: Operand,
    scale: Operand,
    offset: Operand | None,
    transpose: bool,
    grad_x: Operand,
) -> Calls:
    """Multiply `grad_out` by the scales first, since ACLNN cannot scale the summed dimension."""
    stored, is_transposed = _stored(weight, transpose)
    grads, dtype = as_rows(grad_out), grad_out.dtype
    columns = grads.shape[1]
    uo.Aclnn.require(scale.numel == columns, "ACLNN cannot scale groups of the result's columns")
    scale = uo.Aclnn.view(scale, (columns,))

    # Let ACLNN apply the largest scale, since a small gradient times a scale underflows in float16.
    wide = yield from cast(scale, "float32")
    ratios, largest = uo.Aclnn.scratch((columns,), "float32"), uo.Aclnn.scratch((1,), "float32")
    floor, scaled = uo.Aclnn.scratch((1,), "float32"), uo.Aclnn.scratch(grads.shape, dtype)
    yield "aclnnAbs", (wide, ratios)
    yield "aclnnAmax", (ratios, [0], True, largest)
    yield "aclnnClampMin", (largest, uo.Aclnn.scalar(2.0**-24), floor)
    yield "aclnnDiv", (wide, floor, ratios)
    yield "aclnnMul", (grads, ratios, scaled)
    common = yield from cast(floor, dtype)
    yield _weight_only_call(scaled, _dense(stored, not is_transposed), grad_x, common, None, None)
    if offset is not None:
        shifts, sums = (uo.Aclnn.scratch((size, 1), dtype) for size in (columns, grads.shape[0]))
        yield "aclnnMul", (*(uo.Aclnn.view(each, shifts.shape) for each in (scale, offset)), shifts)
        yield "aclnnMatmul", (grads, shifts, sums, _KEEP_DTYPE)
        yield "aclnnInplaceAdd", (as_rows(grad_x), sums, uo.Aclnn.scalar(1))


def _quantized(
    x: Operand,
    weight: Operand,
    x_scale: Operand,
    weight_scale: Operand,
    bias: Operand | None,
    transpose: bool,
    out: Operand,
) -> Calls:
    stored, is_transposed = _stored(weight, transpose)
    _check_rows(x=x, weight=stored)
    factors = _dense(as_rows(x)), _dense(stored, is_transposed), weight_scale, None
    out = as_rows(out)
    rows = out.shape[0]
    if out.dtype in _HALVES:
        yield _QUANTIZED, (*factors, uo.Aclnn.view(x_scale, (rows,)), bias, False, False, out)
        return
    # ACLNN cannot write float32 here. So get the unscaled int32 sums, and scale them afterwards.
    sums = uo.Aclnn.scratch(out.shape, "int32")
    yield _QUANTIZED, (*factors, None, None, False, False, sums)
    yield "aclnnCast", (sums, out.dtype, out)
    yield "aclnnInplaceMul", (out, uo.Aclnn.view(x_scale, (rows, 1)))
    yield "aclnnInplaceMul", (out, weight_scale)
    if bias is not None:
        yield "aclnnInplaceAdd", (out, bias, uo.Aclnn.scalar(1))


def _group_list(offsets: Operand) -> Generator[tuple[str, Parameters], None, Operand]:
    reason = f"ACLNN takes at most 1024 groups, and 'offsets' has {offsets.numel}"
    uo.Aclnn.require(offsets.numel <= 1024, reason)
    return (yield from cast(offsets, "int64"))


def _grouped_call(
    x: Operand,
    weight: Operand,
    ends: Operand,
    out: Operand,
    split: int = _BY_ROWS,
    scale: Operand | None = None,
    x_scale: Operand | None = None,
) -> tuple[str, Parameters]:
    scales = None, scale and [scale], None, None, None, x_scale and [x_scale]
    modes = 3, split, 0, 0  # One result, running totals, and no activation.
    return _GROUPED, ([x], [weight], *scales, ends, None, None, None, *modes, [out], None, None)


def _grouped_factors(x: Operand, weight: Operand, transpose: bool) -> tuple[Operand, Operand]:
    stored, is_transposed = _stored(weight, transpose)
    _check_rows(x=x, weight=stored)
    return _dense(x), _dense(stored, is_transposed)


def _grouped(x: Operand, weight: Operand, offsets: Operand, transpose: bool, out: Operand) -> Calls:
    factors = _grouped_factors(x, weight, transpose)
    ends = yield from _group_list(offsets)
    yield "aclnnInplaceZero", (out,)  # ACLNN does not write the rows past the last group.
    yield _grouped_call(*factors, ends, out)


def _grouped_outer(a: Operand, b: Operand, offsets: Operand, out: Operand) -> Calls:
    _check_rows(a=a, b=b)
    reason = "ACLNN needs 'a' transposed, and one row or column does not show that"
    uo.Aclnn.require(1 not in a.shape, reason)
    ends = yield from _group_list(offsets)
    yield _grouped_call(_dense(a, transpose=True), _dense(b), ends, out, _BY_TERMS)


def _quantized_grouped(
    x: Operand,
    weight: Operand,
    offsets: Operand,
    x_scale: Operand,
    weight_scale: Operand,
    transpose: bool,
    out: Operand,
) -> Calls:
    factors = _grouped_factors(x, weight, transpose)
    ends = yield from _group_list(offsets)
    yield "aclnnInplaceZero", (out,)
    if out.dtype in _HALVES:
        scale = yield from cast(weight_scale, "bfloat16" if out.dtype == "bfloat16" else "float32")
        yield _grouped_call(*factors, ends, out, scale=scale, x_scale=x_scale)
        return
    # ACLNN cannot write float32 here. A grouped product of the scales gives each sum's factor.
    _check_rows(out=out)
    (rows, columns), sums = out.shape, uo.Aclnn.scratch(out.shape, "int32")
    by_column = uo.Aclnn.view(weight_scale, (ends.numel, 1, columns))
    yield _grouped_call(*factors, ends, sums)
    yield _grouped_call(uo.Aclnn.view(x_scale, (rows, 1)), by_column, ends, out)
    yield "aclnnInplaceMul", (out, (yield from cast(sums, "float32")))


def _kernel(names: str, calls: Any, **options: Any) -> uo.Aclnn:
    options.setdefault("when", a2_or_later)
    return uo.Aclnn.sequence([f"aclnn{name}" for name in names.split()], calls, **options)


def _gives_float(dtype: str, device: Device) -> bool:
    return dtype in ACLNN_FLOATS and a2_or_later(device)


# The format is declared so that a tiled weight is declined, and not converted on each call.
_WEIGHT = {"formats": {"weight": "FRACTAL_NZ"}}
MATMUL = _kernel("Matmul Addmm", _matmul, dtypes=ACLNN_FLOATS, empty="skip", **_WEIGHT)
WEIGHT_ONLY = _kernel(
    "WeightQuantBatchMatmulV2 Cast",
    _weight_only,
    dtypes=_HALVES,
    dense=("scale", "offset", "bias"),
    empty="skip",
    **_WEIGHT,
)
WEIGHT_ONLY_BACKWARD = _kernel(
    "WeightQuantBatchMatmulV2 Cast Abs Amax ClampMin Div Mul Matmul InplaceAdd",
    _weight_only_backward,
    dtypes=_HALVES,
    empty="zero",
    **_WEIGHT,
)
QUANTIZED = _kernel(
    "QuantMatmulV4 Cast InplaceMul InplaceAdd",
    _quantized,
    when=_gives_float,
    dense=("x_scale", "weight_scale", "bias"),
    empty="skip",
    **_WEIGHT,
)
GROUPED = _kernel(
    "GroupedMatmulV4 Cast InplaceZero",
    _grouped,
    dtypes=ACLNN_FLOATS,
    dense=("offsets",),
    empty="zero",
    **_WEIGHT,
)
GROUPED_OUTER = _kernel(
    "GroupedMatmulV4 Cast", _grouped_outer, dtypes=ACLNN_FLOATS, dense=("offsets",), empty="zero"
)
QUANTIZED_GROUPED = _kernel(
    "GroupedMatmulV4 Cast InplaceZero InplaceMul",
    _quantized_grouped,
    when=_gives_float,
    dense=("offsets", "x_scale", "weight_scale"),
    empty="zero",
    **_WEIGHT,
)
