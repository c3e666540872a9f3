"""Make the plain form of an op that is random, returns numbers, or takes or returns no tensor.

The schema changes as follows:

- A Generator becomes a host tensor that holds the seed and the offset drawn for the call.
- A Device becomes a small tensor on that device. If the op has no Device and no tensor on a device,
  such an argument is appended.
- A Layout or a MemoryFormat is always None.
- A number result becomes a 0-d tensor, or None if inference knows the number.
- If no output is a tensor, a token tensor is appended, so that a graph can order the call.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from unified_ops.core.definition.callback import Callback
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.inference import one_for_each
from unified_ops.core.errors import OpValueError
from unified_ops.core.lowering.variant import Variant
from unified_ops.core.schema.binding import Values
from unified_ops.core.schema.model import USUAL, Argument, Return, Type
from unified_ops.core.shapes.spec import TensorSpec
from unified_ops.core.xp.random import Generator
from unified_ops.core.xp.reference import differs

DRAW = TensorSpec((2,), "int64")
_TOKEN = TensorSpec((1,), "int32")
_DTYPES = {"int": "int64", "SymInt": "int64", "float": "float64", "bool": "bool"}
_MAYBE_TENSOR = Type("Tensor", optional=True)


def plain(op: Definition) -> Definition:
    """The plain form of `op`. An op that is already plain is returned as it is."""
    return op if op.is_plain else _plain(op)


class Plain(Variant):
    def __init__(self, op: Definition) -> None:
        arguments = [_argument(each) for each in op.schema.arguments]
        self.devices = [i for i in op.placements if op.schema.arguments[i].type.base == "Device"]
        if not self.devices and set(op.tensor_arguments) == set(op.host):
            self.devices = [len(arguments)]
            arguments.append(Argument("_device", _MAYBE_TENSOR, None, "None"))
        returns = [
            y if y.type.is_tensor else replace(y, type=_MAYBE_TENSOR) for y in op.schema.returns
        ]
        self.has_token = not any(each.type.is_tensor for each in op.outputs)
        if self.has_token:
            returns.append(Return("_token", Type("Tensor")))
        super().__init__(op, _positional(arguments), returns, op.generators)
        if op.reference:
            self.reference = Callback.taking(op.reference.parameters, self._reference)
        if op.backward:
            self.backward = Callback.taking(op.backward.parameters, self._backward)
        # These calls cannot be split: each part of a random call would draw the same numbers, and
        # number results cannot be concatenated.
        is_whole = op.generators or self.has_token or any(y.holds_number for y in self.outputs)
        self.elementwise = op.elementwise and not is_whole
        self.independent = None if is_whole else op.independent

    def base_values(self, values: Sequence[Any]) -> list[Any]:
        pairs = zip(self.base.schema.arguments, values, strict=False)
        return [_setting(each, value) for each, value in pairs]

    def infer(self, values: Values, assume: Callable[[Any], bool] | None = None) -> tuple[Any, ...]:
        for index in self.base.generators:
            given = values[index]
            if given is not None and (given.dtype != DRAW.dtype or differs(given.shape, DRAW)):
                name = self.schema.arguments[index].name
                raise OpValueError(
                    f"{self.name}: '{name}' must hold a seed and an offset as {DRAW}, got {given}"
                )
        return self.from_declared(self.base.infer(self.base_values(values), assume))

    def from_declared(self, outputs: Values) -> tuple[Any, ...]:
        """The specs of this op's outputs, from what the declared op's inference gave."""
        found = list(outputs)
        for index, output in enumerate(self.base.outputs):
            if not output.type.is_tensor:
                is_known = found[index] is not None
                found[index] = None if is_known else TensorSpec((), _DTYPES[output.type.base])
        return (*found, _TOKEN) if self.has_token else tuple(found)

    def _reference(self, xp: Any, /, **named: Any) -> tuple[Any, ...]:
        op = self.base
        assert op.reference is not None
        outputs = one_for_each(
            op.reference(self._as_declared(named), xp), op.outputs, "the reference"
        )
        if self.has_token:
            outputs.append(xp.zeros(_TOKEN.shape, dtype=xp.int32))
        return tuple(outputs)

    def _backward(self, xp: Any, /, **named: Any) -> tuple[Any, ...]:
        for name, output in zip(self.output_names, self.outputs, strict=True):
            if output.holds_number and name in named and named[name] is None:
                raise OpValueError(
                    f"the backward asks for '{name}', but that number comes from inference and "
                    "is not saved. Compute it from the shapes"
                )
        return self.base_backward(xp, self._as_declared(named))

    def _as_declared(self, named: Mapping[str, Any]) -> dict[str, Any]:
        found = dict(named)
        for each in self.base.schema.arguments:
            if (name := each.python_name) in found:
                is_drawn = each.type.base == "Generator"
                found[name] = (
                    Generator(found[name], self.name) if is_drawn else _setting(each, found[name])
                )
        return found


_plain = functools.cache(Plain)


def _setting(argument: Argument, value: Any) -> Any:
    """Convert an argument of the plain op to the value that the author's functions get."""
    return (
        None
        if argument.type.base in ("Generator", "Device")
        else USUAL.get(argument.type.base, value)
    )


def _argument(argument: Argument) -> Argument:
    base = argument.type.base
    if base not in ("Generator", "Device", *USUAL):
        return argument
    kind = Type("bool", optional=True) if base in USUAL else _MAYBE_TENSOR
    return replace(argument, type=kind, default=None, default_text="None")


def _positional(arguments: Sequence[Argument]) -> list[Argument]:
    """Make every argument positional, because torch does not allow keyword-only tensors.

    Only the arguments after the last required one can then keep their defaults.
    """
    last = max((i for i, each in enumerate(arguments) if not each.has_default), default=-1)
    return [
        replace(each, keyword_only=False, default_text=each.default_text if i > last else None)
        for i, each in enumerate(arguments)
    ]
