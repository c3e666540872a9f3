"""Make the doubles of an elementwise function and of its in-place form from a formula."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal

import numpy as np

from unified_ops.testing.simulator.declaration import Operator
from unified_ops.testing.simulator.descriptor import Descriptor
from unified_ops.testing.simulator.operators._rules import (
    NUMBERS,
    Value,
    broadcast,
    composite,
    converted,
    has_dtype,
    has_shape,
    kind_of,
    scalar_fits,
)

Formula = Callable[..., Value]
Gives = Literal["promoted", "float", "bool"]

_OF_KIND_OR_LATER = [[each for each in NUMBERS if kind_of(each) >= kind] for kind in range(4)]


def elementwise(
    name: str,
    inputs: str,
    formula: Formula,
    dtypes: Collection[str],
    *,
    gives: Gives = "promoted",
    out: str = "T out",
    ref: str | None = None,
    **options: Any,
) -> list[Operator]:
    """Declare `aclnn<name>(<inputs>, <out>)`, and `aclnnInplace<name>` if `ref` is given.

    `ref` is the first parameter of the in-place form.

    The formula gets the tensors and `aclScalar`s in one dtype, and other arguments as they are.
    """

    def declare(function: str, text: str, written: int) -> Operator:
        def maths(*values: Value) -> None:
            given = values[:-1] if written else values
            target = values[written]
            operands = promoted([given[i] for i in numbers], floating=gives == "float")
            replaced = dict(zip(numbers, operands, strict=True))
            result = formula(*(replaced.get(i, value) for i, value in enumerate(given)))
            target[...] = converted(result, target.dtype)

        def check(*values: Value) -> None:
            named = dict(zip(names, values, strict=True))
            result = {names[written]: values[written]}
            given = list(named.items())[: -1 if written else None]
            tensors = {key: value for key, value in given if isinstance(value, Descriptor)}
            has_dtype(dtypes, **tensors)
            has_shape(broadcast(*tensors.values()), **result)
            widest = max((each.dtype for each in tensors.values()), key=kind_of)
            least = {"promoted": kind_of(widest), "float": 2, "bool": 0}[gives]
            has_dtype(_OF_KIND_OR_LATER[least], **result)
            if "alpha" in named:
                scalar_fits(
                    "alpha", named["alpha"], max(widest, values[written].dtype, key=kind_of)
                )

        operator = composite(function, text, aliases=True, **options)(maths)
        names = [each.name for each in operator.parameters]
        read = operator.parameters[: -1 if written else None]
        numbers = [i for i, each in enumerate(read) if each.kind in ("tensor", "scalar")]
        operator.inplace = () if written else names[:1]
        operator.limits(check)
        return operator

    forms = [declare(f"aclnn{name}", f"{inputs}, {out}!", written=-1)]
    if ref is not None:
        text = ",".join([f"{ref}!", *inputs.split(",")[1:]])
        forms.append(declare(f"aclnnInplace{name}", text, written=0))
    return forms


def promoted(values: Sequence[Value], floating: bool = False) -> list[Value]:
    """Arrays and numbers in one dtype. As in PyTorch, a number or an integer never widens a float.

    Integers become int64, which gives the same low bits as a narrower type would.
    """
    present = [each for each in values if each is not None]
    kinds = {np.asarray(each).dtype.kind for each in present}
    wide = any(each.dtype.char in "dD" for each in present if isinstance(each, np.ndarray))
    if "c" in kinds:
        common = "complex128" if wide else "complex64"
    elif "f" in kinds or floating:
        common = "float64" if wide else "float32"
    else:
        common = "bool" if kinds == {"b"} else "int64"
    return [
        each if each is None else np.asarray(each).astype(common, copy=False) for each in values
    ]
