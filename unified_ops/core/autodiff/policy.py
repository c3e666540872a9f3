"""Choose between running an op's backward and differentiating its reference.

1. With no backward, every order comes from the reference.
2. With a backward, the first order is always what the backward gives.
3. Higher orders differentiate the backward, unless it uses a value that carries no gradient: a
   statistic, or the result of an op that has no gradient. Then they differentiate the reference.

Rule 3 is decided for each call, by watching which ops the backward calls while it runs.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Generic, NoReturn, TypeVar, cast

from unified_ops.core.autodiff import gradient
from unified_ops.core.autodiff.rules import OPERATORS
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.plugins.operators import Operators, function_in
from unified_ops.core.schema.binding import Values
from unified_ops.core.shapes.dims import Undecided, explore
from unified_ops.core.xp.functions import Namespace

T = TypeVar("T")


class Backward(Generic[T]):
    """The ways in which a framework can work out the gradients of one call."""

    xp: Namespace
    # Whether the gradients may themselves be differentiated.
    is_recorded: bool
    # Whether the framework passes the op's results to the backward detached from their gradients.
    results_are_detached = False

    def written(self, xp: Namespace) -> T:
        """Run the op's backward in `xp`."""
        raise NotImplementedError

    def derived(self) -> T:
        """Differentiate the reference."""
        raise NotImplementedError

    def linked(self) -> T:
        """Return the values of `written`, but differentiate them as if they came from `derived`."""
        raise NotImplementedError


def gradients(op: Definition, backward: Backward[T]) -> T:
    """The gradients of a call of `op`, by the rules above."""
    if op.backward is None:
        return backward.derived()
    if not backward.is_recorded:
        return backward.written(backward.xp)
    if not _takes_a_constant(op, backward.results_are_detached):
        with contextlib.suppress(_UsesAConstant):
            return backward.written(cast(Namespace, _Watched(backward.xp)))
    return backward.linked()


@functools.cache
def saved_arguments(op: Definition, results_are_detached: bool = False) -> tuple[int, ...]:
    """The indices of the tensor arguments to save for the backward pass.

    These are the ones that the backward takes, or all of them if a higher order may have to
    differentiate the reference.
    """
    named = tuple(index for index in gradient.needs(op).arguments if index in op.tensor_arguments)
    if op.reference is None or named == op.tensor_arguments:
        return named
    needs_all = _takes_a_constant(op, results_are_detached) or _may_call_for_a_constant(op)
    return op.tensor_arguments if needs_all else named


def why_not_derived(op: Definition, saved: Sequence[int]) -> OpNotImplementedError | None:
    """The error to raise if the arguments `saved` are not enough to differentiate the reference."""
    if op.reference is None:
        return gradient.missing_higher_order(op) if op.backward else gradient.missing_gradient(op)
    if lost := [op.argument_names[index] for index in op.tensor_arguments if index not in saved]:
        return OpNotImplementedError(
            f"{op.name}: a gradient of a higher order needs {lost}, which were not saved. "
            "Add them to the parameters of the backward"
        )
    return None


def _takes_a_constant(op: Definition, results_are_detached: bool) -> bool:
    named = (op.outputs[index] for index in gradient.needs(op).outputs)
    may_be_constant = results_are_detached or op.declared.constant_results is not None
    return any(may_be_constant or not each.differentiable for each in named)


class _UsesAConstant(BaseException):
    """Stops a backward. It is a BaseException, so `except Exception` cannot catch it."""


class _Watched:
    """An `xp` that stops the backward if it calls an op with a result that has no gradient."""

    def __init__(self, xp: Any) -> None:
        self._xp = xp

    def __getattr__(self, name: str) -> Any:
        return Operators(self._call) if name == "ops" else getattr(self._xp, name)

    def _call(self, op: Definition, args: Values, kwargs: Mapping[str, object]) -> Any:
        if op.nondifferentiable or op.constant_results or not gradient.has_gradient(op):
            raise _UsesAConstant
        if isinstance(self._xp, _Anything):
            count = len(op.schema.returns)
            return (self._xp,) * count if count > 1 else self._xp
        return function_in(self._xp.ops, op)(*args, **kwargs)


def _may_call_for_a_constant(op: Definition) -> bool:
    """Whether the backward may call an op with a result that has no gradient.

    Arguments are saved before the backward first runs. So this runs every branch of the backward in
    advance, on placeholders. A wrong False is safe, because `why_not_derived` then refuses the
    higher order.
    """
    anything = _Anything()
    outputs, wanted = [anything] * len(op.outputs), [True] * len(op.tensor_arguments)

    def rehearse() -> None:
        values = [
            None if a.type.optional and Undecided() else anything for a in op.schema.arguments
        ]
        gradient.call_backward(op, _Watched(anything), values, outputs, outputs, wanted)

    try:
        explore(rehearse)
    except (_UsesAConstant, Exception):
        return True
    return False


class _Anything:
    """A placeholder for any `xp`, array or attribute. A branch on it is run both ways."""

    def _same(self, *args: object, **kwargs: object) -> _Anything:
        return self

    def __getattr__(self, name: str) -> _Anything:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __bool__(self) -> bool:
        return bool(Undecided())

    def __iter__(self) -> NoReturn:
        raise TypeError("a stand-in has no length")

    __call__ = __getitem__ = _same


for _name in OPERATORS:
    for _prefix in ("", "r"):
        setattr(_Anything, f"__{_prefix}{_name}__", _Anything._same)
