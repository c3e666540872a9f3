"""One function applied to each tensor of a list, as optimisers do."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from unified_ops.testing.simulator.declaration import Operator, require
from unified_ops.testing.simulator.descriptor import Descriptor
from unified_ops.testing.simulator.operators._rules import (
    F3,
    REAL,
    Value,
    composite,
    converted,
    has_dtype,
    has_shape,
    vector_norm,
)

LIBRARY = "libopapi_nn.so"


def _foreach(
    name: str, text: str, formula: Callable[..., Value], reduces: bool = False
) -> Operator:
    """A single tensor among the lists holds one number for all their members, or one for each."""

    @composite(f"aclnnForeach{name}", text, aliases=True)
    def operator(*values: Value) -> None:
        *inputs, outs = values
        columns = [
            each if isinstance(each, list) else np.broadcast_to(np.ravel(each), len(outs)).tolist()
            for each in inputs
        ]
        for out, *operands in zip(outs, *columns, strict=True):
            out[...] = converted(formula(*operands), out.dtype)

    @operator.limits
    def _(*values: Value) -> None:
        first = values[0]
        for parameter, value in zip(operator.parameters, values, strict=True):
            if isinstance(value, Descriptor):
                require(value.numel in (1, len(first)), f"{parameter.name} has shape {value.shape}")
            elif isinstance(value, list):
                lengths = f"{len(value)} members, and not {len(first)}"
                require(len(value) == len(first), f"{parameter.name} has {lengths}")
            if parameter.kind == "tensor_list":
                for model, member in zip(first, value, strict=True):
                    has_dtype(
                        REAL if name == "Copy" else (*F3, "int32"), **{parameter.name: member}
                    )
                    if not (reduces and parameter.output):
                        has_shape(model.shape, **{parameter.name: member})

    return operator


def _add(x: Value, y: Value, alpha: Value = 1) -> Value:
    return x + alpha * y


def _subtract(x: Value, y: Value, alpha: Value = 1) -> Value:
    return x - alpha * y


def _lerp(start: Value, end: Value, weight: Value) -> Value:
    return start + weight * (end - start)


def _add_product(x: Value, first: Value, second: Value, value: Value) -> Value:
    return x + value * first * second


def _add_quotient(x: Value, first: Value, second: Value, value: Value) -> Value:
    return x + value * first / second


_TWO, _THREE = "CL x1, CL x2", "CL x1, CL x2, CL x3"
_SCALAR = "CL x, CS scalar, L out!"
_SCALARS = "CL x, const aclScalarList* scalars, CL out!"

functions = [
    _foreach("Abs", "CL x, CL out!", np.abs),
    _foreach("Copy", "CL x, L out!", np.asarray),
    _foreach("Neg", "CL x, CL out!", np.negative),
    _foreach("Reciprocal", "CL x, CL out!", np.reciprocal),
    _foreach("Sqrt", "CL x, L out!", np.sqrt),
    _foreach("Norm", "CL x, CS scalar, CL out!", vector_norm, reduces=True),
    _foreach("AddList", f"{_TWO}, CT alpha, L out!", _add),
    _foreach("AddListV2", f"{_TWO}, CS alpha, L out!", _add),
    _foreach("AddScalar", "CL x, CT scalar, CL out!", _add),
    _foreach("AddScalarV2", _SCALAR, _add),
    _foreach("SubList", f"{_TWO}, CT alpha, CL out!", _subtract),
    _foreach("SubListV2", f"{_TWO}, CS alpha, L out!", _subtract),
    _foreach("SubScalar", "CL x, CT scalar, CL out!", _subtract),
    _foreach("SubScalarV2", _SCALAR, _subtract),
    _foreach("MulList", f"{_TWO}, L out!", np.multiply),
    _foreach("MulScalar", "CL x, CT scalar, CL out!", np.multiply),
    _foreach("MulScalarV2", _SCALAR, np.multiply),
    _foreach("DivList", f"{_TWO}, L out!", np.divide),
    _foreach("DivScalar", "CL x, CT scalar, L out!", np.divide),
    _foreach("DivScalarV2", _SCALAR, np.divide),
    _foreach("AddScalarList", _SCALARS, _add),
    _foreach("SubScalarList", _SCALARS, _subtract),
    _foreach("MulScalarList", _SCALARS, np.multiply),
    _foreach("DivScalarList", _SCALARS, np.divide),
    _foreach("MaximumList", f"{_TWO}, CL out!", np.maximum),
    _foreach("PowScalarV2", _SCALAR, np.power),
    _foreach("LerpList", f"{_TWO}, CL weight, L out!", _lerp),
    _foreach("LerpScalar", f"{_TWO}, CS weight, L out!", _lerp),
    _foreach("AddcmulScalar", f"{_THREE}, CT scalar, CL out!", _add_product),
    _foreach("AddcmulScalarV2", f"{_THREE}, CS scalar, L out!", _add_product),
    _foreach("AddcmulScalarList", f"{_THREE}, CT scalars, CL out!", _add_product),
    _foreach("AddcdivScalar", f"{_THREE}, CT scalar, L out!", _add_quotient),
    _foreach("AddcdivScalarV2", f"{_THREE}, CS scalar, L out!", _add_quotient),
    _foreach("AddcdivScalarList", f"{_THREE}, CT scalars, L out!", _add_quotient),
]


@composite("aclnnForeachZeroInplace", "CL x!")
def zero(tensors: list[Value]) -> None:
    for tensor in tensors:
        tensor[...] = 0
