"""Reverse-mode differentiation of any function written in `xp`, itself written in `xp`.

The tape does not use the framework's autograd, because Paddle crashes when a backward asks its
autograd for a gradient, and lacks many higher-order gradients. Running one tape on top of another
gives the next order.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

from unified_ops.core.autodiff import gradient, policy
from unified_ops.core.autodiff.rules import OPERATORS, RULES
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.signature import Output
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.plugins.operators import Operators, function_in
from unified_ops.core.schema.binding import Values, items_of, map_items
from unified_ops.core.shapes.spec import TensorSpec
from unified_ops.core.xp import random, subset
from unified_ops.core.xp.array import Array
from unified_ops.core.xp.functions import Namespace
from unified_ops.core.xp.reference import dtype_names, run_reference

# A function that takes an `xp` and a list of arrays, and returns a list of arrays.
Function = Callable[[Namespace, Sequence[Array]], Sequence[Array]]
_FUNCTIONS = frozenset(subset.function_names()) - {"finfo", "iinfo", "isdtype"}


def pulled_back(function: Function, count: int) -> Function:
    """Return the function that computes the gradients of `function`, which takes `count` arrays.

    The new function takes those arrays, then a cotangent for each output. It returns a gradient for
    each of the `count` arrays.
    """

    def pull_back(xp: Namespace, arrays: Sequence[Array]) -> list[Array]:
        tape = Tape(xp)
        inputs = [Traced(tape, x, active=tape.is_floating(x)) for x in arrays[:count]]
        # The steps and the tape form a reference cycle. Drop each step early, to free its arrays.
        try:
            outputs = function(tape.as_xp(), cast(list[Array], inputs))
            for output, cotangent in zip(outputs, arrays[count:], strict=True):
                cast(Traced, output).receive(cotangent)
            while tape.steps:
                tape.steps.pop()()
        finally:
            tape.steps.clear()
        return [xp.zeros_like(x.value) if x.cotangent is None else x.cotangent for x in inputs]

    return pull_back


class Traced:
    """An array on a tape. It is `active` if it depends on an input that has a gradient."""

    __array_ufunc__ = None

    def __init__(self, tape: Tape, value: Array, *, active: bool) -> None:
        self.tape, self.value, self.active = tape, value, active
        self.shape, self.dtype, self.ndim = tuple(value.shape), value.dtype, len(value.shape)
        self.cotangent: Array | None = None

    def receive(self, share: Array) -> None:
        if self.active:
            xp = self.tape.inner
            share = xp.astype(gradient.sum_to_shape(xp, share, self.shape), self.dtype)
            self.cotangent = share if self.cotangent is None else self.cotangent + share

    def __getitem__(self, index: object) -> Traced:
        return self.tape.apply("getitem", operator.getitem, (self, index), {})

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def mT(self) -> Traced:
        return self.tape.matrix_transpose(self)

    @property
    def T(self) -> Traced:
        return self.tape.permute_dims(self, tuple(range(self.ndim))[::-1])

    def __len__(self) -> int:
        return len(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)


def _add_operator(name: str, rule: str) -> None:
    function = getattr(operator, f"__{name}__")
    for prefix, order in (("", 1), ("r", -1)):

        def method(*operands: Any, order: int = order) -> Any:
            return operands[0].tape.apply(rule, function, operands[::order], {})

        setattr(Traced, f"__{prefix}{name}__", method)


for _name, _rule in OPERATORS.items():
    _add_operator(_name, _rule)


class Tape:
    """An `xp` that computes with the `xp` `inner`, and records the steps of the backward pass."""

    def __init__(self, inner: Namespace) -> None:
        self.inner = inner
        self.steps: list[Callable[[], None]] = []

    def as_xp(self) -> Namespace:
        return cast(Namespace, self)

    @property
    def ops(self) -> Operators:
        return Operators(self._call)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.inner, name)
        if name in _FUNCTIONS:
            return lambda *args, **kwargs: self.apply(name, found, args, kwargs)
        if name in ("finfo", "iinfo"):
            return lambda kind: found(_untraced(kind))
        return found

    def nonzero(self, x: Traced) -> tuple[Traced, ...]:
        return tuple(Traced(self, each, active=False) for each in self.inner.nonzero(_untraced(x)))

    def random_uniform(self, generator: random.Generator, shape: Sequence[int]) -> Traced:
        return random.uniform(self, generator, shape)

    def is_floating(self, array: Array) -> bool:
        return self.inner.isdtype(array.dtype, "real floating")

    def apply(
        self, name: str, function: Callable[..., Any], args: Values, kwargs: dict[str, Any]
    ) -> Traced:
        if name == "clip":  # Only `clip` accepts arrays by keyword: its two bounds.
            args, kwargs = (*args, *(kwargs.get(k) for k in ("min", "max")[len(args) - 1 :])), {}
        plain = [_untraced(each) for each in args]
        value = function(*plain, **kwargs)
        sources = [
            (rule, item, each)
            for rule, given in zip(RULES.get(name, ()), args, strict=False)
            for item, each in enumerate(items_of(given))
            if isinstance(each, Traced) and each.active and rule
        ]
        result = Traced(self, value, active=bool(sources) and self.is_floating(value))

        def step() -> None:
            for rule, item, source in sources if result.cotangent is not None else ():
                share = rule(self.inner, result.cotangent, value, *plain, **kwargs)
                source.receive(share[item] if isinstance(share, list) else share)

        if result.active:
            self.steps.append(step)
        return result

    def _call(self, op: Definition, args: Values, kwargs: Mapping[str, object]) -> Any:
        values = op.normalize(op.bind(args, kwargs))
        is_active = any(_flat([_active(values[index])]) for index in op.tensor_arguments)
        if op.generators:
            _require_same_draws(op, self)
        if op.mutated or not op.is_plain or (op.backward is None and is_active):
            outputs = reference_on(self.as_xp(), op, self._handed_on(op, values))
        else:
            named = {name: _untraced(value) for name, value in kwargs.items()}
            returned = function_in(self.inner.ops, op)(*_untraced(args), **named)
            if is_active:
                values = op.map_tensors(values, lambda x: self._operand(x, op, values))
            outputs = self._record(op, values, returned if len(op.outputs) > 1 else [returned])
        count = len(op.schema.returns)
        return outputs[0] if count == 1 else tuple(outputs[:count])

    def _handed_on(self, op: Definition, values: Values) -> list[Any]:
        """Convert `values` for the reference of `op`, when another reference calls that op."""
        found = list(op.map_tensors(values, lambda x: self._operand(x, op, values)))
        for index in op.generators:
            found[index] = random.Generator(random.checked(values[index])._handed_on(self), op.name)
        return found

    def _operand(self, x: Any, op: Definition, values: Values) -> Any:
        """If a Python number was passed for a tensor, turn it into an array."""
        if not isinstance(x, int | float):
            return x
        given = _flat(values[index] for index in op.tensor_arguments)
        return self.asarray(x, dtype=next(each.dtype for each in given if hasattr(each, "dtype")))

    def _record(self, op: Definition, values: Values, plain: Values) -> list[Any]:
        """Put an op's results on the tape, with a step that calls the op's backward."""
        sources = [_active(values[index]) for index in op.tensor_arguments]
        is_active = bool(_flat(sources))

        def traced(output: Output, y: Any) -> Traced:
            return Traced(
                self, y, active=is_active and output.differentiable and self.is_floating(y)
            )

        pairs = zip(op.outputs, plain, strict=True)
        outputs = [map_items(y, functools.partial(traced, each)) for each, y in pairs]

        def cotangent(y: Traced) -> Any:
            return self.inner.zeros_like(y.value) if y.cotangent is None else y.cotangent

        def step() -> None:
            if all(y.cotangent is None for y in _flat(outputs)):
                return
            cotangents = [map_items(y, cotangent) for y in outputs]
            backward = _Backward(op, self.inner, _untraced(values), plain, cotangents, sources)
            shares = policy.gradients(op, backward)
            for source, share in zip(_flat(sources), shares, strict=True):
                source.receive(share)

        if is_active:
            self.steps.append(step)
        return outputs


class _Backward(policy.Backward[list[Any]]):
    """Computes the gradient of each of `sources`, the active arrays among the tensor arguments."""

    def __init__(
        self,
        op: Definition,
        xp: Namespace,
        values: Values,
        outputs: Values,
        cotangents: Values,
        sources: Values,
    ) -> None:
        self._op, self._given, self._sources = op, (values, outputs, cotangents), sources
        self.xp, self.is_recorded = xp, isinstance(xp, Tape)

    def written(self, xp: Namespace) -> list[Any]:
        return _flat(gradient.run_backward(self._op, xp, *self._given, self._sources))

    def derived(self) -> list[Any]:
        op, (values, _, cotangents) = self._op, self._given
        inputs = _flat(values[index] for index in op.tensor_arguments)
        found = reference_gradient(op, values)(self.xp, [*inputs, *_flat(cotangents)])
        wanted = [
            source is not None
            for index, each in zip(op.tensor_arguments, self._sources, strict=True)
            for x, source in zip(_places(values[index]), _places(each), strict=True)
            if x is not None
        ]
        return list(itertools.compress(found, wanted))

    def linked(self) -> list[Any]:
        xp, given = self.xp, self._given
        while isinstance(xp, Tape):
            xp, given = xp.inner, _untraced(given)
        values = _flat(gradient.run_backward(self._op, xp, *given, self._sources))
        return [_with_value(*pair) for pair in zip(self.derived(), values, strict=True)]


def _require_same_draws(op: Definition, xp: Any) -> None:
    """Refuse a random op whose kernel on a device made the forward pass that the tape repeats.

    If an op's own gradient comes from its reference, its kernel has declined the call already.
    """
    while isinstance(xp, Tape):
        xp = xp.inner
    has_kernel = xp._primitives.device_type() != "cpu" and any(kind != "cpu" for kind in op.kernels)
    if has_kernel and (op.backward or not gradient.has_gradient(op)):
        raise OpNotImplementedError(
            f"{op.name}: a gradient through this call would come from its reference, which on this "
            "device may draw other random numbers than its kernel. Give the op that calls it a "
            "backward, or call it directly"
        )


def _with_value(array: Any, value: Any) -> Any:
    """An array that holds `value`, and has the gradient of `array` on every tape."""
    if not isinstance(array, Traced):
        return value
    result = Traced(array.tape, _with_value(array.value, value), active=array.active)

    def step() -> None:
        if result.cotangent is not None:
            array.receive(result.cotangent)

    array.tape.steps.append(step)
    return result


def _active(value: Any) -> Any:
    return map_items(value, lambda x: x if isinstance(x, Traced) and x.active else None)


def _places(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _flat(values: Iterable[object]) -> list[Any]:
    return [array for value in values for array in items_of(value)]


def _untraced(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_untraced, value))
    return value.value if isinstance(value, Traced) else value


def reference_gradient(op: Definition, values: Values) -> Function:
    """The gradient of the op's reference, for the attributes in `values`.

    The returned function takes each tensor of the call, then a cotangent for each output tensor.
    """

    def reference(xp: Namespace, arrays: Sequence[Array]) -> list[Array]:
        supply = iter(arrays)
        return _flat(reference_on(xp, op, op.map_tensors(values, lambda _: next(supply))))

    return pulled_back(reference, len(_flat(values[index] for index in op.tensor_arguments)))


def reference_on(xp: Namespace, op: Definition, values: Values) -> list[Any]:
    """Compute the op's outputs with its reference. `xp` may be a tape."""
    if refusal := policy.why_not_derived(op, op.tensor_arguments):
        raise refusal
    names = dtype_names(xp)
    specs = op.map_tensors(values, lambda x: TensorSpec(x.shape, names[x.dtype]))
    outputs = run_reference(op, xp, values, op.infer(specs))
    constants = op.constants_in(values)
    return [map_items(y, _constant) if i in constants else y for i, y in enumerate(outputs)]


def _constant(array: Any) -> Any:
    if not isinstance(array, Traced):
        return array
    return Traced(array.tape, _constant(array.value), active=False)
