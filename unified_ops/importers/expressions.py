"""Parse the C++ expressions in OpPlugin's YAML into a tree. Nothing is run as code."""

from __future__ import annotations

import re
from typing import NamedTuple

MAX_LENGTH = 4096
_MAX_DEPTH = 40
_TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:\d+\.\d*|\.\d+|\d+)(?:[eE][-+]?\d+)?)(?P<suffix>[uUlLfF]*)
            |(?P<name>(?:::)?[A-Za-z_]\w*(?:::[A-Za-z_]\w*)*)
            |(?P<string>"[^"\\]*")
            |(?P<mark>->|&&|\|\||[=!<>]=|\S))""",
    re.VERBOSE | re.ASCII,
)
_OLD_CAST = re.compile(r"\(int64_t\)(?=-?\d)")
_LEVELS = (("||",), ("&&",), ("==", "!="), ("<", "<=", ">", ">="), ("+", "-"), ("*", "/", "%"))
_TEMPLATES = ("SmallVector", "ArrayRef", "vector", "array", "get", "static_cast", "const_cast")


class Unsupported(Exception):
    """The text uses C++ that we cannot evaluate. The message says which part."""


class Node(NamedTuple):
    """A node of the tree.

    `kind` is "value", "name", "list", "call", "method", or an operator. The conditional operator is
    "?", and has three operands. Names, calls and methods have a `name`. `template` is the text in a
    call's angle brackets.
    """

    kind: str
    name: str = ""
    operands: tuple[Node, ...] = ()
    template: str = ""
    value: int | float | str | None = None


def parse(text: str) -> Node:
    if len(text) > MAX_LENGTH:
        raise Unsupported(f"an expression may have at most {MAX_LENGTH} characters")
    try:
        parser = _Parser(_OLD_CAST.sub("", text))
        node = parser.expression()
        parser.require("")
    except Unsupported as error:
        raise Unsupported(f"{error}, in '{text[:200]}'") from None
    return node


def parse_list(text: str) -> tuple[Node, ...]:
    """Parse a comma-separated list of expressions."""
    node = parse(f"{{{text}}}")
    if node.kind != "list":
        raise Unsupported(f"'{text}' is not a list")
    return node.operands


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = [*_TOKEN.finditer(text.rstrip())][::-1]
        self._depth = 0

    @property
    def _next(self) -> str:
        return self._tokens[-1][0].strip() if self._tokens else ""

    def accept(self, text: str) -> bool:
        found = self._next == text
        if found and self._tokens:
            self._tokens.pop()
        return found

    def require(self, text: str) -> None:
        if not self.accept(text):
            raise Unsupported(
                f"'{self._next}' was not expected" if self._next else "the expression ends early"
            )

    def _node(self, kind: str, *operands: Node, name: str = "", template: str = "") -> Node:
        node = Node(kind, name, operands, template)
        if _height(node) > _MAX_DEPTH:
            raise Unsupported("the expression nests too deeply")
        return node

    def expression(self) -> Node:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise Unsupported("the expression nests too deeply")
        node = self._binary(0)
        if self.accept("?"):
            first = self.expression()
            self.require(":")
            node = self._node("?", node, first, self.expression())
        self._depth -= 1
        return node

    def _binary(self, level: int) -> Node:
        if level == len(_LEVELS):
            return self._unary()
        node = self._binary(level + 1)
        while (mark := self._next) in _LEVELS[level]:
            self._tokens.pop()
            node = self._node(mark, node, self._binary(level + 1))
        return node

    def _unary(self) -> Node:
        marks = []
        while self._next in ("!", "-", "*"):
            marks.append(self._tokens.pop()["mark"])
        node = self._postfix(self._primary())
        for mark in reversed(marks):
            node = self._node(f"unary{mark}", node)
        return node

    def _postfix(self, node: Node) -> Node:
        while True:
            if self.accept("["):
                node = self._node("[]", node, self.expression())
                self.require("]")
            elif self.accept(".") or self.accept("->"):
                method = self._name()
                self._template()
                self.require("(")
                node = self._node("method", node, *self._items(")"), name=method)
            else:
                return node

    def _primary(self) -> Node:
        if self.accept("("):
            node = self.expression()
            self.require(")")
            return node
        if self.accept("{"):
            return self._node("list", *self._items("}"))
        if self._tokens and (digits := self._tokens[-1]["number"]):
            self._tokens.pop()
            return Node("value", value=int(digits[:40]) if digits.isdigit() else float(digits))
        if self._tokens and self._tokens[-1]["string"]:
            return Node("value", value=self._tokens.pop()["string"][1:-1])
        name = self._name()
        template = self._template() if name.rpartition("::")[2] in _TEMPLATES else ""
        if self.accept("{"):
            operands = [self._node("list", *self._items("}"))]
        elif self.accept("("):
            operands = self._items(")")
        else:
            return Node("name", name)
        return self._node("call", *operands, name=name, template=template)

    def _name(self) -> str:
        if not (self._tokens and self._tokens[-1]["name"]):
            self.require("a name")
        return self._tokens.pop()["name"]

    def _template(self) -> str:
        words = []
        if self.accept("<"):
            while self._tokens and self._next != ">":
                words.append(self._tokens.pop()[0].strip())
            self.require(">")
        return "".join(words)

    def _items(self, close: str) -> list[Node]:
        items: list[Node] = []
        while not self.accept(close):
            if items:
                self.require(",")
            items.append(self.expression())
        return items


def _height(node: Node) -> int:
    return 1 + max(map(_height, node.operands), default=0)
