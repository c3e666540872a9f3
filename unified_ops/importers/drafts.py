"""Draft an op's definition from the prototype of its ACLNN function.

The draft has a `GUESS` comment on everything that neither the header nor the operator's description
declares.
"""

from __future__ import annotations

import keyword
import re
import textwrap
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from unified_ops.core.errors import SchemaError
from unified_ops.core.limits import MAX_INT64
from unified_ops.core.schema.parser import parse_schema
from unified_ops.importers.descriptions import Description, Port
from unified_ops.importers.roles import Role, described_name, roles
from unified_ops.kernels.ascend import c_types
from unified_ops.kernels.ascend.header import Parameter, Prototype

GUESS = "# GUESS:"
_WIDTH = 100
_ROLE_WORDS = {"input": "is only read", "written": "is written in place", "result": "is a result"}

# The schema type for each C type. A C type in _USUAL is what that schema type is passed as by
# default. One in _OTHERS needs `Aclnn.typed`.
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
    """A parameter. `port` is its entry in the description, and `default` is in schema syntax."""

    name: str
    type: str
    passed: str
    role: Role | None
    port: Port | None
    default: str | None

    @property
    def is_result(self) -> bool:
        return self.role is not None and self.role.kind == "result"

    @property
    def spec(self) -> str:
        return self.name + "[0]" * ("[" in self.type)


def op_name(prototype: Prototype) -> str:
    return _python_name(prototype.name.removeprefix("aclnn"))


def descriptions_for(
    prototypes: Collection[Prototype], found: Sequence[Description]
) -> dict[str, Description]:
    """The description for each function that has one. aclnnFoo and aclnnFooV2 may share one."""
    chosen = {}
    for prototype in prototypes:
        fitting = [each for each in found if _is_named_after(prototype, each)]
        if fitting:
            chosen[prototype.name] = max(
                fitting, key=lambda each: (_has_its_name(prototype, each), len(each.name))
            )
    # In CANN, a function and its operator often have different names. For example, aclnnEluBackward
    # runs EluGradV2.
    if not chosen and len(found) == 1:
        return {prototype.name: found[0] for prototype in prototypes}
    return chosen


def _has_its_name(prototype: Prototype, description: Description) -> bool:
    return prototype.name.lower() == f"aclnn{description.name.lower()}"


def _is_named_after(prototype: Prototype, description: Description) -> bool:
    function = prototype.name.removeprefix("aclnn").lower()
    stem = re.sub(r"v\d+$", "", description.name.lower())
    return function.startswith((stem, f"inplace{stem}"))


def draft(prototype: Prototype, namespace: str, description: Description | None = None) -> str:
    """The source of a Python module that defines the op."""
    values = _values(prototype, description)
    arguments = [each for each in values if not each.is_result]
    results = [each for each in values if each.is_result]
    name = op_name(prototype)
    returns = ", ".join(f"{each.type} {each.name}" for each in results)
    returns = returns if len(results) == 1 else f"({returns})"
    schema = parse_schema(f"{namespace}::{name}({_declared(arguments)}) -> {returns}")

    kernel = f'"{prototype.name}"'
    if [each.passed for each in values] != [each.name for each in arguments + results]:
        names = ", ".join(each.name for each in values)
        passed = "".join(f"\n            {each.passed}," for each in values)
        kernel = f"\n        {kernel},\n        lambda {names}: ({passed}\n        ),\n    "
    is_exact = (
        description is not None and _has_its_name(prototype, description) and not description.varies
    )
    specs = [_spec(each, arguments, is_exact) for each in results]
    if len(specs) > 1:
        body = "".join(f"        {guess}\n        {spec},\n" for guess, spec in specs)
        body = f"    return (\n{body}    )\n"
    else:
        body = "".join(f"    {guess}\n    return {spec}\n" for guess, spec in specs)
    return f'''import unified_ops as uo


{"".join(map(_comment, _guesses(prototype, values, description)))}@uo.op(
    {_literal(str(schema))},
    ascend=uo.Aclnn({kernel}),
)
def {name}({_parameter_list(name, arguments)}):
    """Calls {prototype.name}."""
{body}'''


def _values(prototype: Prototype, description: Description | None) -> list[_Value]:
    found, described = roles(prototype, description), description or Description("")
    values: list[_Value] = []
    for position, each in enumerate(prototype.parameters):
        name = _python_name(re.sub(r"(?<=.)(Optional|Ref)+$", "", each.name) or f"arg{position}")
        name += str(position) * any(name == other.name for other in values)
        kind, role = _schema_type(prototype, each), found.get(position)
        is_result = role is not None and role.kind == "result"
        ports = described.outputs if is_result else described.inputs
        port = ports.get(described_name(each, ports) or "")
        is_optional = re.search(r"Optional(Ref)?$", each.name) or (port and port.optional)
        if role and role.kind == "written":
            kind = kind.replace("Tensor", f"Tensor(a{position}!)")
        if is_optional and c_types.is_pointer(each.type) and not (is_result and "[" in kind):
            kind += "?"
        passed = name if each.type in _USUAL else f'uo.Aclnn.typed({name}, "{each.type}")'
        default = described.defaults.get(described_name(each, described.defaults) or "")
        values.append(_Value(name, kind, passed, role, port, default and _default(kind, default)))
    return values


def _default(kind: str, text: str) -> str | None:
    """Convert a C++ or JSON value to schema syntax. None if it is not a literal of type `kind`."""
    if kind.startswith("bool"):
        text = re.sub(r"(?i)\btrue\b|\b1\b", "True", re.sub(r"(?i)\bfalse\b|\b0\b", "False", text))
    if not kind.startswith("str"):
        text = re.sub(r"(?<=[\d.])[fFlLuU]+\b", "", text).replace("INT64_MAX", str(MAX_INT64))
        text = text.replace("{", "[").replace("}", "]")
    try:
        _, *parsed = parse_schema(f"f(Tensor x, {kind} value={text}) -> Tensor").arguments
    except SchemaError:
        return None
    return parsed[0].default_text if len(parsed) == 1 else None


def _declared(arguments: Sequence[_Value]) -> str:
    """The schema's argument list. A default is dropped if a required argument comes after it."""
    required = max((i for i, each in enumerate(arguments) if each.default is None), default=-1)
    return ", ".join(
        f"{each.type} {each.name}" + f"={each.default}" * (position > required)
        for position, each in enumerate(arguments)
    )


def _guesses(
    prototype: Prototype, values: Sequence[_Value], description: Description | None
) -> Iterator[str]:
    """A sentence for each part of the schema that was guessed."""
    if description is not None and not _has_its_name(prototype, description):
        yield f"the description of {description.name} also applies to {prototype.name}."
    by_role: dict[Role, list[str]] = {}
    for each in values:
        if each.role and each.role.guess:
            by_role.setdefault(each.role, []).append(each.name)
    for role, names in by_role.items():
        subject = names[0] if len(names) == 1 else f"each of {', '.join(names)}"
        yield f"{subject} {_ROLE_WORDS[role.kind]}: {role.guess}."
    outputs = sum(each.role is not None and each.role.kind != "input" for each in values)
    if description is not None and outputs != len(description.outputs):
        yield (
            f"the function writes {outputs} of its tensors, "
            f"though its description has {len(description.outputs)} outputs."
        )
    tensors = [each for each in values if each.role and not each.is_result]
    if names := [each.name for each in tensors[1:] if "?" not in each.type and not each.port]:
        yield f"{', '.join(names)} cannot be null. For one that can, write Tensor? in the schema."


def _spec(result: _Value, arguments: Sequence[_Value], is_exact: bool) -> tuple[str, str]:
    """The GUESS comment for a result, and the expression for its spec."""
    tensors = [each for each in arguments if each.role]
    tensors.sort(key=lambda each: ("?" in each.type, "[" in each.type))
    dtype = _dtype(result, tensors)
    guessed = ["count"] * ("[" in result.type) + ["shape"] + ["dtype"] * (not (dtype and is_exact))
    # A function with no input tensor gives nothing to copy the shape and the dtype from.
    like = (
        (f"{tensors[0].spec}.shape", f"{tensors[0].spec}.dtype") if tensors else ("()", '"float32"')
    )
    spec = f"uo.TensorSpec({like[0]}, {dtype or like[1]})"
    guess = f"{GUESS} the {' and '.join(guessed)} of {result.name}."
    return guess, f"[{spec}]" if "[" in result.type else spec


def _dtype(result: _Value, tensors: Sequence[_Value]) -> str | None:
    """The expression for a result's dtype, if it is fixed or always equals an input's dtype."""
    dtypes = result.port.dtypes if result.port else ()
    if len(set(dtypes)) == 1:
        return f'"{dtypes[0]}"'
    for each in tensors:
        if dtypes and each.port and each.port.dtypes == dtypes and "?" not in each.type:
            return f"{each.spec}.dtype"
    return None


def _comment(guess: str) -> str:
    return textwrap.fill(f"{GUESS} {guess}", _WIDTH, subsequent_indent="# ") + "\n"


def _literal(schema: str) -> str:
    """The schema as a Python string literal, split over lines. The results stay on one line."""
    head, arrow, returns = schema.rpartition(" -> ")
    lines = [""]
    for part in [*re.split(r"(?<=, )", head), arrow + returns]:
        if lines[-1] and len(lines[-1] + part) > _WIDTH - 10:
            lines.append("")
        lines[-1] += part
    return "\n    ".join(
        repr(line) if re.search(r'["\\]|[^ -~]', line) else f'"{line}"' for line in lines
    )


def _parameter_list(name: str, arguments: Sequence[_Value]) -> str:
    joined = ", ".join(each.name for each in arguments)
    if len(f"def {name}({joined}):") <= _WIDTH:
        return joined
    return "".join(f"\n    {each.name}," for each in arguments) + "\n"


def _schema_type(prototype: Prototype, parameter: Parameter) -> str:
    kind = _USUAL.get(parameter.type) or _OTHERS.get(parameter.type)
    if kind is None:
        raise SchemaError(f"{prototype.name}: a schema has no type for '{parameter}'")
    return kind


def _python_name(name: str) -> str:
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
    return f"{name}_" if keyword.iskeyword(name) or name == "uo" else name
