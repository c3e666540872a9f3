"""Doubles of legacy operators, and how a call of `aclopCompileAndExecute` is bound to one.

csrc/runtime/legacy.cpp turns each call into a call of the ACLNN function `CARRIER`. So its memory
is checked, and its work is queued, as for any ACLNN call.
"""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from unified_ops.testing.simulator import encodings
from unified_ops.testing.simulator.declaration import (
    Operator,
    Parameter,
    ViolationError,
    parse_parameters,
    require,
)
from unified_ops.testing.simulator.descriptor import Descriptor

CARRIER = "aclnnLegacy"

# For each kind of C parameter, the aclopSetAttr... functions that may set it.
_SETTERS = {
    "bool": ("Bool",),
    "integer": ("Int",),
    "real": ("Float",),
    "string": ("String",),
    "dtype": ("DataType",),
    "bool_array": ("ListBool",),
    "int_array": ("ListInt", "ListListInt"),
    "float_array": ("ListFloat",),
}
_READERS: dict[str, Callable[[Any], Any]] = {
    "Bool": bool,
    "Float": float,
    "DataType": lambda code: encodings.ACL_DTYPES.get(code, f"aclDataType {code}"),
}


@dataclass(frozen=True)
class LegacyDescriptor(Descriptor):
    """What was given to `aclCreateTensorDesc`. `format` is that of the memory."""

    name: str = field(default="", compare=False)
    origin_format: int = 2
    placement: int = 0
    """0 on the device, 1 on the host, or 2 on the host without being compiled into the operator."""


class Call(NamedTuple):
    """A legacy call. Each attribute is paired with its setter's suffix, such as "ListInt"."""

    inputs: list[LegacyDescriptor | None]
    attributes: dict[str, tuple[str, Any]]
    outputs: list[LegacyDescriptor | None]


@dataclass
class LegacyOperator(Operator):
    """The double of a legacy operator. `Simulator.aclop` describes the fields."""

    defaults: Mapping[str, Any] = field(default_factory=dict)
    output_order: Sequence[str] = ()

    def _check_name(self) -> None:
        if not re.fullmatch(r"[A-Za-z]\w*", self.name, re.ASCII) or self.name.startswith("aclnn"):
            raise ValueError(f"a legacy operator's name is like 'FastGelu', not {self.name!r}")

    def bind(self, carried: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments by name, in the order of the parameters, from those of `CARRIER`."""
        call = _unpack(carried)
        tensors = {each.name: each for each in self.parameters if each.holds_tensors}
        inputs = [p for p in tensors.values() if not p.output or p.name in self.inplace]
        outputs = [tensors[name] for name in self.output_order]
        read = _tensors("input", inputs, call.inputs)
        written = _tensors(
            "output", outputs or [p for p in tensors.values() if p.output], call.outputs
        )
        for name in self.inplace:
            if _addresses(read[name]) != _addresses(written[name]):
                raise ViolationError(f"the output {name} must be the memory of the input {name}")
        given = {**read, **written, **self._attributes(call)}
        return {each.name: given[each.name] for each in self.parameters}

    def _attributes(self, call: Call) -> dict[str, Any]:
        kinds = {each.name: each.kind for each in self.parameters if not each.holds_tensors}
        found = dict(self.defaults)
        for name, (setter, value) in call.attributes.items():
            if name.startswith("_"):  # An option for CANN's compiler.
                continue
            # CANN would ignore a misspelt attribute, and silently use the intended one's default.
            if name not in kinds:
                raise ViolationError(f"it has no attribute {name}, only {list(kinds)}")
            wanted = _SETTERS.get(kinds[name], ())
            require(setter in wanted, f"{name} is set as {setter}, not as {' or '.join(wanted)}")
            found[name] = value
        for name in kinds:
            require(name in found, f"the attribute {name} is missing")
        return found


class AnyCall(LegacyOperator):
    """A double whose maths gets a list of inputs, a dict of attributes and a list of outputs."""

    def __init__(self, name: str, maths: Callable[..., None]) -> None:
        text = "const aclTensorList* inputs, char* attributes, aclTensorList* outputs"
        parameters = parse_parameters(name, text, None, ())
        super().__init__(name, parameters, maths, empty=True, aliases=True)

    def bind(self, carried: Mapping[str, Any]) -> dict[str, Any]:
        call = _unpack(carried)
        attributes = {name: value for name, (_, value) in call.attributes.items()}
        return {"inputs": call.inputs, "attributes": attributes, "outputs": call.outputs}


def _unpack(carried: Mapping[str, Any]) -> Call:
    inputs, attributes, outputs = json.loads(carried["details"])
    return Call(
        list(map(_described, carried["inputs"], inputs)),
        {name: (setter, _read(setter, value)) for name, (setter, value) in attributes.items()},
        list(map(_described, carried["outputs"], outputs)),
    )


def _read(setter: str, value: Any) -> Any:
    if setter.startswith("List"):
        return [_read(setter.removeprefix("List"), item) for item in value]
    return _READERS[setter](value) if setter in _READERS else value


def _described(tensor: Descriptor | None, details: list[Any]) -> LegacyDescriptor | None:
    if tensor is None:
        return None
    name, origin, placement, size = details
    if size < tensor.storage_end - tensor.address:
        raise ViolationError(f"a buffer of {size} bytes is too small for {tensor}")
    fields = {each.name: getattr(tensor, each.name) for each in dataclasses.fields(tensor)}
    return LegacyDescriptor(**fields, name=name, origin_format=origin, placement=placement)


def _tensors(
    side: str, parameters: Sequence[Parameter], given: Sequence[LegacyDescriptor | None]
) -> dict[str, Any]:
    """Tensors bind by position. The members of a list `x` are those named x0, x1 and so on."""
    rest = list(given)
    found: dict[str, Any] = {}
    for parameter in parameters:
        name = parameter.name.removesuffix("Optional")
        if parameter.kind == "tensor_list":
            members = found[parameter.name] = []
            while rest and rest[0] and rest[0].name == f"{name}{len(members)}":
                members.append(rest.pop(0))
            continue
        tensor = found[parameter.name] = rest.pop(0) if rest else None
        if tensor and tensor.name not in ("", name):
            raise ViolationError(f"the {side} {tensor.name} stands in the place of {name}")
    require(not rest, f"it is given {len(given)} {side}s, which is {len(rest)} too many")
    return found


def _addresses(tensors: Any) -> list[int | None]:
    return [each and each.address for each in (tensors if isinstance(tensors, list) else [tensors])]
