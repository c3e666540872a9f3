"""A Python kernel in a graph: one step that calls back into Python when the graph runs."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from mindspore import Tensor, ops

from unified_ops.adapters.common import call_values, facade, graph_call, mutation
from unified_ops.adapters.common.functions import as_tuple
from unified_ops.adapters.mindspore import amp, autograd, compiler, internals
from unified_ops.adapters.mindspore.graph import generated
from unified_ops.adapters.mindspore.graph.primitives import Function
from unified_ops.adapters.mindspore.tensors import TENSORS
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.schema.binding import Values
from unified_ops.core.shapes.dims import is_known
from unified_ops.core.shapes.spec import TensorSpec


class _Outputs:
    """Runs the op and holds its outputs. The compiler would try to unpack a plain tuple."""

    def __init__(self, op: Definition, specs: Values, *tensors: Tensor) -> None:
        with internals.no_grad():
            given = call_values.with_inputs(op, specs, tensors)
            values = mutation.with_copies(op, given, autograd.copy)
            function = facade.function_of("mindspore", op)
            returned = amp.switched_off(call_values.call_with, function, op, values)
        self.tensors = graph_call.in_node_order(op, call_values.as_outputs(op, values, returned))
        internals.synchronize()  # The graph does not wait for eager ops.


def _opaque(function: Function) -> Function:
    """A callable with no source, which the compiler therefore leaves to Python."""
    wrapper = functools.lru_cache(maxsize=0)(function)
    del wrapper.__wrapped__
    return wrapper


def _refusal(op: Definition, problem: str) -> Exception:
    return OpNotImplementedError(f"{op.name}: its kernel is in Python, and {problem}")


def check_in_backward(op: Definition) -> None:
    if internals.is_recording():
        raise _refusal(op, "the backward of grad(jit(f)) cannot run that. Use jit(grad(f))")


def node(op: Definition, specs: Values, outputs: Sequence[TensorSpec]) -> Function:
    """A function of t0, t1... that computes `outputs`. It writes no input, and has no gradient."""
    if op.effect:
        raise _refusal(op, "a graph would drop its effect. Call it in PyNative mode")
    if op.mutated and internals.RELEASE.series < (2, 10):
        raise _refusal(
            op, f"a graph of {internals.RELEASE} would lose its write. Use PyNative mode"
        )
    if compiler.export_format():
        raise _refusal(op, "mindspore.export cannot save Python. Give the op a C++ kernel")
    tensors = generated.names("t", len(call_values.inputs_of(op, specs)))
    passed = ", ".join(f"_uo_stop({each})" for each in tensors)
    lines = [f"out = _uo_run({passed})", "pick = _uo_pick"]
    # Tell the compiler the dtype and shape of each output. It cannot infer them from Python.
    for index, spec in enumerate(outputs):
        y, dtype = f"y{index}", str(TENSORS.native_dtype(op, spec.dtype)).lower()
        dims = (str(n) if is_known(n) else f"_uo_shape({y})[{d}]" for d, n in enumerate(spec.shape))
        lines.append(f"{y} = pick(out, {index})  # @jit.typing: () -> tensor_type[{dtype}]")
        lines.append(f"{y} = _uo_stop(_uo_reshape({y}, {as_tuple(dims)}))")
    lines.append(f"return {generated.packed(generated.names('y', len(outputs)))}")
    run = _opaque(functools.partial(_Outputs, op, specs))
    pick = _opaque(lambda out, index: out.tensors[index])
    namespace = {"stop": ops.StopGradient(), "reshape": ops.Reshape(), "shape": ops.Shape()}
    return generated.function(tensors, lines, run=run, pick=pick, **namespace)
