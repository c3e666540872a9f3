"""A parsed schema. `str()` of any part gives that part in the schema language."""

from __future__ import annotations

import keyword
from dataclasses import dataclass, field
from typing import Any

NUMBERS = ("int", "SymInt", "float", "bool")
# Arguments of these types say where and how results are allocated. A kernel does not get them.
PLACEMENTS = ("Device", "Layout", "MemoryFormat")
# The only value, besides None, that is supported for each of these types.
USUAL = {"Layout": "strided", "MemoryFormat": "contiguous_format"}


@dataclass(frozen=True)
class Type:
    """The type of an argument or a result."""

    base: str
    is_list: bool = False
    length: int | None = None
    optional: bool = False
    optional_items: bool = False
    mutated: bool = False
    alias: str | None = None

    @property
    def is_tensor(self) -> bool:
        return self.base == "Tensor"

    @property
    def may_be_a_tensor(self) -> bool:
        """Whether a caller may pass a tensor that holds the number or numbers."""
        return self.base == "SymInt" or (self.base == "float" and not self.is_list)

    def __str__(self) -> str:
        text = self.base
        if self.mutated:
            text += f"({self.alias}!)" if self.alias else "!"
        if self.is_list:
            text += f"{'?' * self.optional_items}[{self.length or ''}]"
        return text + "?" * self.optional


def python_name(name: str) -> str:
    """`name`, with an underscore after it if it is a Python keyword."""
    return f"{name}_" if keyword.iskeyword(name) else name


@dataclass(frozen=True)
class Argument:
    """One argument. The default of a list is a tuple."""

    name: str
    type: Type
    default: Any = None
    default_text: str | None = field(default=None, repr=False)
    keyword_only: bool = False

    @property
    def has_default(self) -> bool:
        return self.default_text is not None

    @property
    def python_name(self) -> str:
        return python_name(self.name)

    def __str__(self) -> str:
        return f"{self.type} {self.name}" + (f"={self.default_text}" if self.has_default else "")


@dataclass(frozen=True)
class Return:
    """One result. If the schema does not name it, it is called `out`, or `out0`, `out1`, etc."""

    name: str
    type: Type
    named: bool = True

    def __str__(self) -> str:
        return f"{self.type} {self.name}" if self.named else str(self.type)


@dataclass(frozen=True)
class Schema:
    """An op's name, arguments and results."""

    namespace: str | None
    base_name: str
    overload: str
    arguments: tuple[Argument, ...]
    returns: tuple[Return, ...]

    @property
    def name(self) -> str:
        """The whole name, such as `abs` or `acme::pad.circular`."""
        prefix = f"{self.namespace}::" if self.namespace else ""
        return prefix + self.base_name + (f".{self.overload}" if self.overload else "")

    @property
    def signature(self) -> str:
        """The text of the schema after the op's name."""
        parts = [str(each) for each in self.arguments if not each.keyword_only]
        if keywords := [str(each) for each in self.arguments if each.keyword_only]:
            parts += ["*", *keywords]
        returns = ", ".join(map(str, self.returns))
        return f"({', '.join(parts)}) -> " + (returns if len(self.returns) == 1 else f"({returns})")

    def __str__(self) -> str:
        return self.name + self.signature
