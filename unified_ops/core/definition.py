"""All that is known about one op, in the form that adapters, kernels and tools read."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from unified_ops.core import arguments, inference, splits
from unified_ops.core.callback import Callback
from unified_ops.core.dtypes import DType
from unified_ops.core.errors import OpTypeError, OpValueError, describe
from unified_ops.core.kernel import Kernel
from unified_ops.core.schema import Schema, Type, python_name

if TYPE_CHECKING:
    from unified_ops.core.samples import Case


class Output(NamedTuple):
    """A value that a call produces. `argument` is the index of the one that it overwrites."""

    name: str
    type: Type
    argument: int | None
    differentiable: bool


class Definition:
    """An op's schema, inference, maths, gradient, samples and kernels."""

    def __init__(
        self,
        schema: Schema,
        infer: Callable[..., Any],
        *,
        nondifferentiable: Iterable[str] = (),
        elementwise: bool = False,
        private: bool = False,
    ) -> None:
        self.schema = schema
        self.name = schema.name
        self.private = private
        self.elementwise = elementwise
        self.nondifferentiable = frozenset(nondifferentiable)
        kinds = [each.type for each in schema.arguments]
        self.tensor_arguments = tuple(i for i, kind in enumerate(kinds) if kind.is_tensor)
        self.mutated = tuple(i for i, kind in enumerate(kinds) if kind.mutated)
        # The schema's returns, then the mutated arguments that it does not return.
        self.outputs = self._outputs()
        self.results = tuple(each for each in self.outputs if each.argument is None)
        self.argument_names = tuple(each.python_name for each in schema.arguments)
        self.output_names = tuple(python_name(each.name) for each in self.outputs)

        self.inference = Callback(infer, f"{self.name}: inference", self.argument_names)
        self.doc = inspect.getdoc(infer) or ""
        self.directory = _directory_of(infer)
        self.reference: Callback | None = None
        self.backward: Callback | None = None
        self.independent: Callback | None = None
        self.samples: Callable[..., Iterable[Case]] | None = None
        self.sample_dtypes: tuple[DType, ...] | None = None
        self.kernels: dict[str, list[Kernel]] = {}
        self.package: str | None = None
        # Set once a framework has the op, after which its maths can no longer change.
        self.installed = False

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
        if not names:
            raise OpValueError(f"{self.name}: has no result and mutates nothing")
        if strays := sorted(self.nondifferentiable.difference(names)):
            raise OpValueError(
                f"{self.name}: nondifferentiable names {strays}, but its results are {names}"
            )
        return tuple(Output(*each, each[0] not in self.nondifferentiable) for each in found)

    @cached_property
    def value_names(self) -> tuple[str, ...]:
        """The names of arguments and outputs. One that stands for two values comes twice."""
        return self.argument_names + tuple(
            name
            for name, output in zip(self.output_names, self.outputs, strict=True)
            if output.argument is None or self.argument_names[output.argument] != name
        )

    def by_name(self, values: Sequence[Any], outputs: Sequence[Any] = ()) -> dict[str, Any]:
        """A call's values under the names that an author's functions use."""
        named = dict(zip(self.output_names, outputs, strict=False))
        for name, argument, value in zip(
            self.argument_names, self.schema.arguments, values, strict=True
        ):
            is_attribute_list = isinstance(value, list) and not argument.type.is_tensor
            named[name] = tuple(value) if is_attribute_list else value
        return named

    def add_kernels(self, backend: str, kernels: Kernel | Sequence[Kernel] | None) -> None:
        """Offer calls on `backend` to these kernels, after those that it already has."""
        for kernel in arguments.tensors_in(kernels):
            if not isinstance(kernel, Kernel):
                raise OpTypeError(
                    f"{self.name}: {backend}= takes kernels such as uo.Cpp(...) or uo.Aclnn(...), "
                    f"got {describe(kernel)}"
                )
            kernel.condition(self)
            kernel.attach(self)
            self.kernels.setdefault(backend, []).append(kernel)

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        """A call's values in the schema's order, defaults included."""
        return arguments.bind(self.schema, args, kwargs)

    def normalize(self, values: Sequence[Any], symbols: tuple[type, ...] = ()) -> tuple[Any, ...]:
        """`values` with each attribute checked. Instances of `symbols` pass as they are."""
        pairs = zip(self.schema.arguments, values, strict=True)
        return tuple(arguments.normalize(self.name, *pair, symbols) for pair in pairs)

    def map_tensors(self, values: Sequence[Any], function: Callable[[Any], Any]) -> tuple[Any, ...]:
        """`values` with `function` applied to every tensor, those in lists included."""
        return tuple(
            arguments.map_tensors(value, function) if index in self.tensor_arguments else value
            for index, value in enumerate(values)
        )

    def infer(
        self, values: Sequence[Any], assume: Callable[[Any], bool] | None = None
    ) -> tuple[Any, ...]:
        """One spec, list of specs or None for each output. `values` holds specs for tensors.

        `assume` decides a `uo.check` whose condition is a framework's symbolic truth value.
        """
        return inference.infer(self, values, assume)

    def splits(self, values: Sequence[Any]) -> list[splits.Split]:
        """The ways to cut this call into independent parts. `values` holds specs for tensors."""
        return splits.splits(self, values)

    def cases(
        self, dtype: str, sizes: Mapping[str, int] | None = None, seed: int = 0
    ) -> list[Case]:
        """The op's samples for one dtype, with any of their named sizes replaced."""
        from unified_ops.core.samples import Sampler

        return list(Sampler(dtype, sizes or {}, seed).cases(self))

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

    def __repr__(self) -> str:
        return f"<definition of {self.schema}>"


def _directory_of(function: Callable[..., Any]) -> Path:
    """The folder of the file that defines `function`; the working one for a prompt or notebook."""
    file = getattr(inspect.unwrap(function), "__globals__", {}).get("__file__")
    return Path(file).resolve().parent if file else Path.cwd()
