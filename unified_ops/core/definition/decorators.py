"""The decorators with which an author defines an op."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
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
    """An op's definition, as `uo.op` returns it.

    Its methods are decorators that add the other parts of the op. An `Op` cannot be called.
    Register it, and call it through a framework, as in `uo.torch.acme.square(x)`.

    Attributes:
        name: The op's whole name, such as `"acme::square"`.
        schema: The parsed schema, as `parse_schema` returns it.

    Example:
        >>> @uo.op("acme::square(Tensor x) -> Tensor")
        ... def square(x):
        ...     return x
        >>> @square.reference
        ... def _(xp, x):
        ...     return x * x
        >>> @square.backward
        ... def _(xp, grad_out, x):
        ...     return 2 * x * grad_out
        >>> @square.samples
        ... def _(s):
        ...     yield s.call(s.tensor(3, 4))
        >>> uo.register(square).name
        'acme::square'
    """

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
        """Add the reference: the op's formula, written with the array functions of `xp`.

        Args:
            function: It takes `xp`, then any of the op's arguments by name. It returns the results.

        Raises:
            RuntimeError: If the op is already installed in a framework. Register an op last.
        """
        op = self._unused("reference")
        op.reference = Callback(function, f"{op.name}: the reference", op.argument_names, ["xp"])
        return function

    def backward(self, function: F) -> F:
        """Add the backward. Without one, the gradient comes from the reference.

        Args:
            function: It takes `xp`, then by name any arguments, any results, and `grad_<result>`
                for any result. It may also take `needs_grad`, the names of the inputs whose
                gradients are wanted. It returns a gradient or None for each tensor argument.

        Raises:
            RuntimeError: If the op is already installed in a framework. Register an op last.
        """
        op = self._unused("backward")
        pairs = zip(op.output_names, op.outputs, strict=True)
        offered = [*op.value_names, *(f"grad_{name}" for name, out in pairs if out.differentiable)]
        if "needs_grad" not in offered:
            offered.append("needs_grad")
        op.backward = Callback(function, f"{op.name}: the backward", offered, ["xp"])
        return function

    def independent(self, function: F) -> F:
        """Say how a call can be split into independent parts, for sharding and `vmap`.

        Args:
            function: It takes any arguments and results by name, with tensors as specs. It
                returns a list of cuts. A cut maps the names of tensors to their split dimension.
        """
        op = self._unused("independent dimensions")
        offered = tuple(dict.fromkeys(op.value_names))
        op.independent = Callback(function, f"{op.name}: the independent function", offered)
        return function

    @overload
    def samples(self, function: F, *, dtypes: Iterable[str] | None = None) -> F: ...
    @overload
    def samples(self, *, dtypes: Iterable[str] | None = None) -> Callable[[F], F]: ...

    def samples(self, function: F | None = None, *, dtypes: Iterable[str] | None = None) -> Any:
        """Add example calls, for the conformance kit and the benchmark.

        Args:
            function: A generator that takes a `Sampler`, and yields `s.call(...)` for each call.
            dtypes: The dtypes to test. By default, each floating-point dtype that the op takes.
        """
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
    delegates: Mapping[str, Op] | None = None,
    autocast: Autocast = None,
) -> Callable[[Callable[..., Any]], Op]:
    """Define an op, by decorating its inference function.

    That function takes any of the op's arguments by name, with a `TensorSpec` for each tensor. It
    returns a spec for each result. Its docstring becomes the op's docstring.

    Args:
        schema: The op's name, arguments and results, in PyTorch's schema language.
        cpu, ascend, cuda, xpu: A kernel for that kind of device, or a list to try in order.
        nondifferentiable: The names of the results that have no gradient. Or a function that takes
            attributes by name, and returns those names.
        elementwise: The op works on each element separately. It can then be split along any
            dimension, and a caller may pass a Python number for a tensor.
        private: Leave the op out of listings. Use it for a helper, such as a fused backward.
        effect: A call does more than compute its results, as a collective does. No graph drops,
            merges or reorders it. If its kernel declines a call, the reference does not run.
        host: The tensor arguments that stay on the CPU when the others are on a device.
        delegates: Maps an attribute to another op, which takes the calls in which that attribute is
            not zero or false. Use it for an option, such as dropout, that makes every call slower.
        autocast: What the floating-point inputs are cast to under the framework's mixed precision:
            `"low"` for its low precision, as in a matrix product, or `"float32"`. A dict says it
            for single arguments, as in `{"q": "low"}`. Written, host and float64 tensors keep
            their dtypes. By default the op runs in the dtypes that it is given.

    Returns:
        A decorator that turns the function into an `Op`.

    Raises:
        SchemaError: If the schema is malformed, or uses something that is not supported.
        ValueError: If an option names an argument or a result that the schema lacks.

    Example:
        >>> @uo.op("acme::softsign(Tensor x) -> Tensor", elementwise=True)
        ... def softsign(x):
        ...     return x
        >>> @softsign.reference
        ... def _(xp, x):
        ...     return x / (1 + xp.abs(x))
        >>> _ = uo.register(softsign)
        >>> uo.numpy.acme.softsign(np.float32([-1, 3]))
        array([-0.5 ,  0.75], dtype=float32)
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
        for attribute, other in (delegates or {}).items():
            definition.delegate(attribute, behind(other))
        for backend, kernels in {"cpu": cpu, "ascend": ascend, "cuda": cuda, "xpu": xpu}.items():
            definition.add_kernels(backend, kernels)
        return Op(definition)

    return define


def behind(op: Op | Definition) -> Definition:
    """The `Definition` inside an `Op`. A `Definition` is returned as it is."""
    if not isinstance(op, Op | Definition):
        raise OpTypeError(f"expected an op that uo.op defined, got {describe(op)}")
    return op._definition if isinstance(op, Op) else op
