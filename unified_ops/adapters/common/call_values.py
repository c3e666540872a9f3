"""Check a call's values in any framework, and convert between nested values and flat lists."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from unified_ops.core.definition.callback import naming
from unified_ops.core.definition.definition import Definition
from unified_ops.core.dtypes import NUMBERS, DType
from unified_ops.core.errors import OpNotImplementedError, OpTypeError, UnifiedOpsError, wrong_type
from unified_ops.core.lowering.numbers import check_numbers
from unified_ops.core.schema.binding import Values, items_of, map_items
from unified_ops.core.shapes.dims import UNKNOWN
from unified_ops.core.shapes.spec import TensorSpec

_LISTS = (list, tuple)


class Tensors:
    """One framework's tensor classes, dtypes, and the classes of its symbolic numbers."""

    def __init__(
        self,
        framework: str,
        classes: tuple[type, ...],
        dtypes: Mapping[DType, Any],
        symbols: tuple[type, ...] = (),
    ) -> None:
        self.framework, self.classes, self.symbols = framework, classes, symbols
        self.native_dtypes: dict[Any, Any] = dict(dtypes)
        self.our_dtypes = {native: ours for ours, native in dtypes.items()}

    def checked(self, op: Definition, values: Values) -> tuple[Any, ...]:
        """`values` with each attribute normalized. Raises if a value has the wrong type."""
        values = op.normalize(self.with_our_dtypes(op, values), self.symbols)
        for index in op.tensor_arguments:
            for tensor in items_of(values[index]):
                if not isinstance(tensor, self.classes):
                    name = op.schema.arguments[index].name
                    raise wrong_type(op.name, name, f"a tensor of {self.framework}", tensor)
        return values

    def with_our_dtypes(self, op: Definition, values: Values) -> list[Any]:
        """Convert the framework's dtypes to ours. In an `int` argument, use the dtype's number."""
        found = list(values)
        for index, each in enumerate(op.schema.arguments):
            if each.type.base == "ScalarType":
                found[index] = self._named(found[index])
            elif each.type.base == "int" and not isinstance(found[index], self.classes):
                found[index] = self._numbered(found[index])
        return found

    def runtime_numbers(self, op: Definition, values: Values) -> list[int]:
        """The indices of the float, SymInt and SymInt[] arguments for which a tensor was passed."""
        return [
            index
            for index, each in enumerate(op.schema.arguments)
            if each.type.may_be_a_tensor and isinstance(values[index], self.classes)
        ]

    def with_numbers_read(self, op: Definition, values: Values) -> list[Any]:
        """For an eager call: replace each tensor that was passed for a number by its contents."""
        found = list(values)
        for index in self.runtime_numbers(op, values):
            argument, tensor = op.schema.arguments[index], values[index]
            check_numbers(op, argument, self.spec(tensor))
            found[index] = tensor.tolist() if argument.type.is_list else tensor.item()
        return found

    def specs(self, op: Definition, values: Values) -> list[Any]:
        """Checked `values`, with a spec in place of each tensor."""
        specs = list(values)
        for index in op.tensor_arguments:
            try:
                specs[index] = map_items(values[index], self.spec)
            except UnifiedOpsError as error:
                name = op.schema.arguments[index].name
                raise type(error)(f"{op.name}: '{name}': {error}") from None
        return specs

    def spec(self, tensor: Any) -> TensorSpec:
        if tensor.dtype not in self.our_dtypes:
            raise OpTypeError(f"the dtype {tensor.dtype} is not supported")
        shape = [UNKNOWN if type(dim) is int and dim < 0 else dim for dim in tensor.shape]
        return TensorSpec(shape, self.our_dtypes[tensor.dtype])

    def native_dtype(self, op: Definition, dtype: DType) -> Any:
        with naming(op.name):
            if dtype not in self.native_dtypes:
                raise OpNotImplementedError(f"{self.framework} has no dtype {dtype}")
        return self.native_dtypes[dtype]

    def _numbered(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._numbered(item) for item in value]
        if value is None or isinstance(value, (int, *self.symbols)):
            return value
        named = self._named(value)
        return NUMBERS[named] if isinstance(named, DType) else value

    def _named(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._named(item) for item in value]
        try:
            return self.our_dtypes.get(value, value)
        except TypeError:
            return value


def flatten(values: Iterable[Any]) -> list[Any]:
    """List all the tensors in a sequence of Tensor, Tensor? and Tensor[] values."""
    found = []
    for value in values:
        if isinstance(value, _LISTS):
            found += items_of(value)
        elif value is not None:
            found.append(value)
    return found


def unflatten(forms: Iterable[Any], tensors: Iterable[Any]) -> list[Any]:
    """The inverse of `flatten`: arrange `tensors` in the same structure as `forms`."""
    supply = iter(tensors)
    return [refilled(form, supply) for form in forms]


def refilled(form: Any, supply: Iterator[Any]) -> Any:
    """A copy of the value `form`, with each tensor replaced by the next item of `supply`."""
    if isinstance(form, _LISTS):
        return [None if item is None else next(supply) for item in form]
    return None if form is None else next(supply)


def inputs_of(op: Definition, values: Values) -> list[Any]:
    """Every tensor among a call's values, in order."""
    return flatten([values[index] for index in op.tensor_arguments])


def with_inputs(op: Definition, values: Values, tensors: Iterable[Any]) -> tuple[Any, ...]:
    """`values` with its tensors replaced, in order."""
    supply = iter(tensors)
    found = list(values)
    for index in op.tensor_arguments:
        found[index] = refilled(found[index], supply)
    return tuple(found)


def packed(items: Sequence[Any]) -> Any:
    """`items` as a Python function returns them: None, the only one, or a tuple."""
    return tuple(items) if len(items) > 1 else items[0] if items else None


def unpacked(returned: Any, count: int) -> list[Any]:
    """The inverse of `packed`."""
    return list(returned) if count > 1 else [returned][:count]


def as_returned(op: Definition, outputs: Values) -> Any:
    """What the facade's function returns, given one value for each of `op.outputs`."""
    return packed(outputs[: len(op.schema.returns)])


def as_outputs(op: Definition, values: Values, returned: Any) -> list[Any]:
    """The inverse of `as_returned`, for the call that had these values."""
    items = unpacked(returned, len(op.schema.returns))
    return [
        items[index] if output.argument is None else values[output.argument]
        for index, output in enumerate(op.outputs)
    ]


def with_mutated(op: Definition, values: Values, results: Iterable[Any]) -> list[Any]:
    """One value for each of `op.outputs`: the results, and the arguments that were written."""
    supply = iter(results)
    return [next(supply) if each.argument is None else values[each.argument] for each in op.outputs]


def results_among(op: Definition, outputs: Values) -> list[Any]:
    return [value for each, value in zip(op.outputs, outputs, strict=True) if each.argument is None]


def writes(op: Definition, values: Values, outputs: Values) -> list[tuple[Any, Any]]:
    """Each tensor that the op mutates, with its new value among `outputs`."""
    return [
        pair
        for each, value in zip(op.outputs, outputs, strict=True)
        if each.argument is not None
        for pair in zip(items_of(values[each.argument]), items_of(value), strict=True)
    ]


def call_with(function: Any, op: Definition, values: Values) -> Any:
    """Call a facade's function with one value for each argument."""
    pairs = list(zip(op.schema.arguments, values, strict=True))
    named = {each.python_name: value for each, value in pairs if each.keyword_only}
    return function(*(value for each, value in pairs if not each.keyword_only), **named)
