"""One call of an op in a graph, with its reads and writes kept in the program's order."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from mindspore import ops

from unified_ops.adapters.common import call_values, graph_call, precision
from unified_ops.adapters.common.functions import as_tuple
from unified_ops.adapters.mindspore import amp, internals
from unified_ops.adapters.mindspore.graph import primitives, saved_results
from unified_ops.adapters.mindspore.graph.generated import Function, function, items, names, packed
from unified_ops.adapters.mindspore.graph.nodes import Call
from unified_ops.adapters.mindspore.graph.tracing import Planned
from unified_ops.adapters.mindspore.tensors import TENSORS
from unified_ops.core.autodiff import gradient
from unified_ops.core.definition.definition import Definition
from unified_ops.core.schema.binding import Values
from unified_ops.core.shapes.spec import TensorSpec


@functools.cache
def _claim() -> ops.Primitive:
    """A primitive that claims to write its input, but does nothing.

    A `Load` node orders a read among the writes. The compiler adds one only for a tensor that it
    knows to be written, and it does not know that inside a function that was called before with the
    same shapes. So we cast each input, claim to write the cast, and read it through a second cast.
    The compiler then removes the claim and any needless cast, but keeps the `Load`.
    """
    return primitives.writing(ops.Primitive("identity"), 1, [0])


def read(tensor: str, dtype: Any, namespace: dict[str, Any]) -> str:
    """Source that reads a tensor as `dtype`, after earlier writes. It adds to `namespace`."""
    name = str(dtype).lower()
    namespace.update({name: dtype}, cast=ops.Cast(), claim=_claim(), is_constant=ops.isconstant)
    source = f"_uo_cast(_uo_claim(_uo_cast({tensor}, _uo_{name})), _uo_{name})"
    # The compiler casts a constant in NumPy, which has no float8.
    return f"({tensor} if _uo_is_constant({tensor}) else {source})" if "float8" in name else source


def call_of(op: Definition, specs: Values, settings: Mapping[str, Any], low: str | None) -> Call:
    """The call that a graph makes for these values, in the dtypes that mixed precision gives.

    A mixture of dtypes that the op refuses is cast even if `low` is None.
    """
    internals.require(internals.GRAPHS, op.name)
    dtypes = amp.cast_dtypes(op, specs, low)
    specs = precision.with_casts(op, specs, dtypes, lambda x, dtype: TensorSpec(x.shape, dtype))
    return Call(op, specs, settings)


def planned(settings: Mapping[str, Any], low: str | None, op: Definition, specs: Values) -> Planned:
    """Plan a call that a traced front makes for the user. Its writes are made in place."""
    call = call_of(op, specs, settings, low)
    if call.needs_its_twin:
        return Planned(call.inferred, None)
    lines, namespace, results = _body(call, specs, call.t)
    lines.append(f"return {packed(call_values.flatten(results) or ['0'])}")
    return Planned(call.inferred, function(call.t, lines, **namespace), writes=True)


def entry(call: Call, specs: Values, parameters: Sequence[str], tensors: Sequence[str]) -> Function:
    """The function of `parameters` that makes `call`.

    `tensors` has an expression for each input, in terms of `parameters`. `specs` describes the
    inputs before any cast.
    """
    op, (lines, namespace, results) = call.op, _body(call, specs, tensors)
    returned = call_values.with_mutated(op, call_values.with_inputs(op, specs, tensors), results)
    lines.append(f"return {_source(call_values.as_returned(op, returned))}")
    return function(parameters, lines, **namespace)


def _body(
    call: Call, specs: Values, tensors: Sequence[str]
) -> tuple[list[str], dict[str, Any], list[Any]]:
    """The lines that make the call, the names that they use, and the source of each result."""
    op = call.op
    namespace: dict[str, Any] = {}
    dtypes = (TENSORS.native_dtypes[spec.dtype] for spec in call.inputs)
    passed = [read(each, dtype, namespace) for each, dtype in zip(tensors, dtypes, strict=True)]
    targets = [tensors[place] for place in call.targets]
    in_place = _writes_in_place(call, call_values.inputs_of(op, specs))
    if in_place:
        for place in set(call.targets).difference(call.saved):
            passed[place] = tensors[place]
        passed += targets
    namespace["node"] = _writer(call) if in_place else call.node()
    lines = [f"_uo_out = _uo_node({', '.join(passed)})"]
    outputs = items("_uo_out", len(call.outputs))
    if targets and (not in_place or any(call.differentiable)):
        # After a write in place, this copies the tensor onto itself, which is free on the CPU. The
        # copy tells the compiler that later uses of the tensor get their gradient through this op.
        internals.require(internals.GRAPH_WRITES, op.name)
        namespace["copy"] = saved_results.marked(internals.InplaceCopy(), op.name, [0])
        for old, new in zip(targets, outputs[-len(targets) :], strict=True):
            # Compute every output before copying any. A `Depend` on a tuple would not order them.
            after_all = functools.reduce("_uo_depend({}, {})".format, outputs, new)
            lines.append(f"_uo_copy({old}, {after_all})")
    results = call_values.results_among(op, graph_call.from_node_order(op, call.inferred, outputs))
    return lines, {"depend": primitives.Depend(), **namespace}, results


def _writes_in_place(call: Call, given: Sequence[TensorSpec]) -> bool:
    """Whether the kernel writes its targets itself. If not, new values are copied into them."""
    # An output that the backward reads needs its own memory, so that no later write changes it.
    is_saved = bool(gradient.needs(call.op).outputs)
    is_cast = any(given[place].dtype != call.inputs[place].dtype for place in call.targets)
    return bool(call.targets) and call.has_kernel and not (is_saved or is_cast or call.settings)


def _writer(call: Call) -> Function:
    """Like `call.node()`, but the targets are passed again at the end, and the kernel writes them.

    The gradient comes from separate cells before or after the node, because `grad(jit(f))` fails on
    a cell with a `bprop` that writes.
    """
    op, targets = call.op, names("w", len(call.targets))
    results = call.outputs[: -len(targets)]
    node = primitives.writer(op.name, call.text(), len(call.t), len(results), call.targets)
    node = saved_results.marked(node, op.name, call.targets)
    saved_results.note_tiles(node, op.name, results)
    if op.effect:
        primitives.with_effect(node, len(call.t))
    namespace = {"node": node, "depend": primitives.Depend(), "reshape": ops.Reshape()}
    written = targets
    if not any(call.differentiable):
        # Each target needs its own guard. The compiler analyses a cell once for equal shapes, and
        # would then mark only the first of them as written.
        namespace.update({f"guard_{each}": call.guard() for each in targets})
        written = [f"_uo_guard_{each}({each})" for each in targets]
    passed = dict(enumerate(call.t)) | dict(zip(call.targets, written, strict=True))
    outputs = primitives.in_shape(items("out", len(results) + 1)[:-1], results)
    outputs += [f"_uo_depend({each}, out)" for each in targets]
    returned = packed(outputs)
    if any(call.differentiable):
        namespace["link"], returned = call.link(), f"_uo_link({', '.join([*call.t, *outputs])})"
    lines = [f"out = _uo_node({', '.join(passed.values())})", f"return {returned}"]
    return function([*call.t, *targets], lines, **namespace)


def _source(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_source, value))}]"
    return as_tuple(map(_source, value)) if isinstance(value, tuple) else str(value)
