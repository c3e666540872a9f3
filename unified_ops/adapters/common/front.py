"""Turn a user's call into calls of the op's plain form (see core/lowering).

This code is written in `xp`, so it works in every framework, both eagerly and while a graph is
traced. In `values`, tensors are arrays of that `xp`, and attributes are as the user passed them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from unified_ops.adapters.common import operands
from unified_ops.adapters.common.call_values import Tensors, as_outputs, as_returned
from unified_ops.core import lowering
from unified_ops.core.definition.callback import naming
from unified_ops.core.definition.definition import Definition
from unified_ops.core.dtypes import DTYPES
from unified_ops.core.errors import OpTypeError
from unified_ops.core.lowering import forms, padding
from unified_ops.core.lowering.variant import Variant
from unified_ops.core.schema.binding import Values, items_of, map_items, normalize
from unified_ops.core.shapes.dims import UNKNOWN, NeedsKnownDimension, Undecided, Unknown, is_known
from unified_ops.core.shapes.spec import TensorSpec
from unified_ops.core.xp import random
from unified_ops.core.xp.array import Array
from unified_ops.core.xp.functions import Namespace

# Calls a plain op with one value for each argument. Returns what the facade's function returns.
Run = Callable[[Definition, Values], Any]
# Runs an op's inference on such values.
Infer = Callable[[Definition, Values], Values]


def is_needed(op: Definition, values: Values, symbols: tuple[type, ...] = ()) -> bool:
    """Whether this call must go through `call`. Instances of `symbols` count as numbers."""
    return not op.is_plain or operands.has_numbers(op, values, symbols)


def call(
    op: Definition, xp: Namespace, values: Values, run: Run, infer: Infer | None = None
) -> Any:
    """Run the call. Pass `infer` if the framework infers on symbolic sizes."""
    if operands.has_numbers(op, values, xp._primitives.symbols):
        return operands.call(
            op,
            xp,
            values,
            lambda given: call(op, xp, given, run, infer),
            lambda given: specs_of(op, xp, given),
        )
    plain = lowering.plain(op)
    if not isinstance(plain, forms.Plain):
        return run(op, values)
    lowered = _lowered(plain, xp, values)
    outputs = as_outputs(plain, lowered, run(plain, lowered))[: len(op.outputs)]
    numbers = [i for i, each in enumerate(op.outputs) if not each.type.is_tensor]
    if any(outputs[index] is None for index in numbers):
        known = infer(op, values) if infer else op.infer(specs_of(op, xp, values))
    for index in numbers:
        given = outputs[index]
        outputs[index] = _decided(op, index, known) if given is None else xp._item(given)
    if op.constant_results is not None:
        _require_constants(op, values)
        for index in op.constants_in(values).difference(numbers):
            if op.outputs[index].argument is None:
                outputs[index] = map_items(outputs[index], xp._detach)
    return as_returned(op, outputs)


def call_within(op: Definition, xp: Namespace, values: Values, run: Run) -> Any:
    """`call` for `xp.ops`. A random op must be given the calling op's own generator.

    Numbers drawn from any other generator could not be drawn again for the gradient.
    """
    with naming(op.name):
        for index in op.generators:
            random.checked(values[index])
    return call(op, xp, values, run)


def trimmed(op: Definition, xp: Namespace, values: Values, specs: Values, run: Run) -> Any:
    """Call a plain op through its padded variant, and trim results. `specs` are the op's own."""
    twin = lowering.padded(op)
    outputs = as_outputs(twin, values, run(twin, values))
    shapes = outputs.pop(twin.shapes_at)
    return as_returned(op, padding.trimmed(xp, specs, outputs, shapes))


def specs_of(op: Definition, xp: Namespace, values: Values) -> tuple[Any, ...]:
    """Convert `values` to specs for a declared op's inference. Symbolic sizes become unknown."""
    arrays = Tensors("xp", (Array,), xp._primitives.dtypes, xp._primitives.symbols)
    numbers = arrays.runtime_numbers(op, values)
    variant = lowering.with_runtime_numbers(op, numbers)
    specs = variant.map_tensors(
        arrays.checked(variant, values),
        lambda x: TensorSpec([dim if is_known(dim) else UNKNOWN for dim in x.shape], x.kind),
    )
    found = variant.base_values(specs) if isinstance(variant, Variant) and numbers else list(specs)
    hidden = [
        i for i, each in enumerate(op.schema.arguments) if each.type.base in ("Generator", "Device")
    ]
    return tuple(None if index in hidden else value for index, value in enumerate(found))


def _lowered(plain: forms.Plain, xp: Namespace, values: Values) -> list[Any]:
    op, primitives = plain.declared, xp._primitives
    found = [*values, *[None] * (len(plain.schema.arguments) - len(values))]
    for index in op.placements:
        normalize(op.name, op.schema.arguments[index], values[index])
    is_placed = any(len(items_of(values[i])) for i in op.tensor_arguments if i not in op.host)
    with naming(op.name):
        for index in {*op.placements, *plain.devices}:
            is_wanted = index in plain.devices and (found[index] is not None or not is_placed)
            found[index] = (
                xp._made(primitives.empty_on(found[index]), (1,), DTYPES["int32"])
                if is_wanted
                else None
            )
        for index in op.generators:
            if isinstance(given := found[index], random.Generator):
                found[index] = xp.wrap(given._handed_on(xp))
            else:
                found[index] = xp._made(primitives.draw(found[index]), (2,), forms.DRAW.dtype)
    return found


def _decided(op: Definition, index: int, known: Values) -> Any:
    if isinstance(known[index], Unknown | Undecided):
        raise NeedsKnownDimension(
            f"{op.name}: '{op.outputs[index].name}' is a number that depends on a dimension which "
            "this graph does not know yet. Give the graph fixed shapes"
        )
    return known[index]


def _require_constants(op: Definition, values: Values) -> None:
    assert op.constant_results is not None
    named = op.by_name(values)
    for name in op.constant_results.parameters:
        if isinstance(named[name], Array):
            raise OpTypeError(
                f"{op.name}: '{name}' is used by nondifferentiable=, so it cannot be a tensor"
            )
