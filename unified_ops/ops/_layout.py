"""Checks shared by the ops whose tensors have a fixed layout or hold indices."""

import unified_ops as uo


def check_indices(**tensors):
    """Refuse any of `tensors` that is not int32 or int64."""
    for name, tensor in tensors.items():
        uo.check(
            tensor.dtype in ("int32", "int64"),
            f"'{name}' has dtype {tensor.dtype}, but indices must be int32 or int64.",
            error=TypeError,
        )


def check_rank(name, tensor, *dimensions):
    """Refuse a `tensor` that does not have exactly the named `dimensions`."""
    uo.check(
        tensor.ndim == len(dimensions),
        f"'{name}' has shape {tensor.shape}, but must be [{', '.join(dimensions)}].",
    )


def check_shape(name, tensor, shape, reason):
    """Refuse a `tensor` of another shape; `reason` says where `shape` comes from."""
    uo.check(
        tensor.shape == shape, f"'{name}' has shape {tensor.shape}, but must be {shape}, {reason}."
    )


def cuts_beside(x, dim, *names):
    """Cut the tensors called `names` along any dimension of `x` but `dim`."""
    return [dict.fromkeys(names, other) for other in range(x.ndim) if other != dim % x.ndim]
