"""Turn a function written in `xp` into source that MindSpore can compile and differentiate.

The function runs on placeholder arrays, which write one call of a primitive for each operation. If
it branches on a dynamic dimension or on data, it runs once for each way, and the generated source
has the same branch.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import mindspore
import numpy as np

from unified_ops.adapters.common import call_values, front, graph_call
from unified_ops.adapters.common.functions import indented
from unified_ops.adapters.mindspore import generators, internals
from unified_ops.adapters.mindspore.graph.primitives import Function
from unified_ops.adapters.mindspore.graph.script import (
    Condition,
    Element,
    Fork,
    Name,
    Number,
    Real,
    Script,
)
from unified_ops.adapters.mindspore.tensors import TENSORS
from unified_ops.adapters.mindspore.xp.primitives import ArrayPrimitives, primitive
from unified_ops.core import lowering
from unified_ops.core.definition.definition import Definition
from unified_ops.core.dtypes import DType
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.plugins.operators import Operators
from unified_ops.core.schema.binding import Values
from unified_ops.core.shapes.dims import UNKNOWN, NeedsKnownDimension, is_known
from unified_ops.core.shapes.spec import TensorSpec
from unified_ops.core.source import define_function
from unified_ops.core.xp import formulas, shapes
from unified_ops.core.xp.array import Array, unwrap
from unified_ops.core.xp.functions import Namespace
from unified_ops.core.xp.primitives import Formula, Shape

Traceable = Callable[[Namespace, list[Array]], Sequence[Any]]


class Planned(NamedTuple):
    """One call of a plain op. If `function` is None, the graph must call the padded twin.

    `function` takes the call's tensors, and gives its outputs in node order. If `writes` is true,
    it writes in place and gives only the results.
    """

    inferred: Values
    function: Function | None
    writes: bool = False


NodeFor = Callable[[Definition, Values], Planned]

_MOST_PATHS = 64
ARRAYS = call_values.Tensors("xp", (Array,), TENSORS.native_dtypes)
_SIGNS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
}


def trace(function: Traceable, specs: Sequence[TensorSpec], node_for: NodeFor) -> Function:
    """A function of t0, t1... that returns a tuple: what `function(xp, arrays)` gives.

    `node_for(op, specs)` serves the calls of `xp.ops`. A result may be one of the inputs.
    """
    namespace: dict[str, Any] = {}
    errors: list[Exception] = []
    paths = 0

    def block(choices: tuple[bool, ...]) -> str:
        nonlocal paths
        writer = _Writer(Script(choices, namespace), node_for, Name("t0") if specs else None)
        inputs = [writer.array(Name(f"t{index}"), spec) for index, spec in enumerate(specs)]
        lines = writer.script.lines
        try:
            results = unwrap(list(function(writer.xp, inputs)))
            lines.append(f"return {writer.script.source(results)}")
        except Fork as fork:
            paths += 1
            if paths == _MOST_PATHS or len(choices) == _MOST_PATHS // 4:
                raise NeedsKnownDimension(
                    "a MindSpore graph cannot loop on a value that it knows only when it runs"
                ) from None
            ways = (indented(block((*choices, way))) for way in (True, False))
            lines.append(f"if {fork.args[0]}:\n{next(ways)}else:\n{next(ways)}")
        except Exception as error:
            if not choices or isinstance(error, NeedsKnownDimension):
                raise
            errors.append(error)
            lines.append(f"raise RuntimeError({str(error)!r})")
        return "\n".join(lines)

    body = block(())
    if len(errors) > paths:
        raise errors[0]
    parameters = ", ".join(f"t{index}" for index in range(len(specs)))
    traced = define_function(f"def traced({parameters}):\n{indented(body)}", "traced", namespace)
    internals.exempt_from_casts(traced)
    return traced


def writer_of(xp: Namespace) -> _Writer:
    """For the `xp` of a trace."""
    return cast(_Namespace, xp).writer


class _Writer(ArrayPrimitives[Name]):
    """Writes each operation as a line of source. Its tensors are the names of variables."""

    tensor_class = Name
    symbols = (Number, Real)

    def __init__(self, script: Script, node_for: NodeFor, anchor: Name | None) -> None:
        """`anchor` names any one input. `constant` uses it to hide a NaN from the compiler."""
        self.script, self._node_for, self._anchor = script, node_for, anchor
        self._primitives: dict[Any, Name] = {}
        self._constants: dict[Any, Name] = {}
        # The variables that the compiler can compute as constants.
        self._fixed: set[Name] = set()
        # The shape of each variable that is an array.
        self.shapes: dict[Name, Shape] = {}
        self.xp = _Namespace(self)

    def array(self, name: Name, spec: TensorSpec) -> Array:
        shape = tuple(dim if is_known(dim) else None for dim in spec.shape)
        self.shapes[name] = self.completed(name, shape)
        return Array(self.xp, name, self.shapes[name], self.dtypes[spec.dtype])

    def _primitive(self, name: str, *settings: Any) -> Name:
        key = name, settings
        if key not in self._primitives:
            self._primitives[key] = self.script.closed_over(primitive(name, *settings))
        return self._primitives[key]

    def call(self, name: str, *args: Any, settings: tuple[Any, ...] = ()) -> Name:
        result = self._called(self._primitive(name, *settings), args)
        if all(each in self._fixed for each in call_values.flatten(args) if isinstance(each, Name)):
            self._fixed.add(result)
        return result

    def formula(self, name: str, dtype: DType) -> Formula | None:
        found = super().formula(name, dtype)
        if self.is_on_cpu and name in ("argmax", "cumulative_sum"):
            return formulas.padded_along(name, found)
        return formulas.padded_matmul if self.is_on_cpu and name == "matmul" else found

    def elementwise(self, name: str, *tensors: Name) -> Name:
        # The compiler removes `x + 0`, which would leave -0 unchanged. So subtract the negation.
        if name == "add" and not self._fixed.isdisjoint(tensors):
            other, fixed = sorted(tensors, key=self._fixed.__contains__)
            return self.call("Sub", other, self.call("Neg", fixed))
        return super().elementwise(name, *tensors)

    def slice(self, tensor: Name, shape: Shape, axis: int, part: slice) -> Name:
        is_fixed = all(each is None or is_known(each) for each in (part.start, part.stop))
        if not self.is_on_cpu or (is_fixed and all(map(is_known, shapes.replaced(shape, axis)))):
            return super().slice(tensor, shape, axis, part)
        # StridedSlice crashes when another dimension turns out to be 0, and its gradient fails
        # when the slice is empty.
        positions = super().slice(self.count_to(shape[axis]), (shape[axis],), 0, part)
        if is_fixed:
            return super().take(tensor, positions, axis)
        return self._gathered(tensor, shape, positions, axis)

    def take(self, tensor: Name, positions: Name, axis: int) -> Name:
        if not self.is_on_cpu or all(map(is_known, self.shapes.get(positions, ()))):
            return super().take(tensor, positions, axis)
        return self._gathered(tensor, self.shapes[tensor], positions, axis)

    def _gathered(self, tensor: Name, shape: Shape, positions: Name, axis: int) -> Name:
        """`take` through GatherNd, because Gather's gradient fails if there are no positions."""
        if not all(map(is_known, shapes.replaced(shape, axis))):
            return super().take(tensor, positions, axis)
        order = (axis, *range(1, axis), 0, *range(axis + 1, len(shape)))
        rows = self.permute(tensor, order) if axis else tensor
        found = self.call("GatherNd", rows, self.call("ExpandDims", positions, 1))
        return self.permute(found, order) if axis else found

    def _called(self, callee: Any, args: Values) -> Name:
        return self.script.assign(f"{{}}({', '.join(['{}'] * len(args))})", callee, *args)

    def result(self, results: Name, index: int) -> Name:
        return self.script.assign("{}[{}]", results, index)

    def completed(self, tensor: Name, shape: Shape) -> Shape:
        def read(axis: int) -> Any:
            return self.script.number(Number, "{}({})[{}]", self._primitive("Shape"), tensor, axis)

        return tuple(read(axis) if dim is None else dim for axis, dim in enumerate(shape))

    def joined(self, first: Number, second: Number) -> Number:
        for larger, smaller in ((first, second), (second, first)):
            if smaller.sources <= larger.sources:
                return larger
        found = first + (first == 1) * (second - 1)
        found.sources = first.sources | second.sources
        return found

    def python_type(self, symbol: object) -> type:
        return float if isinstance(symbol, Real) else bool if isinstance(symbol, Condition) else int

    def number(self, value: Any, dtype: DType) -> Name:
        xp = self.xp
        if isinstance(value, Element):
            return self.cast(value.tensor, dtype)
        if isinstance(value, Real):
            widest = xp.float64 if self.is_on_cpu else xp.float32
            operands = (xp.asarray(each, dtype=widest) for each in (value.first, value.second))
            return xp.astype(_SIGNS[value.sign](*operands), self.dtypes[dtype]).tensor
        if isinstance(value, Number):
            exact = self.call("ScalarToTensor", value + 0, mindspore.int64)
            return exact if dtype == "int64" else self.cast(exact, dtype)
        key = repr(value), dtype
        if key not in self._constants:
            self._constants[key] = super().number(value, dtype)
        return self._constants[key]

    def constant(self, data: np.ndarray) -> Name:
        name = self.script.closed_over(mindspore.Tensor(data))
        if data.dtype.kind == "f" and np.isnan(data).any() and self._anchor:
            # The compiler treats a constant NaN as 0 in a sum and as 1 in a product, so hide it.
            return self.call("Depend", name, self.detach(self._anchor))
        self._fixed.add(name)
        return name

    def element(self, x: Array) -> Any:
        """The one element of `x`. An integer can then be a dimension, or a bound of a slice."""
        number = self.detach(self.reshape(x.tensor, ()) if x.ndim else x.tensor)
        scalar = self.script.number(Number, "{}({})", self._primitive("TensorToScalar"), number)
        truth = self.script.number(Condition, "{}", x.tensor)
        return scalar if x.kind.is_integer else Element(number, scalar, truth)

    def draw(self, generator: Any) -> Name:
        primitive, *arguments = generators.in_graph(generator)
        state = self._called(primitive, arguments)
        return self.concat([self.reshape(self.result(state, each), (1,)) for each in (0, 1)], 0)

    def operators(self, xp: Namespace) -> Any:
        return Operators(self._call_op)

    def _call_op(self, op: Definition, args: Values, kwargs: Mapping[str, Any]) -> Any:
        return front.call_within(op, self.xp, op.bind(args, kwargs), self.run)

    def run(self, plain: Definition, given: Values) -> Any:
        """Write a call of a plain op, and return what its function in the facade would."""
        given = [self._as_array(plain, index, value) for index, value in enumerate(given)]
        op = lowering.with_runtime_numbers(plain, ARRAYS.runtime_numbers(plain, given))
        values = ARRAYS.checked(op, given)
        inferred, function, writes = self._node_for(op, op.map_tensors(values, _spec))
        if function is None:
            return front.trimmed(plain, self.xp, values, inferred, self.run)
        out = self._called(function, unwrap(call_values.inputs_of(op, values)))
        forms = call_values.results_among(op, inferred)
        wanted = call_values.flatten(forms) if writes else graph_call.in_node_order(op, inferred)
        arrays = [
            self.array(self.result(out, index) if len(wanted) > 1 else out, spec)
            for index, spec in enumerate(wanted)
        ]
        if writes:
            outputs = call_values.with_mutated(op, values, call_values.unflatten(forms, arrays))
            return call_values.as_returned(op, outputs)
        outputs = graph_call.from_node_order(op, inferred, arrays)
        for written, new in call_values.writes(op, values, outputs):
            written.tensor = new.tensor
        return call_values.as_returned(op, outputs)

    def _as_array(self, op: Definition, index: int, value: Any) -> Any:
        """Turn `value` into an array if it holds a number that is known only at run time."""
        argument, xp = op.schema.arguments[index], self.xp
        if not any(isinstance(each, self.symbols) for each in call_values.flatten([value])):
            return value
        if not argument.type.may_be_a_tensor or argument.python_name in op.inference.parameters:
            raise OpNotImplementedError(
                f"{op.name}: in a MindSpore graph, '{argument.name}' must be a constant"
            )
        if isinstance(value, list | tuple):
            return xp.stack([xp.asarray(each, dtype=xp.int64) for each in value])
        widest = xp.float64 if self.is_on_cpu else xp.float32
        return xp.asarray(value, dtype=widest if argument.type.base == "float" else xp.int64)


class _Namespace(Namespace):
    """An `xp` that tells its writer the shapes and dtypes which primitives are not given."""

    def __init__(self, writer: _Writer) -> None:
        super().__init__(writer)
        self.writer = writer

    def _made(self, tensor: Any, shape: Shape, kind: DType) -> Array:
        made = super()._made(tensor, shape, kind)
        self.writer.shapes[tensor] = made.shape
        return made

    def _detach(self, x: Array) -> Array:
        return self._made(self._primitives.detach(x.tensor), x.shape, x.kind)

    def _item(self, x: Array) -> Any:
        if any(shapes.differ(dim, 1) for dim in x.shape):
            return super()._item(x)  # It raises.
        return self.writer.element(x if x.kind == "bool" else self._widened(x))


def _spec(x: Array) -> TensorSpec:
    return TensorSpec([dim if is_known(dim) else UNKNOWN for dim in x.shape], x.kind)
