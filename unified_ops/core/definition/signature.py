"""An op as its callers and its kernels see it: its arguments and its outputs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from unified_ops.core.errors import OpValueError
from unified_ops.core.schema import binding
from unified_ops.core.schema.binding import Values
from unified_ops.core.schema.model import PLACEMENTS, Schema, Type, python_name


class Output(NamedTuple):
    """A value that a call produces. `argument` is the index of the argument it writes, or None."""

    name: str
    type: Type
    argument: int | None
    differentiable: bool
    # True for a tensor that replaces a number result of the declared schema.
    holds_number: bool = False


class Signature:
    """A schema with its outputs. The paths that a kernel names are relative to `directory`."""

    def __init__(
        self,
        schema: Schema,
        nondifferentiable: Iterable[str],
        directory: Path,
        host: Iterable[str] = (),
    ) -> None:
        self.schema = schema
        self.name = schema.name
        self.directory = directory
        self.nondifferentiable = frozenset(nondifferentiable)
        kinds = [each.type for each in schema.arguments]
        self.tensor_arguments = tuple(i for i, kind in enumerate(kinds) if kind.is_tensor)
        self.mutated = tuple(i for i, kind in enumerate(kinds) if kind.mutated)
        self.generators = tuple(i for i, kind in enumerate(kinds) if kind.base == "Generator")
        self.placements = tuple(i for i, kind in enumerate(kinds) if kind.base in PLACEMENTS)
        # The tensor arguments that stay on the CPU, whatever the device of a call.
        self.host = self.tensors_named("host=", host)
        # The schema's returns, then the mutated arguments that it does not return.
        self.outputs = self._outputs()
        self.results = tuple(each for each in self.outputs if each.argument is None)
        self.argument_names = tuple(each.python_name for each in schema.arguments)
        self.output_names = tuple(python_name(each.name) for each in self.outputs)

    def tensors_named(self, option: str, names: Iterable[str]) -> tuple[int, ...]:
        """The indices of the tensor arguments called `names`.

        `option` is used in the error message.
        """
        tensors = {self.schema.arguments[index].name: index for index in self.tensor_arguments}
        wanted = set(names)
        if strays := sorted(wanted.difference(tensors)):
            raise OpValueError(
                f"{self.name}: {option} names {strays}, but the tensors are {list(tensors)}"
            )
        return tuple(index for name, index in tensors.items() if name in wanted)

    def _outputs(self) -> tuple[Output, ...]:
        mutated = {self.schema.arguments[index].type.alias: index for index in self.mutated}
        found = [
            (each.name, each.type, mutated[each.type.alias] if each.type.mutated else None)
            for each in self.schema.returns
        ]
        returned = {index for _, _, index in found}
        for index in self.mutated:
            if index not in returned:
                argument = self.schema.arguments[index]
                found.append((argument.name, argument.type, index))
        names = [name for name, _, _ in found]
        if strays := sorted(self.nondifferentiable.difference(names)):
            raise OpValueError(
                f"{self.name}: nondifferentiable names {strays}, but its results are {names}"
            )
        return tuple(
            Output(name, kind, index, kind.is_tensor and name not in self.nondifferentiable)
            for name, kind, index in found
        )

    @cached_property
    def value_names(self) -> tuple[str, ...]:
        """The names of the arguments and outputs. A name shared by two values is listed twice."""
        return self.argument_names + tuple(
            name
            for name, output in zip(self.output_names, self.outputs, strict=True)
            if output.argument is None or self.argument_names[output.argument] != name
        )

    def by_name(self, values: Values, outputs: Values = ()) -> dict[str, Any]:
        """A call's values under the names that an author's functions use."""
        named = dict(zip(self.output_names, outputs, strict=False))
        for name, argument, value in zip(
            self.argument_names, self.schema.arguments, values, strict=True
        ):
            is_attribute_list = isinstance(value, list) and not argument.type.is_tensor
            named[name] = tuple(value) if is_attribute_list else value
        return named

    def bind(self, args: Values, kwargs: Mapping[str, object]) -> tuple[Any, ...]:
        """Put a call's arguments in the schema's order, and fill in the defaults."""
        return binding.bind(self.schema, args, kwargs)

    def normalize(self, values: Values, symbols: tuple[type, ...] = ()) -> tuple[Any, ...]:
        """Check and convert each attribute in `values`. Instances of `symbols` are left alone."""
        pairs = zip(self.schema.arguments, values, strict=True)
        return tuple(binding.normalize(self.name, *pair, symbols) for pair in pairs)

    def map_tensors(self, values: Values, function: Callable[[Any], Any]) -> tuple[Any, ...]:
        """Apply `function` to every tensor in `values`, including those in lists."""
        return tuple(
            binding.map_items(value, function) if index in self.tensor_arguments else value
            for index, value in enumerate(values)
        )

    @cached_property
    def python_signature(self) -> inspect.Signature:
        parameter = inspect.Parameter
        return inspect.Signature(
            [
                parameter(
                    each.python_name,
                    parameter.KEYWORD_ONLY
                    if each.keyword_only
                    else parameter.POSITIONAL_OR_KEYWORD,
                    default=each.default if each.has_default else parameter.empty,
                )
                for each in self.schema.arguments
            ]
        )
