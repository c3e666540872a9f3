"""Helpers of the arithmetic ops, which take signed integers as well as floats."""

import unified_ops as uo
from unified_ops.typing import Array, Namespace, TensorSpec

from .._checks import check_same_dtype

FLOAT_DTYPES = ("float32", "float16", "bfloat16", "float64")
SIGNED_DTYPES = (*FLOAT_DTYPES, "int8", "int16", "int32", "int64")


def check_signed(**tensors: TensorSpec) -> None:
    """Refuse a tensor that is neither floating-point nor of a signed integer type."""
    for name, tensor in tensors.items():
        uo.check(
            tensor.dtype in SIGNED_DTYPES,
            f"'{name}' has dtype {tensor.dtype}, but must be one of {', '.join(SIGNED_DTYPES)}",
            error=TypeError,
        )


def broadcast_result(x: TensorSpec, y: TensorSpec) -> TensorSpec:
    """Check the operands of a binary op, and describe its result."""
    check_signed(x=x)
    check_same_dtype(x=x, y=y)
    return TensorSpec(uo.broadcast_shapes(x=x.shape, y=y.shape), x.dtype)


def scaled(xp: Namespace, y: Array, alpha: float) -> Array:
    """Return alpha * y, and refuse a float `alpha` for an integer `y`.

    The kernels make this check too. If inference made it, each `alpha` would need its own plan.
    """
    if isinstance(alpha, float) and xp.isdtype(y.dtype, "integral"):
        uo.check(False, f"'alpha' is {alpha}, but must be an int for integers", error=TypeError)
    return y * alpha
