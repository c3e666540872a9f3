"""All that is known about one op, in the form that adapters, kernels and tools read."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from unified_ops.core.definition import inference
from unified_ops.core.definition.autocast import Autocast, precisions
from unified_ops.core.definition.callback import Callback
from unified_ops.core.definition.kernel import Kernel
from unified_ops.core.definition.signature import Signature
from unified_ops.core.dtypes import DType
from unified_ops.core.errors import OpTypeError, OpValueError, describe
from unified_ops.core.schema import binding
from unified_ops.core.schema.binding import Values
from unified_ops.core.schema.model import Schema


class Definition(Signature):
    """An op as `Adapter.install` gets it.

    In its methods, `values` has a call's arguments in the schema's order.

    Attributes:
        name: The op's whole name.
        schema: The parsed schema.
        doc: The op's docstring.
        outputs: What the schema returns, then each written argument that it does not return. Each
            has `name`, `type`, `differentiable`, and `argument`: the index of the written argument,
            or None.
        tensor_arguments: The indices of the arguments that are tensors or lists of tensors.
        backward: The op's backward, or None.
        python_signature: The `inspect.Signature` for the function that users call.
    """

    def __init__(
        self,
        schema: Schema,
        infer: Callable[..., Any],
        *,
        nondifferentiable: Iterable[str] | Callable[..., Iterable[str]] = (),
        elementwise: bool = False,
        private: bool = False,
        effect: bool = False,
        host: Iterable[str] = (),
        autocast: Autocast = None,
    ) -> None:
        fixed = () if callable(nondifferentiable) else nondifferentiable
        super().__init__(schema, fixed, _directory_of(infer), host)
        if not self.outputs and not effect:
            raise OpValueError(
                f"{self.name}: has no result and mutates nothing. "
                "If a call has a side effect, define the op with effect=True"
            )
        if written := set(self.host).intersection(self.mutated):
            name = schema.arguments[min(written)].name
            raise OpValueError(f"{self.name}: '{name}' is written, so it cannot be in host=")
        # `key` identifies the op in the runtime, and `declared` is the definition that its author
        # wrote. Only the variants made in core/lowering change these two.
        self.key, self.declared = self.name, self
        self.effect = effect
        # What mixed precision casts each tensor argument to, by the argument's index.
        self.autocast = precisions(self, autocast)
        # Returns the names of the results that have no gradient, given a call's attributes.
        self.constant_results: Callback | None = None
        if callable(nondifferentiable):
            attributes = [a.python_name for a in schema.arguments if not a.type.is_tensor]
            role = f"{self.name}: nondifferentiable="
            self.constant_results = Callback(nondifferentiable, role, attributes)
        # Maps an attribute to the op that takes the calls in which that attribute is not zero.
        self.delegates: dict[str, Definition] = {}
        self.private = private
        self.elementwise = elementwise
        self.inference = Callback(infer, f"{self.name}: inference", self.argument_names)
        self.doc = inspect.getdoc(infer) or ""
        self.reference: Callback | None = None
        self.backward: Callback | None = None
        self.independent: Callback | None = None
        self.samples: Callable[..., Iterable[object]] | None = None
        self.sample_dtypes: tuple[DType, ...] | None = None
        self.kernels: dict[str, list[Kernel]] = {}
        # Kernels added by another package. They may have been written for an older, shorter schema.
        self.added_kernels: set[Kernel] = set()
        self.package: str | None = None
        # The names that `xp.ops` looks for in this op's own namespace.
        self.siblings: Collection[str] = ()
        # Set once the op is installed in a framework. Its reference, backward and independent
        # dimensions cannot change after that.
        self.installed = False
        # Whether it took the place of another definition, through `register(replace=True)`.
        self.is_replacement = False

    @cached_property
    def is_plain(self) -> bool:
        """Whether the op takes only tensors and attributes and returns only tensors.

        Adapters handle only plain ops.
        """
        return (
            not (self.generators or self.placements or self.constant_results)
            and set(self.tensor_arguments) != set(self.host)
            and bool(self.outputs)
            and all(each.type.is_tensor for each in self.outputs)
        )

    def delegate(self, attribute: str, other: Definition) -> None:
        """Send to `other` the calls in which `attribute` is not zero or false.

        This op then never draws random numbers itself. It only passes its generator on.
        """
        names = set(self.inference.parameters).difference(
            self.argument_names[index] for index in self.tensor_arguments
        )
        if attribute not in names:
            raise OpValueError(
                f"{self.name}: delegates= names '{attribute}', but takes only the attributes that "
                f"inference names: {sorted(names)}"
            )
        if strays := sorted(set(other.argument_names).difference(self.argument_names)):
            raise OpValueError(f"{self.name}: has no {strays} to pass to its delegate {other.name}")
        if [each.type for each in other.outputs] != [each.type for each in self.outputs]:
            raise OpValueError(f"{self.name}: its delegate {other.name} has different results")
        self.delegates[attribute], self.generators = other, ()

    def delegated(self, values: Values) -> tuple[Definition, list[Any]]:
        """The op that takes a call with these values, and the values for that op."""
        named = dict(zip(self.argument_names, values, strict=True))
        for attribute, other in self.delegates.items():
            argument = self.schema.arguments[self.argument_names.index(attribute)]
            value = named[attribute]
            if argument.type.base == "bool":  # Check it here, since a delegate need not take it.
                value = binding.normalize(self.name, argument, value)
            if value:
                return other, [named[name] for name in other.argument_names]
        pairs = zip(self.schema.arguments, values, strict=True)
        return self, [None if each.type.base == "Generator" else value for each, value in pairs]

    def add_kernels(self, backend: str, kernels: Kernel | Sequence[Kernel] | None) -> list[Kernel]:
        """Add kernels for `backend`. They are tried after the kernels that the op already has."""
        added = []
        for kernel in binding.items_of(kernels):
            if not isinstance(kernel, Kernel):
                raise OpTypeError(
                    f"{self.name}: {backend}= takes kernels such as uo.Cpp(...) or uo.Aclnn(...), "
                    f"got {describe(kernel)}"
                )
            kernel = kernel.for_backend(backend)
            kernel.check_options(self)
            kernel.attach(self)
            self.kernels.setdefault(backend, []).append(kernel)
            added.append(kernel)
        return added

    def constants_in(self, values: Values) -> set[int]:
        """The indices of the outputs that have no gradient in a call with these attributes."""
        found = {index for index, each in enumerate(self.outputs) if not each.differentiable}
        if self.constant_results is None:
            return found
        given = self.constant_results(self.by_name(values)) or ()
        wanted = {given} if isinstance(given, str) else set(given)
        names = [each.name for each in self.results]
        if strays := sorted(wanted.difference(names)):
            raise OpValueError(
                f"{self.name}: nondifferentiable gave {strays}, but its results are {names}"
            )
        return found | {index for index, each in enumerate(self.outputs) if each.name in wanted}

    def infer(self, values: Values, assume: Callable[[Any], bool] | None = None) -> tuple[Any, ...]:
        """One spec, list of specs or None for each output. `values` holds specs for tensors.

        A result that is a number is its value, or None if only the kernel can give it.
        `assume` decides a `uo.check` whose condition is a framework's symbolic truth value.
        """
        for attribute in self.delegates:
            if value := values[self.argument_names.index(attribute)]:
                raise OpValueError(
                    f"{self.name}: '{attribute}' is {value}, which this way of calling the op does "
                    "not support. Call its function in unified_ops.<framework>"
                )
        return inference.infer(self, self.inference, values, assume)

    def __repr__(self) -> str:
        return f"<definition of {self.schema}>"


def _directory_of(function: Callable[..., Any]) -> Path:
    """The folder of the file that defines `function`. In a REPL or notebook, the working folder."""
    file = getattr(inspect.unwrap(function), "__globals__", {}).get("__file__")
    return Path(file).resolve().parent if file else Path.cwd()
