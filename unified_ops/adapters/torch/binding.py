"""One op in torch: all that the bridge and the dispatcher leave to Python."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.autograd.forward_ad import make_dual, unpack_dual

from unified_ops.adapters.common import call_values, mutation, precision
from unified_ops.adapters.common.batching import Batch
from unified_ops.adapters.torch import build, gradients, internals, names
from unified_ops.adapters.torch.reference import reference_outputs
from unified_ops.adapters.torch.tensors import TENSORS, infer
from unified_ops.adapters.torch.xp import namespace_for
from unified_ops.core.autodiff import gradient, policy
from unified_ops.core.autodiff.backward_trace import trace_backward
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError, OpValueError
from unified_ops.core.schema.binding import map_items
from unified_ops.core.xp.array import Facade, unwrap
from unified_ops.kernels.runtime import planner


@functools.cache
def dtype_numbers() -> dict[str, int]:
    """What stands for each dtype in a boxed call."""
    add = build.bridge().add_dtype
    return {ours: add(native, ours.code) for ours, native in TENSORS.native_dtypes.items()}


class Binding:
    """Methods that take `boxed` values are called from C++, and give a list of the returns."""

    def __init__(self, op: Definition) -> None:
        self.op = op
        self.schemas = names.schemas(op, dtype_numbers())
        self._has_dtypes = any(each.type.base == "ScalarType" for each in op.schema.arguments)
        # What `target.copy_` must be given to write `new`. DTensors bring their own rule.
        self.fitted: Callable[[Any, Any], Any] = lambda target, new: new

    @functools.cached_property
    def overloads(self) -> list[Any]:
        """As `schemas`: the public op, the one with the kernel, the one with the gradient."""
        return [names.overload_of(schema) for schema in self.schemas]

    def call(self, overload: Any, values: Sequence[Any]) -> Any:
        pairs = [
            (each, native_dtypes(value) if each.type.base == "ScalarType" else value)
            for each, value in zip(self.op.schema.arguments, values, strict=True)
        ]
        named = {each.name: value for each, value in pairs if each.keyword_only}
        return overload(*(value for each, value in pairs if not each.keyword_only), **named)

    def outputs(self, values: Sequence[Any]) -> list[Any]:
        """One value for each output, with no write in place."""
        return call_values.unpacked(self.call(self.overloads[2], values), len(self.op.outputs))

    def bound(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        return TENSORS.checked(self.op, self.op.bind(args, kwargs))

    def explain(self, error: Exception, values: Sequence[Any]) -> BaseException:
        """The error to raise for a call through the facade that failed."""
        ours = planner.own_error(error)
        try:
            TENSORS.specs(self.op, TENSORS.checked(self.op, values))
        except (TypeError, ValueError) as mistake:
            return mistake
        return ours

    def fake(self, functional: bool, /, *args: Any, **kwargs: Any) -> Any:
        op, values = self.op, self.bound(args, kwargs)
        specs, inputs = infer(op, values), call_values.inputs_of(op, values)
        if not all(tensor.is_meta for tensor in inputs):
            self._refuse_devices(values)

        def empty(spec: Any) -> Any:
            return torch.empty(
                spec.shape, dtype=TENSORS.native_dtype(op, spec.dtype), device="meta"
            )

        kept = specs if functional else call_values.results_among(op, specs)
        return call_values.packed([map_items(spec, empty) for spec in kept])

    def write_copies(self, /, *args: Any, **kwargs: Any) -> Any:
        """The kernel of the op that returns new values in place of writing them."""
        op = self.op
        values = mutation.with_copies(op, self.bound(args, kwargs), _dense_copy)
        results = call_values.unpacked(self.call(self.overloads[1], values), len(op.results))
        return call_values.packed(call_values.with_mutated(op, values, results))

    def batched(
        self, functional: bool, info: Any, in_dims: Sequence[Any], /, *args: Any, **kwargs: Any
    ) -> tuple[Any, Any]:
        op, values = self.op, self.bound(args, kwargs)
        dims = [*in_dims, *[None] * (len(values) - len(in_dims))]
        axes = [axis for i in op.tensor_arguments for axis in _axes(values[i], dims[i])]
        inputs = call_values.inputs_of(op, values)
        xp = Facade(namespace_for(inputs), unwrap)
        old = values if functional else self._before_write(values)
        outputs = Batch(op, TENSORS, xp, old, axes, info.batch_size, self.outputs).run()
        if not functional:
            targets = [
                None if a is None else x.movedim(a, 0) for x, a in zip(inputs, axes, strict=True)
            ]
            self._write_batch(call_values.with_inputs(op, values, targets), outputs)
            outputs = call_values.results_among(op, outputs)
        return call_values.packed(outputs), call_values.packed(
            [map_items(y, lambda _: 0) for y in outputs]
        )

    def batched_mutation(self, /, *args: Any, **kwargs: Any) -> Any:
        """Leads the op that users call to `batched`. torch's own loop takes few such schemas."""
        op, values = self.op, self.bound(args, kwargs)
        results = call_values.unpacked(self.call(self.overloads[1], values), len(op.results))
        return call_values.as_returned(op, call_values.with_mutated(op, values, results))

    def reference(self, boxed: Sequence[Any]) -> list[Any]:
        op, values = self.op, self._unboxed(boxed)
        mutation.targets(op, values)
        return self.write(values, self._computed(values))

    def with_tangents(self, boxed: Sequence[Any]) -> list[Any]:
        """Forward-mode differentiation, whose tangents come from the reference."""
        op, values = self.op, self._unboxed(boxed)
        if op.reference is None:
            raise OpNotImplementedError(f"{op.name}: a forward-mode gradient needs a reference")
        outputs = self._computed(values)
        if op.backward is not None and torch.is_grad_enabled():
            # A backward pass through the results must still run the op's own backward.
            primals = self.outputs(op.map_tensors(values, lambda x: unpack_dual(x).primal))
            duals = map(
                _with_tangent_of, call_values.flatten(outputs), call_values.flatten(primals)
            )
            outputs = call_values.unflatten(outputs, duals)
        pairs = zip(op.outputs, outputs, strict=True)
        return [y if each.differentiable else map_items(y, torch.detach) for each, y in pairs]

    def mutate_with_gradient(self, boxed: Sequence[Any]) -> list[Any]:
        op, values = self.op, self._unboxed(boxed)
        old = self._before_write(values)
        if any(each.differentiable for each in op.outputs):
            results = self.write(values, self.outputs(old))
        else:
            returned = self.call(self.overloads[1], op.map_tensors(values, torch.detach))
            results = call_values.unpacked(returned, len(op.results))
        return call_values.with_mutated(op, values, results)[: len(op.schema.returns)]

    def mutate_by_copy(self, boxed: Sequence[Any]) -> list[Any]:
        op, values = self.op, self._unboxed(boxed)
        mutation.targets(op, values)
        results = self.write(values, self.outputs(values))
        return call_values.with_mutated(op, values, results)[: len(op.schema.returns)]

    def write(self, values: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        """Copies the new values into their targets, and gives the other outputs."""
        for target, new in call_values.writes(self.op, values, outputs):
            internals.assign(target, self.fitted(target, new))
        return call_values.results_among(self.op, outputs)

    def with_mixed_dtypes(self, boxed: Sequence[Any]) -> list[Any]:
        op, values = self.op, self._unboxed(boxed)
        if dtype := precision.common_dtype(op, TENSORS.specs(op, values)):
            native = TENSORS.native_dtypes[dtype]
            values = op.map_tensors(values, lambda x: x.to(native) if x.is_floating_point() else x)
        return call_values.unpacked(self.call(self.overloads[0], values), len(op.schema.returns))

    def backward(
        self, boxed: list[Any], outputs: list[Any], cotangents: list[Any], wanted: list[Any]
    ) -> list[Any]:
        return gradients.backward(self.op, self._unboxed(boxed), outputs, cotangents, wanted)

    def program(self, absent: int, wanted: int) -> tuple[Any, ...] | None:
        """The backward as csrc/program.h runs it. Bit i of a mask stands for argument i."""
        found = trace_backward(self.op, absent, wanted)
        if found is None:
            return None
        return (
            [
                (*names.dispatcher_name(step), index, value)
                for step, index, value in found.constants
            ],
            [(step and names.dispatcher_name(step), taken) for step, taken in found.steps],
            [-1 if each is None else each for each in found.gradients],
            found.conditions,
        )

    def saved_arguments(self) -> int:
        return planner.mask(policy.saved_arguments(self.op))

    def first_order_arguments(self) -> int:
        return planner.mask(gradient.needs(self.op).arguments)

    def saved_outputs(self) -> int:
        return planner.mask(gradient.needs(self.op).outputs)

    def cotangents(self) -> int:
        return planner.mask(gradient.needs(self.op).cotangents)

    def differentiable(self) -> int:
        return planner.mask(i for i, each in enumerate(self.op.outputs) if each.differentiable)

    def npu_table(self) -> int:
        return build.npu_table()

    def compiled_autograd_table(self) -> int:
        return build.compiled_autograd_table()

    def _unboxed(self, boxed: Sequence[Any]) -> Sequence[Any]:
        if not self._has_dtypes:
            return boxed
        dtypes = {number: dtype for dtype, number in dtype_numbers().items()}
        return [
            map_items(value, dtypes.get) if each.type.base == "ScalarType" else value
            for each, value in zip(self.op.schema.arguments, boxed, strict=True)
        ]

    def _computed(self, values: Sequence[Any]) -> list[Any]:
        """The reference's outputs, as dense tensors of their own."""
        return [map_items(y, _dense_copy) for y in reference_outputs(self.op, values)]

    def _before_write(self, values: Sequence[Any]) -> Sequence[Any]:
        """`values` with a copy of each target that a backward will need."""
        op, targets = self.op, mutation.targets(self.op, values)
        records = torch.is_grad_enabled()
        if any(each.differentiable for each in op.outputs):
            saved = policy.saved_arguments(op) if records else ()
            return mutation.for_backward(op, values, torch.clone, saved)
        for x in targets:
            if (records and x.requires_grad) or unpack_dual(x).tangent is not None:
                raise gradient.missing_gradient(op)
        return values

    def _write_batch(self, targets: Sequence[Any], outputs: Sequence[Any]) -> None:
        op = self.op
        for index in op.mutated:
            if not call_values.flatten([targets[index]]):
                name = op.schema.arguments[index].name
                raise OpValueError(
                    f"{op.name}: under vmap, '{name}' is written, so must be batched"
                )
        self.write(targets, outputs)

    def _refuse_devices(self, values: Sequence[Any]) -> None:
        places = ", ".join(
            f"'{self.op.schema.arguments[index].name}' is on {tensor.device}"
            for index in self.op.tensor_arguments
            for tensor in call_values.flatten([values[index]])
        )
        raise OpValueError(f"{self.op.name}: its tensors must be on one device, but {places}")


internals.hide_from_dynamo(planner.plan, *filter(inspect.isfunction, vars(Binding).values()))


def native_dtypes(value: Any) -> Any:
    """The value of a ScalarType argument, which may be spelled as a name, as torch takes it."""
    if isinstance(value, list | tuple):
        return [native_dtypes(item) for item in value]
    return TENSORS.native_dtypes.get(value, value) if isinstance(value, str) else value


def _with_tangent_of(dual: Any, primal: Any) -> Any:
    tangent = unpack_dual(dual).tangent
    return primal if tangent is None else make_dual(primal, tangent)


def _dense_copy(tensor: Any) -> Any:
    return tensor.clone(memory_format=torch.contiguous_format)


def _axes(value: Any, dims: Any) -> list[int | None]:
    if isinstance(value, list):
        pairs = zip(value, dims or [None] * len(value), strict=True)
        return [dim for item, dim in pairs if item is not None]
    return [] if value is None else [dims]
