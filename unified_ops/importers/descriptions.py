"""Read the description of an Ascend C operator: its `*_def.cpp`, or its JSON for msopgen.

The C++ is not evaluated, so a value that comes from a macro or a function stays unknown.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from unified_ops.core.dtypes import DTYPES
from unified_ops.core.errors import SchemaError
from unified_ops.kernels.ascend.header import read_source

_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*"?)|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_CLASS = re.compile(r"\bclass\s+(\w+)\s*(?:final\s*)?:\s*public\s+(?:ops::)?OpDef\b", re.ASCII)
_DECLARATION = re.compile(r'(\.\s*)?\b(Input|Output|Attr)\s*\(\s*"(\w+)"\s*\)', re.ASCII)
_SETTING = re.compile(r"\s*\.\s*(\w+)\s*\(([^()]*)\)", re.ASCII)
_NAMED_LIST = re.compile(r"\b(\w+)\s*(?:=\s*)?\{(\s*(?:ge::)?DT_[^{}]*)\}", re.ASCII)
_VALUE_SETTINGS = ("Int", "Float", "Bool", "String", "ListInt", "ListFloat", "ListBool")
_DTYPE_NAMES = {
    **dict.fromkeys(("float", "fp32"), "float32"),
    **dict.fromkeys(("half", "fp16"), "float16"),
    "bf16": "bfloat16",
    "double": "float64",
}


@dataclass
class Port:
    """An input or an output of an operator.

    `dtypes` has this tensor's dtype in each combination of dtypes that the operator supports. It is
    empty if any of them could not be read.
    """

    optional: bool = False
    dtypes: tuple[str, ...] = ()


@dataclass
class Description:
    """An operator, such as "AddCustom". A name in both `inputs` and `outputs` is written in place.

    `defaults` has the default of each optional attribute, as C++ or JSON text. `varies` is true if
    the file declares the tensors again for a particular SoC.
    """

    name: str
    inputs: dict[str, Port] = field(default_factory=dict)
    outputs: dict[str, Port] = field(default_factory=dict)
    defaults: dict[str, str] = field(default_factory=dict)
    varies: bool = False


def read(path: str | os.PathLike[str]) -> list[Description]:
    return parse(read_source(path), os.fspath(path))


def parse(text: str, source: str) -> list[Description]:
    """The operators that `text` describes. `source` is its name in error messages."""
    is_json = source.lower().endswith(".json") or text.lstrip().startswith(("[", "{"))
    found = list(_from_json(text, source) if is_json else _from_cpp(text))
    if not found:
        raise SchemaError(
            f"{source} describes no operator. It needs a class that derives from OpDef, "
            "or JSON with 'op', 'input_desc' and 'output_desc'"
        )
    for each in found:
        if not each.inputs and not each.outputs:
            raise SchemaError(f"{source}: found no input or output for the operator {each.name}")
    return found


def _dtypes(names: list[str]) -> tuple[str, ...]:
    words = [name.strip().lower().removeprefix("ge::").removeprefix("dt_") for name in names]
    ours = tuple(_DTYPE_NAMES.get(word, word) for word in words)
    return ours if all(each in DTYPES for each in ours) else ()


def _from_cpp(text: str) -> Iterator[Description]:
    code = _STRING_OR_COMMENT.sub(lambda match: match[1] or " ", text)
    lists = dict(_NAMED_LIST.findall(code))
    _, *pieces = _CLASS.split(code)
    for name, body in zip(pieces[::2], pieces[1::2], strict=True):
        described = Description(name)
        _, *parts = _DECLARATION.split(body)
        for start in range(0, len(parts), 4):
            is_of_a_config, kind, key, rest = parts[start : start + 4]
            settings = _settings(rest)
            if kind == "Attr":
                values = [settings[each] for each in _VALUE_SETTINGS if settings.get(each)]
                if values and settings.get("AttrType") != "REQUIRED":
                    described.defaults[key] = values[0]
                continue
            ports = described.inputs if kind == "Input" else described.outputs
            described.varies |= key in ports
            if is_of_a_config and key in ports:
                continue
            listed = settings.get("DataType") or settings.get("DataTypeList", "")
            names = lists.get(listed, listed).strip("{}, \t\r\n").split(",")
            ports[key] = Port(settings.get("ParamType") == "OPTIONAL", _dtypes(names))
        yield described


def _settings(text: str) -> dict[str, str]:
    """The chained calls at the start of `text`, such as `.ParamType(REQUIRED)`, by name."""
    settings, position = {}, 0
    while match := _SETTING.match(text, position):
        settings[match[1]], position = match[2].strip(), match.end()
    return settings


def _from_json(text: str, source: str) -> Iterator[Description]:
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise SchemaError(f"{source}:{error.lineno}: this is not JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        raise SchemaError(f"{source}: the JSON nests too deeply, or has a huge number") from None
    for operator in document if isinstance(document, list) else [document]:
        if not (isinstance(operator, dict) and isinstance(operator.get("op"), str)):
            continue
        described = Description(operator["op"])
        for key, ports in (("input_desc", described.inputs), ("output_desc", described.outputs)):
            for name, item in _named(operator, key, source):
                kinds = item.get("type")
                listed = list(map(str, kinds)) if isinstance(kinds, list) else str(kinds).split(",")
                ports[name] = Port(_is_optional(item), _dtypes(listed))
        for name, item in _named(operator, "attr", source):
            if _is_optional(item) and (value := item.get("default_value")) is not None:
                # The JSON may put a number in quotes, so only the declared type identifies a
                # string.
                is_bare = isinstance(value, str) and item.get("type") not in ("string", "str")
                described.defaults[name] = str(value) if is_bare else json.dumps(value)
        yield described


def _named(
    operator: dict[str, object], key: str, source: str
) -> Iterator[tuple[str, dict[str, object]]]:
    items = operator.get(key) or []
    for item in items if isinstance(items, list) else [None]:
        if not (isinstance(item, dict) and isinstance(item.get("name"), str)):
            raise SchemaError(
                f"{source}: '{key}' of {operator['op']} must be a list of objects with a 'name'"
            )
        yield item["name"], item


def _is_optional(item: dict[str, object]) -> bool:
    return str(item.get("param_type")).lower() == "optional"
