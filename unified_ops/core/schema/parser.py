"""Parse PyTorch's schema language, and point at whatever in it is not supported."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, NoReturn, TypeVar

from unified_ops.core.dtypes import DTYPES
from unified_ops.core.errors import SchemaError, describe
from unified_ops.core.limits import MAX_ARGUMENTS, MAX_INT64, MAX_SCHEMA_LENGTH
from unified_ops.core.schema.model import NUMBERS, PLACEMENTS, USUAL, Argument, Return, Schema, Type

T = TypeVar("T")
Constant = int | float | str

_TOKEN = re.compile(
    r"""\s*(?:(?P<name>[A-Za-z_]\w*)
            |(?P<number>-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|-inf\b)
            |(?P<string>"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')
            |(?P<mark>::|->|\S))""",
    re.VERBOSE | re.ASCII,
)
_NEVER_LISTS = ("Generator", *PLACEMENTS)
_BASES = ("Tensor", *NUMBERS, "str", "Scalar", "ScalarType", *_NEVER_LISTS)
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", '"': '"', "'": "'"}
_NAMED_NUMBERS = {"Mean": 1, "inf": math.inf}
_DTYPE_ALIASES = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "long": "int64",
    "int": "int32",
    "short": "int16",
}


class UnsupportedSchema(SchemaError):
    """The schema is well formed, but uses a feature that is not supported."""


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


def parse_schema(text: str) -> Schema:
    """Parse an op's schema.

    Args:
        text: The schema, in PyTorch's schema language.

    Returns:
        An object with `name`, `arguments` and `returns`. Each argument has `name`, `type` and
        `default`. Each return has `name` and `type`.

    Raises:
        SchemaError: If the text is malformed, or uses a type that is not supported.

    Example:
        >>> schema = uo.parse_schema("acme::softplus(Tensor x, float beta=1.0) -> Tensor")
        >>> schema.name, [argument.name for argument in schema.arguments]
        ('acme::softplus', ['x', 'beta'])
    """
    if not isinstance(text, str):
        raise SchemaError(f"a schema is a string, got {describe(text)}")
    if len(text) > MAX_SCHEMA_LENGTH:
        raise SchemaError(
            f"the schema {text[:40]!r}... has {len(text)} characters; "
            f"the limit is {MAX_SCHEMA_LENGTH}"
        )
    return _Parser(text).schema()


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = [
            _Token(kind, match[kind], match.start(kind))
            for match in _TOKEN.finditer(text.rstrip())
            if (kind := match.lastgroup)
        ]
        self.tokens.append(_Token("end", "", len(text.rstrip())))
        self.position = 0
        self.arguments: list[Argument] = []
        self.returns: list[Return] = []
        self.keyword_only = False

    @property
    def next(self) -> _Token:
        return self.tokens[self.position]

    def fail(
        self, problem: str, token: _Token | None = None, kind: type[SchemaError] = SchemaError
    ) -> NoReturn:
        start = (token or self.next).start
        line = re.sub(r"\s", " ", self.text)
        raise kind(f"{problem}, at column {start + 1}:\n  {line}\n  {' ' * start}^")

    def unsupported(self, problem: str, token: _Token | None = None) -> NoReturn:
        self.fail(problem, token, UnsupportedSchema)

    def expected(self, what: str) -> NoReturn:
        found = repr(self.next.text) if self.next.text else "the end"
        self.fail(f"expected {what}, found {found}")

    def accept(self, text: str) -> bool:
        found = self.next.text == text
        self.position += found
        return found

    def take(self, kind: str, what: str) -> str:
        if self.next.kind != kind:
            self.expected(what)
        self.position += 1
        return self.tokens[self.position - 1].text

    def require(self, text: str) -> None:
        if not self.accept(text):
            self.expected(repr(text))

    def until(self, close: str, item: Callable[[], T]) -> list[T]:
        """Parse a comma-separated list of items, up to and including the token `close`."""
        items: list[T] = []
        while not self.accept(close):
            if items and not self.accept(","):
                self.expected(f"',' or {close!r}")
            items.append(item())
        return items

    def schema(self) -> Schema:
        namespace, name = None, self.take("name", "the op's name")
        if self.accept("::"):
            namespace, name = name, self.take("name", "the op's name")
        overload = self.take("name", "the overload's name") if self.accept(".") else ""
        self.require("(")
        self.until(")", self.argument)
        self.require("->")
        if self.accept("("):
            self.until(")", self.result)
        else:
            self.result()
        self.take("end", "the end of the schema")
        return Schema(namespace, name, overload, tuple(self.arguments), self.named_returns())

    def argument(self) -> None:
        first = self.next
        if not self.keyword_only and self.accept("*"):
            self.keyword_only = True
            self.require(",")
            first = self.next
        kind = self.type()
        at_name = self.next
        argument = Argument(self.take("name", "a name"), kind, keyword_only=self.keyword_only)
        if self.accept("="):
            default, text = self.default(kind)
            argument = replace(argument, default=default, default_text=text)
        elif not self.keyword_only and any(each.has_default for each in self.arguments):
            self.fail(f"'{argument.name}' has no default, but follows an argument with one", first)
        if any(each.python_name == argument.python_name for each in self.arguments):
            self.fail(f"two arguments are named '{argument.name}'", at_name)
        if kind.alias and any(each.type.alias == kind.alias for each in self.arguments):
            self.unsupported(
                f"two arguments in the alias set '{kind.alias}' are not supported", first
            )
        if len(self.arguments) == MAX_ARGUMENTS:
            self.fail(f"an op may have at most {MAX_ARGUMENTS} arguments", first)
        self.arguments.append(argument)

    def result(self) -> None:
        first = self.next
        kind = self.type()
        is_tensor = kind.is_tensor and not (kind.is_list and (kind.optional or kind.optional_items))
        if not is_tensor and str(kind) not in NUMBERS:
            self.unsupported(
                f"a result is Tensor, Tensor?, Tensor[] or one number; {kind} is not supported",
                first,
            )
        if kind.mutated:
            if not kind.alias or all(each.type != kind for each in self.arguments):
                self.fail(f"the result {kind} must repeat the type of an argument (a!)", first)
            if any(each.type == kind for each in self.returns):
                self.fail(f"the argument {kind} is returned twice", first)
        name = self.next.text if self.next.kind == "name" else ""
        if name and any(each.name == name for each in self.returns):
            self.fail(f"two results are named '{name}'")
        if len(self.returns) == MAX_ARGUMENTS:
            self.fail(f"an op may have at most {MAX_ARGUMENTS} results", first)
        self.position += bool(name)
        self.returns.append(Return(name, kind, named=bool(name)))

    def named_returns(self) -> tuple[Return, ...]:
        returns = tuple(
            replace(each, name=each.name or ("out" if len(self.returns) == 1 else f"out{index}"))
            for index, each in enumerate(self.returns)
        )
        if len({each.name for each in returns}) < len(returns):
            self.fail("a result's name clashes with the default name of an unnamed result")
        return returns

    def type(self) -> Type:
        first = self.next
        base = self.take("name", "a type")
        if base not in _BASES:
            self.unsupported(f"the type {base} is not supported (use {', '.join(_BASES)})", first)
        mutated, alias = self.mutation()
        if mutated and base != "Tensor":
            self.fail(f"only a Tensor can be mutated, not {base}", first)
        kind = Type(base, optional=self.accept("?"), mutated=mutated, alias=alias)
        if not self.accept("["):
            return kind
        if base in _NEVER_LISTS:
            self.unsupported(f"a list of {base} is not supported", first)
        if kind.optional and base != "Tensor":
            self.unsupported(f"a list of optional items ({base}?[]) is not supported", first)
        length = None
        if self.next.kind == "number":
            if not re.fullmatch(r"[1-9]\d{0,2}", self.next.text):
                self.expected("a length from 1 to 999")
            length = int(self.take("number", "a length"))
        self.require("]")
        optional = self.accept("?")
        if self.next.text == "[":
            self.unsupported("a list of lists is not supported")
        return Type(base, True, length, optional, kind.optional, mutated, alias)

    def mutation(self) -> tuple[bool, str | None]:
        first = self.next
        if not self.accept("("):
            return self.accept("!"), None
        alias = self.take("name", "the name of an alias set")
        if not self.accept("!"):
            self.unsupported(
                f"a view, Tensor({alias}), is not supported; only Tensor({alias}!) is", first
            )
        self.require(")")
        return True, alias

    def default(self, kind: Type) -> tuple[Constant | tuple[Constant, ...] | None, str]:
        """Parse a default. Return its value and its text."""
        if kind.optional and self.accept("None"):
            return None, "None"
        if kind.is_list and self.accept("["):
            items = self.until("]", lambda: self.literal(kind))
            return tuple(value for value, _ in items), f"[{', '.join(text for _, text in items)}]"
        if kind.is_list and not kind.length:
            self.expected(f"a default for {kind}")
        value, text = self.literal(kind)
        return ((value,) * kind.length if kind.length else value), text

    def literal(self, kind: Type) -> tuple[Constant, str]:
        value = _literal(kind.base, self.next)
        if value is None:
            self.expected(f"a default for {kind}")
        return value, self.take(self.next.kind, "a default")


def _literal(base: str, token: _Token) -> Constant | None:
    """What `token` means as a value of the type `base`, or None if it is not one."""
    if base == "str":
        return _unquote(token.text) if token.kind == "string" else None
    if base in USUAL:
        return token.text if token.text == USUAL[base] else None
    if base == "ScalarType":
        return DTYPES.get(_DTYPE_ALIASES.get(token.text, token.text))
    if token.text in ("True", "False"):
        return token.text == "True" if base in ("bool", "Scalar") else None
    number = _number(token)
    if base == "float" and number is not None:
        return float(number)
    whole = base in ("int", "SymInt") and isinstance(number, int)
    return number if whole or base == "Scalar" else None


def _number(token: _Token) -> int | float | None:
    if token.kind != "number":
        return _NAMED_NUMBERS.get(token.text)
    if re.fullmatch(r"-?\d{1,19}", token.text) and -MAX_INT64 - 1 <= int(token.text) <= MAX_INT64:
        return int(token.text)
    return float(token.text)


def _unquote(text: str) -> str:
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[0]), text[1:-1])
