"""Read the prototypes of ACLNN operators from a C header.

The text is scanned once, and nothing in it is evaluated: macros stay unexpanded, and both sides of
an `#if` are read.
"""

import codecs
import io
import os
import re
from dataclasses import dataclass
from pathlib import Path

from unified_ops.core.errors import SchemaError

MAX_HEADER_BYTES = 1 << 20
MAX_PARAMETERS = 64
FIRST_PHASE = "GetWorkspaceSize"

_NOT_CODE = re.compile(
    r"""
    //[^\n]* | /\*.*?(?:\*/|\Z)                          # comments
    | "(?:\\.|[^"\\\n])*"?                               # strings
    | ^[ \t]*\#(?:\\\r?\n|[^\n/]|/(?![*/]))*             # directives, up to any comment
    """,
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
_PROTOTYPE = re.compile(rf"\baclnnStatus\s+(aclnn\w{{1,200}}){FIRST_PHASE}\s*\(", re.ASCII)
_PARAMETER_LIST = re.compile(r"([^(){};]*)\)")
_TOKEN = re.compile(r"[A-Za-z_]\w*(?:::[A-Za-z_]\w*)*|\S", re.ASCII)
_QUALIFIERS = {"const", "volatile", "struct", "enum", "restrict", "__restrict", "__restrict__"}
_TYPE_WORDS = {"char", "short", "int", "long"}
_SYNONYMS = {
    "signed char": "int8_t",
    "unsigned char": "uint8_t",
    "short": "int16_t",
    "unsigned short": "uint16_t",
    "int": "int32_t",
    "unsigned": "uint32_t",
    "unsigned int": "uint32_t",
    "long": "int64_t",
    "long long": "int64_t",
    "unsigned long": "uint64_t",
    "unsigned long long": "uint64_t",
    "size_t": "uint64_t",
    "_Bool": "bool",
}


class HeaderError(SchemaError):
    """A header that cannot be read. The message gives the place."""


@dataclass(frozen=True)
class Parameter:
    """`const aclTensor *x` has the name "x" and the type "aclTensor*", and is const."""

    name: str
    type: str
    const: bool = False

    def __str__(self) -> str:
        return f"{self.type} {self.name}".strip()


@dataclass(frozen=True)
class Prototype:
    """An operator, such as "aclnnAbs", with its first phase's parameters before workspaceSize."""

    name: str
    parameters: tuple[Parameter, ...]
    line: int


def read_source(path: str | os.PathLike[str]) -> str:
    """The text of a header, or of a file that describes its operators."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_HEADER_BYTES + 1)
    except OSError as error:
        raise HeaderError(f"{path}: cannot be read: {error.strerror}") from error
    _check_size(len(data), str(path))
    # Comments come in UTF-8 and in GBK, and only they may hold anything but ASCII.
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = "utf-16" if is_wide else "utf-8-sig"
    return io.TextIOWrapper(io.BytesIO(data), encoding, errors="replace").read()


def read_header(path: str | os.PathLike[str]) -> dict[str, Prototype]:
    """The operators that a header file declares, by name."""
    return parse_header(read_source(path), str(path))


def parse_header(text: str, source: str = "<header>") -> dict[str, Prototype]:
    """The operators that `text` declares, by name. Errors call it `source`."""
    _check_size(len(text), source)
    code = _NOT_CODE.sub(lambda match: " " + "\n" * match[0].count("\n"), text)
    prototypes: dict[str, Prototype] = {}
    line, counted = 1, 0
    for match in _PROTOTYPE.finditer(code):
        line, counted = line + code.count("\n", counted, match.start(1)), match.start(1)
        name, where = match[1], f"{source}:{line}: {match[1]}{FIRST_PHASE}"
        prototype = Prototype(name, _parameters(code, match.end(), where), line)
        first = prototypes.setdefault(name, prototype)
        if [p.type for p in first.parameters] != [p.type for p in prototype.parameters]:
            raise HeaderError(f"{where} has other parameters on line {first.line}")
    return prototypes


def _check_size(size: int, source: str) -> None:
    if size > MAX_HEADER_BYTES:
        raise HeaderError(f"{source}: the file may have at most {MAX_HEADER_BYTES} bytes")


def _parameters(code: str, start: int, where: str) -> tuple[Parameter, ...]:
    match = _PARAMETER_LIST.match(code, start)
    if not match:
        raise HeaderError(f"{where} has a parameter list that is not closed, or is not plain C")
    texts = match[1].split(",")
    if len(texts) > MAX_PARAMETERS + 2:
        raise HeaderError(f"{where} has more than {MAX_PARAMETERS} parameters")
    parameters = tuple(_parameter(text, where) for text in texts)
    if [parameter.type for parameter in parameters[-2:]] != ["uint64_t*", "aclOpExecutor**"]:
        raise HeaderError(
            f"{where} must end in 'uint64_t *workspaceSize, aclOpExecutor **executor'"
        )
    return parameters[:-2]


def _parameter(text: str, where: str) -> Parameter:
    tokens = _TOKEN.findall(text)
    kept = [token for token in tokens if token not in _QUALIFIERS]
    named = len(kept) > 1 and _is_word(kept[-1]) and kept[-1] not in _TYPE_WORDS
    name = kept.pop() if named else ""
    words = kept[: len(kept) - kept.count("*")]
    if not words or not all(map(_is_word, words)) or ":" in name:
        raise HeaderError(f"{where}: cannot read the parameter {' '.join(text.split())[:80]!r}")
    base = " ".join(words)
    pointee = tokens[: tokens.index("*")] if "*" in tokens else tokens
    return Parameter(name, _SYNONYMS.get(base, base) + "*" * kept.count("*"), "const" in pointee)


def _is_word(token: str) -> bool:
    return token.isascii() and token[0].isidentifier()
