"""Reverse-mode differentiation of any function written in `xp`, itself written in `xp`.

Paddle crashes when a backward asks its autograd for a gradient, and lacks many higher orders. A
tape needs neither, and a tape over a tape gives the next order.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from unified_ops.core import gradient, namespace, registry
from unified_ops.core.arguments import map_tensors, tensors_in
from unified_ops.core.definition import Definition
from unified_ops.core.derivatives import OPERATORS, RULES
from unified_ops.core.reference import run_reference
from unified_ops.core.spec import TensorSpec

# Takes an `xp` and some arrays, and gives some arrays.
Function = Callable[[Any, Sequence[Any]], Sequence[Any]]
_FUNCTIONS = frozenset(namespace.function_names()) - {"finfo", "iinfo", "isdtype"}


def pulled_back(function: Function, count: int) -> Function:
    """The gradient of a function of `count` arrays.

    It takes those arrays, then a cotangent for each output, and gives a gradient for each array.
    """

    def pull_back(xp: Any, arrays: Sequence[Any]) -> list[Any]:
        tape = Tape(xp)
        inputs = [Traced(tape, x, active=tape.is_floating(x)) for x in arrays[:count]]
        for output, cotangent in zip(function(tape, inputs), arrays[count:], strict=True):
            output.receive(cotangent)
        for step in reversed(tape.steps):
            step()
        return [xp.zeros_like(x.value) if x.cotangent is None else x.cotangent for x in inputs]

    return pull_back


class Traced:
    """An array on a tape. It is `active` if it depends on an input that has a gradient."""

    __array_ufunc__ = None

    def __init__(self, tape: Tape, value: Any, *, active: bool) -> None:
        self.tape, self.value, self.active = tape, value, active
        self.shape, self.dtype, self.ndim = tuple(value.shape), value.dtype, len(value.shape)
        self.cotangent: Any = None

    def receive(self, share: Any) -> None:
        if self.active:
            xp = self.tape.inner
            share = xp.astype(gradient.sum_to_shape(xp, share, self.shape), self.dtype)
            self.cotangent = share if self.cotangent is None else self.cotangent + share

    def __getitem__(self, index: Any) -> Any:
        return self.tape.apply("getitem", operator.getitem, (self, index), {})

    def __bool__(self) -> bool:
        return bool(self.value)


def _add_operator(name: str, rule: str) -> None:
    function = getattr(operator, f"__{name}__")
    for prefix, order in (("", 1), ("r", -1)):

        def method(*operands: Any, order: int = order) -> Any:
            return operands[0].tape.apply(rule, function, operands[::order], {})

        setattr(Traced, f"__{prefix}{name}__", method)


for _name, _rule in OPERATORS.items():
    _add_operator(_name, _rule)


class Tape:
    """An `xp` that computes in another, and records how to send cotangents back."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner
        self.steps: list[Callable[[], None]] = []
        self.ops = _Operators(self, "")

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.inner, name)
        if name in _FUNCTIONS:
            return lambda *args, **kwargs: self.apply(name, found, args, kwargs)
        if name in ("finfo", "iinfo"):
            return lambda kind: found(_untraced(kind))
        return found

    def is_floating(self, array: Any) -> bool:
        return self.inner.isdtype(array.dtype, "real floating")

    def apply(
        self, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Traced:
        if name == "clip":  # Its bounds are the only arrays that may be passed by keyword.
            args, kwargs = (*args, *(kwargs.get(k) for k in ("min", "max")[len(args) - 1 :])), {}
        plain = [_untraced(each) for each in args]
        value = function(*plain, **kwargs)
        sources = [
            (position, item, each)
            for position, given in enumerate(args[: len(RULES.get(name, ()))])
            for item, each in enumerate(tensors_in(given))
            if isinstance(each, Traced) and each.active and RULES[name][position]
        ]
        result = Traced(self, value, active=bool(sources) and self.is_floating(value))

        def step() -> None:
            for position, item, source in sources if result.cotangent is not None else ():
                share = RULES[name][position](self.inner, result.cotangent, value, *plain, **kwargs)
                source.receive(share[item] if isinstance(share, list) else share)

        if result.active:
            self.steps.append(step)
        return result


def _untraced(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_untraced, value))
    return value.value if isinstance(value, Traced) else value


class _Operators:
    """`xp.ops` on a tape, or a name under it. An op is differentiated through its reference."""

    def __init__(self, tape: Tape, name: str) -> None:
        self.__tape, self.__name = tape, name

    def __getattr__(self, name: str) -> _Operators:
        known = any(each.name.partition(".")[0] == self.__name for each in registry.definitions())
        prefix = self.__name and self.__name + ("." if known else "::")
        return _Operators(self.__tape, prefix + name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        op = registry.get(self.__name)
        outputs = reference_on(self.__tape, op, op.normalize(op.bind(args, kwargs)))
        count = len(op.schema.returns)
        return outputs[0] if count == 1 else tuple(outputs[:count])


def reference_on(xp: Any, op: Definition, values: Sequence[Any]) -> list[Any]:
    """The op's outputs by its reference, in an `xp` that may be a tape."""
    if op.reference is None:
        raise gradient.missing_higher_order(op) if op.backward else gradient.missing_gradient(op)
    names = {
        getattr(xp, name, None): name for name in (*namespace.DTYPES, "complex64", "complex128")
    }
    specs = op.map_tensors(values, lambda x: TensorSpec(x.shape, names[x.dtype]))
    outputs = run_reference(op, xp, values, op.infer(specs))
    pairs = zip(op.outputs, outputs, strict=True)
    return [y if each.differentiable else map_tensors(y, _constant) for each, y in pairs]


def _constant(array: Any) -> Any:
    if not isinstance(array, Traced):
        return array
    return Traced(array.tape, _constant(array.value), active=False)
