"""Draft an op's definition from the prototype of its ACLNN function."""

from __future__ import annotations

import keyword
import re
from typing import NamedTuple

from unified_ops.core.errors import SchemaError
from unified_ops.core.schema.parser import parse_schema
from unified_ops.kernels.ascend import c_types
from unified_ops.kernels.ascend.header import Parameter, Prototype

# The C types that a schema type is passed as by default, and then those that need `Aclnn.typed`.
_USUAL = {
    c_types.TENSOR: "Tensor",
    c_types.TENSOR_LIST: "Tensor[]",
    c_types.SCALAR: "Scalar",
    c_types.SCALAR_LIST: "Scalar[]",
    c_types.INT_ARRAY: "int[]",
    c_types.FLOAT_ARRAY: "float[]",
    c_types.BOOL_ARRAY: "bool[]",
    c_types.STRING: "str",
    c_types.DATA_TYPE: "ScalarType",
    "bool": "bool",
    "int64_t": "int",
    "double": "float",
}
_OTHERS = {**dict.fromkeys(c_types.INTEGERS, "int"), "float": "float"}


class _Value(NamedTuple):
    name: str
    type: str
    is_result: bool
    passed: str


def op_name(prototype: Prototype) -> str:
    return _python_name(prototype.name.removeprefix("aclnn"))


def draft(prototype: Prototype, namespace: str) -> str:
    """A Python module. A header says nothing of shapes, so its inference is a guess."""
    values = _values(prototype)
    arguments = [each for each in values if not each.is_result]
    results = [each for each in values if each.is_result]
    name = op_name(prototype)
    returns = _declared(results) if len(results) == 1 else f"({_declared(results)})"
    schema = parse_schema(f"{namespace}::{name}({_declared(arguments)}) -> {returns}")

    kernel = f'"{prototype.name}"'
    if [each.passed for each in values] != [each.name for each in arguments + results]:
        names = ", ".join(each.name for each in values)
        passed = "".join(f"\n            {each.passed}," for each in values)
        kernel = f"\n        {kernel},\n        lambda {names}: ({passed}\n        ),\n    "
    tensors = [each for each in arguments if each.type.startswith("Tensor")]
    model = min(tensors, key=lambda each: ("?" in each.type, "[" in each.type))
    spec = model.name + "[0]" * ("[" in model.type)
    specs = [f"[{spec}]" if "[" in each.type else spec for each in results]
    return f'''import unified_ops as uo


@uo.op(
    "{schema}",
    ascend=uo.Aclnn({kernel}),
)
def {name}({", ".join(each.name for each in arguments)}):
    """Calls {prototype.name}."""
    # The header does not give the results' shapes and dtypes. Correct this guess before any call:
    # return a uo.TensorSpec(shape, dtype) for each.
    return {", ".join(specs) or None}
'''


def _values(prototype: Prototype) -> list[_Value]:
    parameters = prototype.parameters
    tensors = [each for each in parameters if each.type in (c_types.TENSOR, c_types.TENSOR_LIST)]
    mutated = [each for each in tensors if each.name.endswith("Ref")]
    # CANN's own headers mark inputs const. Generated ones mark outputs too, and name them ...Out.
    results = [each for each in tensors if re.search(r"(^out|Out)(put)?(Optional)?$", each.name)]
    results = [each for each in results if not each.name.startswith(("gradOut", "dOut"))]
    if any(each.const for each in tensors):
        results = [each for each in tensors if not each.const and each not in mutated] or results
    if not results and not mutated:
        results = tensors[-1:]
    values: list[_Value] = []
    for position, each in enumerate(parameters):
        name = _python_name(re.sub(r"(?<=.)(Optional|Ref)$", "", each.name) or f"arg{position}")
        name += str(position) * any(name == other.name for other in values)
        kind = _schema_type(prototype, each)
        if each in mutated:
            kind = kind.replace("Tensor", f"Tensor(a{position}!)")
        elif each.name.endswith("Optional") and c_types.is_pointer(each.type):
            kind += "" if each in results and "[" in kind else "?"
        passed = name if each.type in _USUAL else f'uo.Aclnn.typed({name}, "{each.type}")'
        values.append(_Value(name, kind, each in results and each not in mutated, passed))
    return values


def _schema_type(prototype: Prototype, parameter: Parameter) -> str:
    kind = _USUAL.get(parameter.type) or _OTHERS.get(parameter.type)
    if kind is None:
        raise SchemaError(f"{prototype.name}: a schema has no type for '{parameter}'")
    return kind


def _declared(values: list[_Value]) -> str:
    return ", ".join(f"{each.type} {each.name}" for each in values)


def _python_name(name: str) -> str:
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
    return f"{name}_" if keyword.iskeyword(name) or name == "uo" else name
