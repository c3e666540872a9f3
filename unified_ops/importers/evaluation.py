"""Turn a parsed expression into a function of named values."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

from unified_ops.core.errors import UnifiedOpsError
from unified_ops.importers import expressions
from unified_ops.importers.expressions import Node, Unsupported
from unified_ops.importers.vocabulary import CONSTANTS, FUNCTIONS, METHODS, plain_name

# We do not check the types in a C++ expression, so its value can be anything.
Values = Mapping[str, Any]
Evaluator = Callable[[Values], Any]
_CASTS: dict[str, type] = {"int64_t": int, "double": float, "bool": bool}
# A name can be defined by other names. Without limits, they could nest forever, or double the work
# at each level.
_MAX_NESTED_NAMES = 6
_MAX_NODES = 10_000


def _divide(a: float, b: float) -> float:
    if isinstance(a, float) or isinstance(b, float):
        return a / b
    is_negative = type(a) is int and type(b) is int and (a < 0) != (b < 0)
    return -(-a // b) if is_negative else a // b  # C++ rounds towards zero.


_OPERATORS: dict[str, Callable[..., object]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "[]": operator.getitem,
    "unary!": operator.not_,
    "unary-": operator.neg,
    "unary*": lambda x: x,
    "%": lambda a, b: a - _divide(a, b) * b,
    "list": lambda *items: items,
}


class Scope:
    """Compiles expressions, and records in `used` which of `names` they refer to.

    `definitions` adds further names, each with the text of the expression that defines it.
    """

    def __init__(
        self,
        names: Collection[str],
        definitions: Mapping[str, str] | None = None,
    ) -> None:
        self._names = names
        self._definitions = definitions or {}
        self._expanding: list[str] = []
        self._nodes = 0
        self.used: set[str] = set()

    def compile(self, expression: str | Node) -> Evaluator:
        """The function that evaluates `expression`. Raises Unsupported if a part is unknown."""
        if isinstance(expression, Node):
            return self._compile(expression)
        node = expressions.parse(expression)
        try:
            evaluator = self._compile(node)
        except Unsupported as error:
            raise Unsupported(f"{error}, in '{expression[:200]}'") from None

        def citing(values: Values) -> object:
            """Add the expression to any error, because a helper's message names no argument."""
            try:
                return evaluator(values)
            except UnifiedOpsError as error:
                error.args = (f"{error}, in '{expression[:200]}'",)
                raise

        return citing

    def _compile(self, node: Node) -> Evaluator:
        self._nodes += 1
        if self._nodes > _MAX_NODES or len(self._expanding) > _MAX_NESTED_NAMES:
            raise Unsupported("the definitions in new_params nest too deeply")
        if node.kind == "value":
            return lambda _: node.value
        if node.kind == "name":
            return self._name(node.name)
        parts = [self._compile(operand) for operand in node.operands]
        if node.kind == "?":
            return lambda values: parts[1 if parts[0](values) else 2](values)
        if node.kind in ("&&", "||"):
            combine = all if node.kind == "&&" else any
            return lambda values: combine(part(values) for part in parts)
        function = self._function(node)
        return lambda values: function(*(part(values) for part in parts))

    def _name(self, name: str) -> Evaluator:
        if name in self._definitions and name not in self._expanding:
            self._expanding.append(name)
            evaluator = self.compile(self._definitions[name])
            self._expanding.pop()
            return evaluator
        if name in self._names:
            self.used.add(name)
            return operator.itemgetter(name)
        if plain_name(name) in CONSTANTS:
            return lambda _: CONSTANTS[plain_name(name)]
        raise Unsupported(f"'{name}' is not known")

    def _function(self, node: Node) -> Callable[..., object]:
        if node.kind in _OPERATORS:
            return _OPERATORS[node.kind]
        name, template = node.name, node.template
        function = (FUNCTIONS if node.kind == "call" else METHODS).get(plain_name(name))
        if plain_name(name) == "get" and template.isdigit():
            function = lambda items: items[int(template)]  # noqa: E731
        if plain_name(name) == "static_cast":
            function = _CASTS.get(template)
        if function is None or not _takes(function, len(node.operands)):
            raise Unsupported(f"'{name}' is C++ that cannot be evaluated")
        return function


def _takes(function: Callable[..., object], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:
        return count > 0  # A built-in with no signature.
    return True


def by_name(function: Evaluator, names: Mapping[str, str]) -> Callable[..., Any]:
    """Wrap `function` so that it has named parameters, like one written by hand.

    `names` maps each parameter's name to the name that `function` uses for that value.
    """

    def call(**given: object) -> object:
        return function({names[parameter]: value for parameter, value in given.items()})

    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return call
