"""The decorators with which an author defines an op."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, TypeVar, overload

from unified_ops.core.definition.autocast import Autocast
from unified_ops.core.definition.callback import Callback, naming
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.kernel import Kernel
from unified_ops.core.dtypes import dtype
from unified_ops.core.errors import OpRuntimeError, OpTypeError, describe
from unified_ops.core.schema.model import Schema
from unified_ops.core.schema.parser import parse_schema

F = TypeVar("F", bound=Callable[..., Any])


class Op:
    """An op's definition, as `uo.op` returns it. Its methods are decorators that add the rest."""

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self.__doc__ = definition.doc

    @property
    def name(self) -> str:
        return self._definition.name

    @property
    def schema(self) -> Schema:
        return self._definition.schema

    def reference(self, function: F) -> F:
        """The op's maths. It takes `xp`, then any arguments by name."""
        op = self._unused("reference")
        op.reference = Callback(function, f"{op.name}: the reference", op.argument_names, ["xp"])
        return function

    def backward(self, function: F) -> F:
        """The gradient. It takes `xp`, then any arguments, results and `grad_<result>` by name.

        It may also take `needs_grad`: the names of the inputs whose gradients are wanted.
        """
        op = self._unused("backward")
        pairs = zip(op.output_names, op.outputs, strict=True)
        offered = [*op.value_names, *(f"grad_{name}" for name, out in pairs if out.differentiable)]
        if "needs_grad" not in offered:
            offered.append("needs_grad")
        op.backward = Callback(function, f"{op.name}: the backward", offered, ["xp"])
        return function

    def independent(self, function: F) -> F:
        """The dimensions along which a call can be cut, as a list of {tensor name: dimension}."""
        op = self._unused("independent dimensions")
        offered = tuple(dict.fromkeys(op.value_names))
        op.independent = Callback(function, f"{op.name}: the independent function", offered)
        return function

    @overload
    def samples(self, function: F, *, dtypes: Iterable[str] | None = None) -> F: ...
    @overload
    def samples(self, *, dtypes: Iterable[str] | None = None) -> Callable[[F], F]: ...

    def samples(self, function: F | None = None, *, dtypes: Iterable[str] | None = None) -> Any:
        """A generator of good and bad calls, for the conformance kit and the benchmark."""
        if function is None:
            return functools.partial(self.samples, dtypes=dtypes)
        with naming(self.name):
            self._definition.sample_dtypes = None if dtypes is None else tuple(map(dtype, dtypes))
        self._definition.samples = function
        return function

    def _unused(self, part: str) -> Definition:
        if self._definition.installed:
            raise OpRuntimeError(
                f"{self.name}: a framework already has this op, so it would not see the {part}. "
                "Call uo.register after the whole definition"
            )
        return self._definition

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        path = self.name.replace("::", ".")
        raise OpTypeError(
            f"{self.name}: this is the op's definition. "
            f"Call it through a framework, such as unified_ops.torch.{path}(...)"
        )

    def __repr__(self) -> str:
        return f"<op {self.schema}>"


def op(
    schema: str | Schema,
    *,
    cpu: Kernel | Sequence[Kernel] | None = None,
    ascend: Kernel | Sequence[Kernel] | None = None,
    nondifferentiable: Iterable[str] | Callable[..., Iterable[str]] = (),
    elementwise: bool = False,
    private: bool = False,
    effect: bool = False,
    host: Iterable[str] = (),
    cuda: Kernel | Sequence[Kernel] | None = None,
    xpu: Kernel | Sequence[Kernel] | None = None,
    autocast: Autocast = None,
) -> Callable[[Callable[..., Any]], Op]:
    """Define an op. The decorated function is its inference, and its docstring the op's.

    Args:
        schema: Its name, arguments and results, in PyTorch's schema language.
        cpu, ascend, cuda, xpu: The kernels for that kind of device, which are tried in order.
        nondifferentiable: The names of the results that have no gradient, or a function of the
            attributes that gives them.
        elementwise: Every dimension is independent, and a Python number may stand for an operand.
        private: Keeps a helper, such as a fused backward, out of listings.
        effect: A call matters beyond its results, as a collective does. No graph drops, merges or
            reorders it, and the reference never stands in for a kernel that declines it.
        host: The tensor arguments that stay on the CPU beside tensors on a device.
        autocast: What the floating-point inputs are cast to under the framework's mixed precision:
            `"low"` for its low precision, as in a matrix product, or `"float32"`. A dict says it
            for single arguments, as in `{"q": "low"}`. Written, host and float64 tensors keep
            their dtypes. By default the op runs in the dtypes that it is given.
    """
    parsed = schema if isinstance(schema, Schema) else parse_schema(schema)
    names = (nondifferentiable,) if isinstance(nondifferentiable, str) else nondifferentiable

    def define(infer: Callable[..., Any]) -> Op:
        definition = Definition(
            parsed,
            infer,
            nondifferentiable=names,
            elementwise=elementwise,
            private=private,
            effect=effect,
            host=(host,) if isinstance(host, str) else host,
            autocast=autocast,
        )
        for backend, kernels in {"cpu": cpu, "ascend": ascend, "cuda": cuda, "xpu": xpu}.items():
            definition.add_kernels(backend, kernels)
        return Op(definition)

    return define


def behind(op: Op | Definition) -> Definition:
    """The definition behind what `uo.op` returned."""
    if not isinstance(op, Op | Definition):
        raise OpTypeError(f"expected an op that uo.op defined, got {describe(op)}")
    return op._definition if isinstance(op, Op) else op
