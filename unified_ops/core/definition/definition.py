"""All that is known about one op, in the form that adapters, kernels and tools read."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from unified_ops.core.definition import inference
from unified_ops.core.definition.callback import Callback
from unified_ops.core.definition.kernel import Kernel
from unified_ops.core.definition.signature import Signature
from unified_ops.core.dtypes import DType
from unified_ops.core.errors import OpTypeError, describe
from unified_ops.core.schema import binding
from unified_ops.core.schema.binding import Values
from unified_ops.core.schema.model import Schema


class Definition(Signature):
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
        super().__init__(schema, nondifferentiable, _directory_of(infer))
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
        self.package: str | None = None
        # Set once a framework has the op, after which its maths can no longer change.
        self.installed = False

    def add_kernels(self, backend: str, kernels: Kernel | Sequence[Kernel] | None) -> None:
        """Offer calls on `backend` to these kernels, after those that it already has."""
        for kernel in binding.items_of(kernels):
            if not isinstance(kernel, Kernel):
                raise OpTypeError(
                    f"{self.name}: {backend}= takes kernels such as uo.Cpp(...) or uo.Aclnn(...), "
                    f"got {describe(kernel)}"
                )
            kernel.condition(self)
            kernel.attach(self)
            self.kernels.setdefault(backend, []).append(kernel)

    def infer(self, values: Values, assume: Callable[[Any], bool] | None = None) -> tuple[Any, ...]:
        """One spec, list of specs or None for each output. `values` holds specs for tensors.

        `assume` decides a `uo.check` whose condition is a framework's symbolic truth value.
        """
        return inference.infer(self, self.inference, values, assume)

    def __repr__(self) -> str:
        return f"<definition of {self.schema}>"


def _directory_of(function: Callable[..., Any]) -> Path:
    """The folder of the file that defines `function`; the working one for a prompt or notebook."""
    file = getattr(inspect.unwrap(function), "__globals__", {}).get("__file__")
    return Path(file).resolve().parent if file else Path.cwd()
