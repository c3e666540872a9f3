"""Read an op's `autocast=` option: which inputs change their dtype under mixed precision."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, TypeAlias, get_args

from unified_ops.core.definition.signature import Signature
from unified_ops.core.errors import OpValueError, describe

Precision: TypeAlias = Literal["low", "float32"]
Autocast: TypeAlias = "Precision | Mapping[str, Precision] | None"


def precisions(op: Signature, option: Autocast) -> dict[int, Precision]:
    """The precision that `option` asks for, by the index of each argument that it covers."""
    if option is None:
        return {}
    for given in option.values() if isinstance(option, Mapping) else [option]:
        if given not in get_args(Precision):
            raise OpValueError(
                f"{op.name}: autocast= takes 'low' or 'float32', or a dict from the names of "
                f"tensor arguments to one of those. It got {describe(given)}"
            )
    fixed = {*op.mutated, *op.host}
    if not isinstance(option, Mapping):
        return {index: option for index in op.tensor_arguments if index not in fixed}
    names = {
        index: op.schema.arguments[index].name for index in op.tensors_named("autocast=", option)
    }
    for index in sorted(fixed.intersection(names)):
        reason = "is written in place" if index in op.mutated else "stays on the host"
        raise OpValueError(f"{op.name}: autocast= cannot cast '{names[index]}', which {reason}")
    return {index: option[name] for index, name in names.items()}
