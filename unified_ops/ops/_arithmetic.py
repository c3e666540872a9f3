"""What the arithmetic ops, which also take signed integers, have in common."""

import unified_ops as uo

FLOAT_DTYPES = ("float32", "float16", "bfloat16", "float64")
SIGNED_DTYPES = (*FLOAT_DTYPES, "int8", "int16", "int32", "int64")


def check_signed(**tensors: uo.TensorSpec) -> None:
    """Refuse a tensor that is neither floating-point nor of a signed integer type."""
    for name, tensor in tensors.items():
        uo.check(
            tensor.dtype in SIGNED_DTYPES,
            f"'{name}' has dtype {tensor.dtype}, but must be one of {', '.join(SIGNED_DTYPES)}",
            error=TypeError,
        )
