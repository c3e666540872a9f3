"""Read the compiler's descriptions of a call's values: a shape, a dtype and maybe a constant."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mindspore import dtype as ms_dtype

from unified_ops.adapters.common.call_values import Tensors
from unified_ops.adapters.mindspore.tensors import TENSORS
from unified_ops.core.definition.callback import naming
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError

_ANY_RANK = -2


class Described:
    """A tensor of a graph."""

    def __init__(self, shape: Sequence[int], dtype: Any) -> None:
        self.shape, self.dtype = tuple(shape), dtype


class Variable:
    """A number whose value is known only when the graph runs."""

    def __init__(self, is_whole: bool) -> None:
        self.is_whole = is_whole


DESCRIBED = Tensors("MindSpore", (Described,), TENSORS.native_dtypes)


def values_of(op: Definition, described: Sequence[dict[str, Any]]) -> list[Any]:
    """A stand-in for each of a call's values."""
    pairs = zip(op.schema.arguments, described, strict=True)
    with naming(op.name):
        return [stand_in(each, needed_as=argument.name) for argument, each in pairs]


def stand_in(described: dict[str, Any], needed_as: str | None = None) -> Any:
    """A placeholder for a described value: `Described`, `Variable`, a list, or the constant.

    `needed_as` names the argument that it is for. With it, an unknown rank or a value that must be
    constant is refused. Without it, a variable number gives 0.
    """
    shape, dtype, value = described["shape"], described["dtype"], described["value"]
    if isinstance(dtype, ms_dtype.TensorType):
        if needed_as and _ANY_RANK in shape:
            raise OpNotImplementedError(f"in a graph, the rank of '{needed_as}' must be known")
        return Described(shape, dtype.element_type())
    if isinstance(dtype, list | tuple):
        items = zip(shape, dtype, [None] * len(dtype) if value is None else value, strict=True)
        return [stand_in({"shape": s, "dtype": d, "value": v}, needed_as) for s, d, v in items]
    if value is None and isinstance(dtype, ms_dtype.Int | ms_dtype.Float):
        is_whole = isinstance(dtype, ms_dtype.Int)
        return Variable(is_whole) if needed_as else 0 if is_whole else 0.0
    if needed_as and value is None and not isinstance(dtype, ms_dtype.NoneType | None):
        raise OpNotImplementedError(f"in a MindSpore graph, '{needed_as}' must be a constant")
    return value
