"""A kernel written in Python, as one step of a graph that calls back into Python when it runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mindspore import Tensor, ops

from unified_ops.adapters.common import call_values, facade, graph_call, mutation
from unified_ops.adapters.mindspore import autograd, internals
from unified_ops.adapters.mindspore.graph import generated
from unified_ops.adapters.mindspore.graph.primitives import Function
from unified_ops.adapters.mindspore.tensors import TENSORS
from unified_ops.core.definition.definition import Definition
from unified_ops.core.schema.binding import Values
from unified_ops.core.shapes.dims import is_known
from unified_ops.core.shapes.spec import TensorSpec


class _Call:
    """The compiler does not read the methods of an ordinary object. It runs them with the graph."""

    def __init__(self, op: Definition, specs: Values) -> None:
        self._op, self._specs = op, specs

    def run(self, *tensors: Tensor) -> tuple[Any, ...]:
        op = self._op
        with internals.no_grad():
            given = call_values.with_inputs(op, self._specs, tensors)
            values = mutation.with_copies(op, given, autograd.copy)
            returned = call_values.call_with(facade.function_of("mindspore", op), op, values)
        return tuple(graph_call.in_node_order(op, call_values.as_outputs(op, values, returned)))


def node(op: Definition, specs: Values, outputs: Sequence[TensorSpec]) -> Function:
    """Gives those outputs from t0, t1... It writes nothing, and has no gradient."""
    tensors = generated.names("t", len(call_values.inputs_of(op, specs)))
    lines = [f"out = _uo_call.run({', '.join(f'_uo_stop({each})' for each in tensors)})"]
    # The compiler knows nothing of what Python gives, unless it is told.
    for index, spec in enumerate(outputs):
        y, dtype = f"y{index}", str(TENSORS.native_dtype(op, spec.dtype)).lower()
        dims = [
            dim if is_known(dim) else f"_uo_shape({y})[{d}]" for d, dim in enumerate(spec.shape)
        ]
        lines.append(f"{y} = out[{index}]  # @jit.typing: () -> tensor_type[{dtype}]")
        lines.append(f"{y} = _uo_stop(_uo_reshape({y}, ({''.join(f'{dim}, ' for dim in dims)})))")
    lines.append(f"return {generated.packed(generated.names('y', len(outputs)))}")
    namespace = {"stop": ops.StopGradient(), "reshape": ops.Reshape(), "shape": ops.Shape()}
    return generated.function(tensors, lines, call=_Call(op, specs), **namespace)
