"""The parts of an eager torch call that the bridge leaves to Python."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import make_dual, unpack_dual

from unified_ops.adapters.common import call_values, in_python, mutation
from unified_ops.adapters.torch import amp, autograd, build, internals, names
from unified_ops.adapters.torch.internals import Overload
from unified_ops.adapters.torch.reference import (
    dense_copy,
    dense_outputs,
    owned,
    require_same_draws,
)
from unified_ops.adapters.torch.tensors import (
    TENSORS,
    bound,
    decided_by_data,
    is_capturing,
    native_dtypes,
)
from unified_ops.adapters.torch.xp import namespace_for
from unified_ops.core import dtypes
from unified_ops.core.autodiff import gradient, policy
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.signature import Output
from unified_ops.core.errors import OpNotImplementedError, OpRuntimeError
from unified_ops.core.schema.binding import Values, items_of, map_items
from unified_ops.core.shapes.spec import TensorSpec
from unified_ops.kernels.runtime import planner, tracing

_bindings: dict[Definition, Binding] = {}


def binding_of(op: Definition) -> Binding:
    """The binding of a plain op that has been installed."""
    return _bindings[op]


def bindings() -> list[Binding]:
    return list(_bindings.values())


def forget(op: Definition) -> None:
    """Drop the bindings of a declared op and of its variants."""
    for each in [each for each in _bindings if each.declared is op]:
        del _bindings[each]


class Binding:
    """An op with its overloads in torch. The bridge calls its methods by name."""

    def __init__(self, op: Definition) -> None:
        self.op, self.overloads = op, names.define(op)
        self.public, self.kernel, self.functional = self.overloads
        # Prepares `new` for `target.copy_(new)`. The DTensor support replaces this function.
        self.fitted: Callable[[Tensor, Tensor], Tensor] = lambda target, new: new
        self.has_bridge = build.bridge() is not None
        _bindings[op] = self

    def call(self, overload: Overload, values: Values) -> Any:
        pairs = [
            (each, native_dtypes(value) if each.type.base == "ScalarType" else value)
            for each, value in zip(self.op.schema.arguments, values, strict=True)
        ]
        named = {each.name: value for each, value in pairs if each.keyword_only}
        return overload(*(value for each, value in pairs if not each.keyword_only), **named)

    def outputs(self, values: Values) -> list[Any]:
        """One value for each output, with no write in place."""
        return call_values.unpacked(self.call(self.functional, values), len(self.op.outputs))

    def results(self, values: Values) -> list[Any]:
        """One value for each result. Written arguments are updated in place."""
        return call_values.unpacked(self.call(self.kernel, values), len(self.op.results))

    def returns(self, values: Values, results: Values) -> list[Any]:
        """One value for each return of the schema."""
        return call_values.with_mutated(self.op, values, results)[: len(self.op.schema.returns)]

    def write(self, values: Values, outputs: Values) -> list[Any]:
        """Copy the new values into the written arguments, and return the other outputs."""
        for target, new in call_values.writes(self.op, values, outputs):
            internals.assign(target, self.fitted(target, new))
        return call_values.results_among(self.op, outputs)

    def explain(self, error: Exception, values: Values) -> BaseException:
        """The error to raise for a call through the facade that failed."""
        ours = planner.own_error(error)
        try:
            TENSORS.specs(self.op, TENSORS.checked(self.op, values))
        except (TypeError, ValueError) as mistake:
            return mistake
        return ours

    def write_copies(self, /, *args: Any, **kwargs: Any) -> Any:
        """The functional overload's kernel, which returns new values instead of writing them."""
        values = mutation.with_copies(self.op, bound(self.op, args, kwargs), dense_copy)
        return call_values.packed(call_values.with_mutated(self.op, values, self.results(values)))

    def without_kernel(self, values: Values, formats: Sequence[int] = ()) -> list[Any]:
        """Like `results`, but using a Python kernel, the padded variant or the reference."""
        op, inputs = self.op, call_values.inputs_of(self.op, values)
        mutation.targets(op, values)
        xp, specs = namespace_for(inputs), TENSORS.specs(op, values)
        if formats:
            pairs = zip(call_values.inputs_of(op, specs), formats, strict=True)
            stored = [TensorSpec(x.shape, x.dtype, format=number) for x, number in pairs]
            specs = list(call_values.with_inputs(op, specs, stored))
        if is_capturing(xp.device) and (reason := decided_by_data(op, specs)):
            raise OpNotImplementedError(f"{op.name}: {reason}, so a graph cannot capture it")
        with torch.no_grad():
            results = in_python.results(op, "torch", xp, values, specs, xp.runtime_device)
        if results is None:
            return self.write(values, dense_outputs(op, values))
        pairs = zip(op.results, results, strict=True)
        return owned([_on_device(op, *pair, xp.device) for pair in pairs], inputs)

    def with_tangents(self, values: Values) -> list[Any]:
        """Forward-mode differentiation, whose tangents come from the reference."""
        op = self.op
        if op.reference is None:
            raise OpNotImplementedError(f"{op.name}: a forward-mode gradient needs a reference")
        if op.effect:
            raise OpNotImplementedError(
                f"{op.name}: it has an effect, so its reference cannot give a forward-mode gradient"
            )
        require_same_draws(op, values, "a forward-mode gradient")
        if tracing.is_on():
            device = namespace_for(call_values.inputs_of(op, values)).runtime_device
            reason = "a forward-mode gradient always comes from the reference"
            tracing.record(op.name, "torch", device, reason)
        outputs = dense_outputs(op, values)
        if op.backward is not None and torch.is_grad_enabled():
            # A backward pass through the results must still run the op's own backward.
            primals = self.outputs(op.map_tensors(values, lambda x: unpack_dual(x).primal))
            duals = map(_with_tangent_of, *map(call_values.flatten, (outputs, primals)))
            outputs = call_values.unflatten(outputs, duals)
        return autograd.detach_constants(op, outputs)

    def mutate_with_gradient(self, values: Values) -> list[Any]:
        old = self.before_write(values)
        if any(each.differentiable for each in self.op.outputs):
            return self.returns(values, self.write(values, self.outputs(old)))
        return self.returns(values, self.results(self.op.map_tensors(values, torch.detach)))

    def mutate_by_copy(self, values: Values) -> list[Any]:
        mutation.targets(self.op, values)
        return self.returns(values, self.write(values, self.outputs(values)))

    def before_write(self, values: Values) -> Values:
        """`values` with a copy of each written tensor whose old value the backward will need."""
        op, targets = self.op, mutation.targets(self.op, values)
        records = torch.is_grad_enabled()
        if any(each.differentiable for each in op.outputs):
            saved = policy.saved_arguments(op) if records else ()
            return mutation.for_backward(op, values, torch.clone, saved)
        for x in targets:
            if (records and x.requires_grad) or unpack_dual(x).tangent is not None:
                raise gradient.missing_gradient(op)
        return values

    def under_autocast(self, values: Values, codes: Sequence[int]) -> list[Any]:
        """`codes` holds the code of autocast's dtype, or 0 if it is off on the call's device."""
        op, low = self.op, dtypes.from_code(codes[0]) if codes[0] else None
        if low and amp.was_exported_uncast(op, self.public, values, low):
            low = None
        returned = self.call(self.public, amp.cast(op, values, low))
        return call_values.unpacked(returned, len(op.schema.returns))

    def backward(self, *given: Values) -> list[Tensor | None]:
        return policy.gradients(self.op, autograd.Backward(self.op, *given))

    def needs(self) -> tuple[int, ...]:
        """The fields of `Needs` in csrc/autograd.cpp."""
        op, named = self.op, gradient.needs(self.op)
        differentiable = [i for i, each in enumerate(op.outputs) if each.differentiable]
        first_order = named.arguments, named.outputs, named.cotangents
        return tuple(map(planner.mask, (policy.saved_arguments(op), *first_order, differentiable)))

    def npu_table(self) -> int:
        return build.npu_table()

    def compiled_autograd_table(self) -> int:
        return build.compiled_autograd_table()


internals.hide_from_dynamo(planner.plan, *filter(inspect.isfunction, vars(Binding).values()))
internals.hide_method_from_dynamo(Binding, "without_kernel")


def _on_device(op: Definition, output: Output, result: Any, device: torch.device) -> Any:
    if output.holds_number:
        return map_items(result, lambda y: y.to(device))
    if stray := [y.device for y in items_of(result) if y.device != device]:
        raise OpRuntimeError(
            f"{op.name}: its kernel gave '{output.name}' on {stray[0]}, but the call is on {device}"
        )
    return result


def _with_tangent_of(dual: Tensor, primal: Tensor) -> Tensor:
    tangent = unpack_dual(dual).tangent
    return primal if tangent is None else make_dual(primal, tangent)
