"""Read the descriptions that MindSpore's compiler gives of a call's values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mindspore import dtype as ms_dtype

from unified_ops.adapters.common.call_values import Tensors
from unified_ops.adapters.mindspore.tensors import TENSORS
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError

_ANY_RANK = -2


class Described:
    """A tensor of a graph."""

    def __init__(self, shape: Sequence[int], dtype: Any) -> None:
        self.shape, self.dtype = tuple(shape), dtype


DESCRIBED = Tensors("MindSpore", (Described,), TENSORS.native_dtypes)


def specs_of(op: Definition, described: Sequence[dict[str, Any]]) -> list[Any]:
    """The call's checked values, with a spec for each tensor."""
    values = [
        _value(op, argument.name, each["shape"], each["dtype"], each["value"])
        for argument, each in zip(op.schema.arguments, described, strict=True)
    ]
    return DESCRIBED.specs(op, DESCRIBED.checked(op, values))


def stand_in(described: dict[str, Any]) -> Any:
    """A value of the same Python type, which is enough to choose between overloads."""
    shape, dtype, value = described["shape"], described["dtype"], described["value"]
    if isinstance(dtype, ms_dtype.TensorType):
        return Described(shape, dtype.element_type())
    if not isinstance(dtype, list | tuple):
        return value
    items = zip(shape, dtype, [None] * len(dtype) if value is None else value, strict=True)
    return [stand_in(dict(zip(("shape", "dtype", "value"), item, strict=True))) for item in items]


def _value(op: Definition, name: str, shape: Any, dtype: Any, value: Any) -> Any:
    if isinstance(dtype, ms_dtype.TensorType):
        if _ANY_RANK in shape:
            raise OpNotImplementedError(
                f"{op.name}: in a graph, the rank of '{name}' must be known"
            )
        return Described(shape, dtype.element_type())
    if isinstance(dtype, list | tuple):
        items = [None] * len(dtype) if value is None else value
        return [_value(op, name, *parts) for parts in zip(shape, dtype, items, strict=True)]
    if value is None and dtype is not None and not isinstance(dtype, ms_dtype.NoneType):
        raise OpNotImplementedError(f"{op.name}: in a MindSpore graph, '{name}' must be a constant")
    return value
