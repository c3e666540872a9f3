"""What generated graph code calls. MindSpore compiles this source."""

from typing import Any

import mindspore
from mindspore import ops

from unified_ops.adapters.mindspore import xp


def fit(gradient: Any, like: Any) -> Any:
    """`gradient`, summed over the dimensions along which `like` was broadcast, in its dtype."""
    if gradient is None:  # It is often computed and then dropped, so it cannot be an error.
        return xp.full_like(like, xp.nan)
    if gradient.ndim > like.ndim:
        gradient = xp.sum(gradient, axis=tuple(range(gradient.ndim - like.ndim)))
    for axis in range(like.ndim):
        size, given = like.shape[axis], gradient.shape[axis]
        if ops.isconstant(size) and ops.isconstant(given):
            if size != given and size != 1:
                raise ValueError("unified_ops: a backward gave a gradient of the wrong shape")
            if size != given:
                gradient = xp.sum(gradient, axis=axis, keepdims=True)
        elif not ops.isconstant(size) or size == 1:
            # Only at run time is it known whether this is all of the dimension, or none of it.
            copies = (given + int(size == 0)) // (size + int(size == 0))
            apart = gradient.shape[:axis] + (copies, size) + gradient.shape[axis + 1 :]
            gradient = xp.sum(ops.reshape(gradient, apart), axis=axis)
    return xp.astype(gradient, like.dtype)


def copy(tensor: Any) -> Any:
    """The compiler would see through a product with 1, and the CPU has no `clone`."""
    return ops.zeros_like(tensor).copy_(tensor)


def item(items: Any, index: int) -> Any:
    return None if items is None else items[index]


def first(returned: Any) -> Any:
    """The one value that a function returned, perhaps in a tuple."""
    return returned[0] if isinstance(returned, tuple) and len(returned) == 1 else returned


def weighted_sum(outputs: Any, cotangents: Any) -> Any:
    """A number whose gradient is the cotangents pulled back. `vjp` fails on dynamic shapes."""
    total = 0
    for index in range(len(outputs)):
        wide = mindspore.float64 if outputs[index].dtype == mindspore.float64 else mindspore.float32
        total = total + (outputs[index].astype(wide) * cotangents[index].astype(wide)).sum()
    return total
