"""One call of an op as a node of a graph, with its gradients of every order.

In generated source, the call's tensors are t0, t1..., its outputs are y0, y1... in node order, and
the gradients of those outputs are g0, g1...
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, cast

from mindspore import ops

from unified_ops.adapters.common import call_values, graph_call
from unified_ops.adapters.common.differentiation import HIGHER_ORDER
from unified_ops.adapters.common.functions import as_tuple
from unified_ops.adapters.mindspore import formats, target
from unified_ops.adapters.mindspore.graph import (
    generated,
    primitives,
    python_kernels,
    saved_results,
    tracing,
)
from unified_ops.adapters.mindspore.graph.generated import Function, function, items, names, packed
from unified_ops.core import lowering
from unified_ops.core.autodiff import gradient, policy
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.kernel import Kernel
from unified_ops.core.errors import OpNotImplementedError, UnifiedOpsError
from unified_ops.core.schema.binding import Values, map_items
from unified_ops.core.shapes.spec import TensorSpec
from unified_ops.core.xp.array import Array
from unified_ops.core.xp.functions import Namespace
from unified_ops.core.xp.reference import run_reference
from unified_ops.kernels.runtime.choice import (
    has_python_kernel,
    kernel_for,
    kernels_on,
    why_draws_differ,
)


def node_for(op: Definition, specs: Values) -> tracing.Planned:
    call = Call(op, specs, {})
    return tracing.Planned(call.inferred, None if call.needs_its_twin else call.node())


def _node_in_backward(op: Definition, specs: Values) -> tracing.Planned:
    if has_python_kernel(op, target.device()[0]) and Call(op, specs, {}).is_in_python:
        python_kernels.check_in_backward(op)
    return node_for(op, specs)


def _kernel_for(op: Definition, specs: Values) -> Kernel | None:
    """Choose a kernel. A graph learns formats only as it runs, so declared formats go first."""
    device = target.device()
    if device[0] == "cuda":
        if op.declared.reference is None or (op.effect and kernels_on(op, "cuda")):
            raise OpNotImplementedError(
                f"{op.name}: on a GPU, MindSpore runs its kernels only in PyNative mode"
            )
        return None
    if named := {name for each in kernels_on(op, device[0]) for name in each.formats}:
        pairs = zip(op.schema.arguments, specs, strict=True)
        tiled = [map_items(v, formats.tiled) if each.name in named else v for each, v in pairs]
        with contextlib.suppress(UnifiedOpsError):
            if kernel := kernel_for(op, tiled, device, "mindspore", is_trial=True):
                return kernel
    return kernel_for(op, specs, device, "mindspore")


class Call:
    """One call. `settings` were set on an object of the op's class, such as `recompute`."""

    def __init__(self, op: Definition, specs: Values, settings: Mapping[str, Any]) -> None:
        self.op, self.specs, self.settings = op, specs, settings
        self.inferred = op.infer(specs)
        self.inputs: list[TensorSpec] = call_values.inputs_of(op, specs)
        self.outputs: list[TensorSpec] = graph_call.in_node_order(op, self.inferred)
        kernel = _kernel_for(op, specs)
        self.is_in_python = kernel is not None and kernel.framework is not None
        self.has_kernel = kernel is not None and not self.is_in_python
        # With sizes that depend on the data, the graph holds the op's padded twin (core/lowering).
        self.needs_its_twin = self.has_kernel and lowering.is_bounded(self.inferred)
        places = call_values.with_inputs(op, specs, range(len(self.inputs)))
        saved = policy.saved_arguments(op) if gradient.has_gradient(op) else ()
        # The indices of the inputs that the op writes, and of those that its gradient reads.
        self.targets: list[int] = call_values.flatten(places[index] for index in op.mutated)
        self.saved: list[int] = call_values.flatten(places[index] for index in saved)
        floating = [map_items(y, lambda spec: spec.dtype.is_floating) for y in self.inferred]
        marks = [
            marked if each.differentiable else map_items(marked, lambda _: False)
            for each, marked in zip(op.outputs, floating, strict=True)
        ]
        self.differentiable: list[bool] = graph_call.in_node_order(op, marks)
        self.t, self.y = names("t", len(self.inputs)), names("y", len(self.outputs))
        self.g = names("g", len(self.outputs))

    def node(self) -> Function:
        """The function that computes the outputs from t0, t1... It writes no input."""
        count = len(self.inputs)
        if self.is_in_python:
            return self._linked(python_kernels.node(self.op, self.specs, self.outputs))
        if not self.has_kernel:
            if self.op.backward is None and any(self.differentiable):
                return self._by_reference()
            return self._with_gradient(self._by_reference())
        node = primitives.node(self.op.name, self.text(), len(self.outputs))
        primitives.configure(node, self.settings, self.op, self.specs)
        saved_results.note_tiles(node, self.op.name, self.outputs)
        if self.op.effect:
            return self._linked(self._reshaped(primitives.with_effect(node, count)))
        if not isinstance(node, primitives.CpuNode):
            return self._with_gradient(node)
        # Primitives with equal attributes would share a `bprop`, and this one is for these shapes.
        node.add_prim_attr("unified_ops_shapes", str([each.shape for each in self.inputs]))
        node.bprop = generated.deferred(count + 2, self.bprop)
        return self._reshaped(node)

    def _reshaped(self, node: ops.Primitive) -> Function:
        outputs = primitives.in_shape(items("out", len(self.outputs)), self.outputs)
        lines = [f"out = _uo_node({', '.join(self.t)})", f"return {packed(outputs)}"]
        return function(self.t, lines, node=node, reshape=ops.Reshape())

    @property
    def needs_a_cell(self) -> bool:
        """Whether `node` gets its gradient from a cell's `bprop`, and not from a primitive's."""
        if self.is_in_python or self.op.effect:
            return True
        return target.device()[0] != "cpu" if self.has_kernel else self.op.backward is not None

    def text(self) -> str:
        return graph_call.encode(self.op, self.specs, self.inferred)

    def bprop(self) -> Function:
        """A function of t0, t1..., `out` and `dout` that gives the gradient of each tensor."""
        count = len(self.outputs)
        given = primitives.in_shape(items("out", count) + items("dout", count), self.outputs * 2)
        lines = [f"return _uo_gradients({', '.join([*self.t, *given])})"]
        parameters = [*self.t, "out", "dout"]
        return function(parameters, lines, gradients=self._gradients(), reshape=ops.Reshape())

    def _with_gradient(self, forward: Function) -> Function:
        saved_results.start()
        if not gradient.needs(self.op).outputs:
            return generated.cell(len(self.t), forward, self.bprop)
        # Under `grad(jit(f))`, all calls of one cell get the same `out`. So the outputs are passed
        # to the cell as inputs.
        return self._linked(forward)

    def _linked(self, forward: Function) -> Function:
        """`forward`, followed by the cell from `link`, which supplies the gradient."""
        saved_results.start()
        passed = ", ".join([*self.t, *(f"_uo_stop({y})" for y in items("out", len(self.y)))])
        lines = [f"out = _uo_forward({', '.join(self.t)})", f"return _uo_link({passed})"]
        stop = saved_results.as_result(ops.StopGradient())
        return function(self.t, lines, forward=forward, stop=stop, link=self.link())

    def link(self) -> Function:
        """A cell of t... and y... that returns y... unchanged, and has the op's gradient."""
        everything = [*self.t, *self.y]

        def bprop() -> Function:
            # Link the outputs again, so that they have a gradient in the next order too.
            zeros = [f"_uo_zeros({each})" for each in items("dout", len(self.y))]
            found = [*_parts("found", len(self.t)), *zeros]
            lines = [
                f"again = _uo_link({', '.join(everything)})",
                f"found = _uo_bprop({', '.join(self.t)}, again, dout)",
                f"return {as_tuple(found)}",
            ]
            namespace = {"link": self.link(), "bprop": self.bprop(), "zeros": ops.ZerosLike()}
            return function([*everything, "out", "dout"], lines, **namespace)

        forward = function(everything, [f"return {packed(self.y)}"])
        return generated.cell(len(everything), forward, bprop)

    def guard(self) -> Function:
        """A cell that returns a tensor unchanged, and fails if the graph needs its gradient."""
        error, parameters = gradient.missing_gradient(self.op), ["t0", "out", "dout"]
        forward = function(["t0"], ["return t0"])
        return generated.cell(
            1, forward, lambda: _refusing(self.op, error, parameters, ["dout"], [0])
        )

    def _gradients(self) -> Function:
        op, everything = self.op, [*self.t, *self.y, *self.g]
        if not any(self.differentiable):
            # The results are constants. But a write must not silently cut its target's gradient.
            return _refusing(op, gradient.missing_gradient(op), everything, self.t, self.targets)
        if not gradient.has_gradient(op):
            error = gradient.missing_gradient(op)
            return _refusing(op, error, everything, self.t, range(len(self.t)))
        return policy.gradients(op, _Backward(self))

    def _by_reference(self) -> Function:
        traced = tracing.trace(self.reference, self.inputs, node_for)
        # Copy, because the reference may return an input, and a later write to the result must not
        # change that input.
        outputs = [
            f"_uo_copy(out[{index}])" if differentiable else f"_uo_copy(_uo_stop(out[{index}]))"
            for index, differentiable in enumerate(self.differentiable)
        ]
        lines = [f"out = _uo_traced({', '.join(self.t)})", f"return {packed(outputs)}"]
        copy, stop = saved_results.copying(), ops.StopGradient()
        return function(self.t, lines, traced=traced, copy=copy, stop=stop)

    def reference(self, xp: Namespace, arrays: Sequence[Array]) -> list[Array]:
        values = call_values.with_inputs(self.op, self.specs, arrays)
        return graph_call.in_node_order(self.op, run_reference(self.op, xp, values, self.inferred))


class _Backward(policy.Backward[Function]):
    """Builds the backward as a function of t..., y... and g... Unused gradients are dropped."""

    # A graph does not say whether it will be differentiated again.
    is_recorded = True

    def __init__(self, call: Call) -> None:
        self._call, self._current = call, _Current()
        self.xp = cast(Namespace, self._current)
        self._specs = [*call.inputs, *call.outputs, *call.outputs]
        self._everything = [*call.t, *call.y, *call.g]

    def written(self, xp: Namespace) -> Function:
        call, op = self._call, self._call.op
        count, outputs = len(call.inputs), len(call.outputs)

        def gradients(current: Namespace, arrays: Sequence[Array]) -> list[Array]:
            self._current.xp, inputs = current, arrays[:count]
            values = call_values.with_inputs(op, call.specs, inputs)
            results, cotangents = (
                graph_call.from_node_order(op, call.inferred, arrays[start : start + outputs])
                for start in (count, count + outputs)
            )
            floating = [x if x.kind.is_floating else None for x in inputs]
            wanted = call_values.unflatten(
                [values[index] for index in op.tensor_arguments], floating
            )
            missing = gradient.not_a_number
            found = gradient.run_backward(op, xp, values, results, cotangents, wanted, missing)
            supply = iter(call_values.flatten(found))
            return [next(supply) if x.kind.is_floating else current.zeros_like(x) for x in inputs]

        return tracing.trace(gradients, self._specs, _node_in_backward)

    def derived(self) -> Function:
        call = self._call

        def loss(xp: Namespace, arrays: Sequence[Array]) -> list[Array]:
            outputs = call.reference(xp, arrays[: len(call.inputs)])
            triples = zip(outputs, arrays[-len(outputs) :], call.differentiable, strict=True)
            return [_weighted_sum(xp, [(y, g) for y, g, counts in triples if counts])]

        # Leave the outputs out. Reading one that is written would give the `bprop` an effect.
        used = [*call.t, *call.g]
        traced = tracing.trace(loss, [*call.inputs, *call.outputs], node_for)
        number = function(used, [f"return _uo_traced({', '.join(used)})[0]"], traced=traced)
        return _differentiated(number, self._everything, used, len(call.inputs))

    def linked(self) -> Function:
        return generated.cell(len(self._specs), self.written(self.xp), self._second_order)

    def _second_order(self) -> Function:
        """The `bprop` of `written`. The outputs get zeros, since the reference computes them."""
        call, everything = self._call, self._everything
        parameters = [*everything, "out", "dout"]
        error = why_draws_differ(call.op, target.device()[0], HIGHER_ORDER)
        if call.op.reference is None:
            error = gradient.missing_higher_order(call.op)
        if error is not None:
            return _refusing(call.op, error, parameters, everything, range(len(everything)))
        again = names("h", len(call.inputs))

        def weigh(xp: Namespace, arrays: Sequence[Array]) -> list[Array]:
            pairs = zip(arrays[: len(again)], arrays[len(again) :], strict=True)
            return [_weighted_sum(xp, [pair for pair in pairs if pair[0].kind.is_floating])]

        weighed = tracing.trace(weigh, [*call.inputs, *call.inputs], node_for)
        lines = [
            f"first = _uo_derived({', '.join(everything)})",
            f"return _uo_weighed({', '.join([*_parts('first', len(again)), *again])})[0]",
        ]
        loss = function([*everything, *again], lines, derived=self.derived(), weighed=weighed)
        passed = [*everything, *_parts("dout", len(again))]
        return _differentiated(loss, parameters, passed, len(everything))


class _Current:
    """Forwards to the `xp` of the current trace."""

    xp: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.xp, name)


def _weighted_sum(xp: Namespace, pairs: Sequence[tuple[Array, Array]]) -> Array:
    """The sum of each output times its cotangent. It replaces `vjp`, which needs fixed shapes."""
    wide = xp.float64 if any(y.dtype == xp.float64 for y, _ in pairs) else xp.float32
    first, *others = (xp.sum(xp.astype(y, wide) * xp.astype(g, wide)) for y, g in pairs)
    return sum(others, first)


def _differentiated(
    loss: Function, parameters: Sequence[str], passed: Sequence[str], count: int
) -> Function:
    """Gives the gradients of `loss` for the first `count` of the values `passed` to it."""
    # Pass casts. With a tensor that the graph writes, `loss` would need an extra ordering input,
    # which nothing supplies.
    plain = ", ".join(f"_uo_cast({each}, _uo_dtype({each}))" for each in passed)
    # Use `J`, because `grad` drops the gradient of a constant and shifts the later ones. Item 0 of
    # the result is for the weights.
    lines = [
        f"value, pull_back = _uo_J(_uo_loss)({plain})",
        "found = pull_back(_uo_ones(value))",
        f"return {as_tuple(_parts('found', count + 1)[1:])}",
    ]
    namespace = {"cast": ops.Cast(), "dtype": ops.DType(), "ones": ops.OnesLike()}
    return function(parameters, lines, loss=loss, J=ops.Primitive("J"), **namespace)


def _refusing(
    op: Definition,
    error: Exception,
    parameters: Sequence[str],
    inputs: Sequence[str],
    refused: Sequence[int],
) -> Function:
    """Gives a zero gradient for each input, but fails if the graph needs one that is `refused`."""
    nodes = {f"refuse{index}": primitives.node(op.name, f"!{error}", 1) for index in refused}
    gradients = (
        f"_uo_refuse{index}({name})" if index in refused else f"_uo_zeros({name})"
        for index, name in enumerate(inputs)
    )
    return function(parameters, [f"return {as_tuple(gradients)}"], zeros=ops.ZerosLike(), **nodes)


def _parts(name: str, count: int) -> list[str]:
    return [f"{name}[{index}]" for index in range(count)]
